//! The steps of making a plan.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use kbake_common::error::Advise;
use kbake_common::reference::Reference;
use kbake_common::reject;
use tokio::sync::Notify;

use super::inputs::Inputs;
use super::{Request, older_lock, tree};
use crate::context::Context;
use crate::data::Format;
use crate::kubernetes::runtime::ContainerdChoice;
use crate::kubernetes::upstream::Programs;
use crate::kubernetes::{
    self, Documents, ProgramSet, Release, ReleaseRequest, Spec, Version, end_of_life, version_rules,
};
use crate::lock::{self, Lock, Requested, Resolved};
use crate::recipe::{Engine, Recipe, has_passed};
use crate::setting_names::{CONTAINERD, DEB, DISTRO, KUBERNETES, UPDATE};
use crate::stages::disk;
use crate::stages::fetch::Sources;
use crate::stages::install::Guess;
use crate::stages::node::{Node, Parts};
use crate::stages::preload::{Preload, PreloadSource};
use crate::stages::resolve::Available;

pub(super) struct Planner<'a> {
    context: &'a Context,
    request: &'a Request,
    inputs: &'a Inputs,
    /// The lock to follow.
    lock: Option<&'a Lock>,
    containerd: ContainerdChoice,
    asked: Requested,
}

/// The release, its source and licences, and the pause image to go with it.
pub(super) struct FetchedKubernetes {
    release: Release,
    pub(super) documents: Documents,
    pause_image: Reference,
    /// The last bake's tree, if it was restored from the cache while the release was unpacked.
    pub(super) guess: Option<Guess>,
}

pub(super) struct ChosenPackages {
    resolved: Resolved,
    /// Whether the packages were taken from the request's lock, and not chosen from the archives.
    are_locked: bool,
}

impl<'a> Planner<'a> {
    pub(super) async fn new(
        context: &'a Context,
        request: &'a Request,
        inputs: &'a Inputs,
    ) -> Result<Self> {
        let containerd = request.containerd.as_deref();
        let containerd = ContainerdChoice::read(context, containerd, &inputs.recipe).await?;
        let asked = inputs.asked(context.cache(), &containerd)?;
        Ok(Self { context, request, inputs, lock: request.lock.as_ref(), containerd, asked })
    }

    pub(super) fn check_lock_fits(&self) -> Result<()> {
        let Some(lock) = self.lock else { return Ok(()) };
        let mut asked = self.asked.clone();
        if lock.kbake != env!("CARGO_PKG_VERSION") {
            self.context.progress.warn(&format!(
                "the lock is from kbake {}, whose built-in files differ, so the disk will not have the same bytes",
                lock.kbake
            ));
            older_lock::adopt_unedited(self.context, self.request, self.inputs, lock, &mut asked)?;
        }
        let describe_change =
            |locked, asked| self.inputs.extras.describe_change(self.context.cache(), locked, asked);
        let pause_image = self.inputs.pause_image.as_ref();
        lock.check_request(&asked, pause_image, self.request.update_packages, &describe_change)
    }

    /// Fetches Kubernetes and, at the same time, the package indexes, unless the lock pins the
    /// packages.
    pub(super) async fn fetch_kubernetes_and_indexes(
        &self,
    ) -> Result<(FetchedKubernetes, Option<Available<'a>>)> {
        let version_accepted = Notify::new();
        let read_indexes = async {
            if self.lock.is_some() && !self.request.update_packages {
                return Ok(None);
            }
            let Inputs { recipe, mirrors, debs, .. } = self.inputs;
            let available = Available::open(self.context, recipe, mirrors, debs).await;
            // An unsupported version is the better reason to fail, as its remedy may be another distro.
            version_accepted.notified().await;
            available.map(Some)
        };
        tokio::try_join!(self.fetch_kubernetes(&version_accepted), read_indexes)
    }

    async fn fetch_kubernetes(&self, version_accepted: &Notify) -> Result<FetchedKubernetes> {
        let (context, Inputs { recipe, kubernetes: spec, .. }) = (self.context, self.inputs);
        let mut guess = None;
        let wanted = ReleaseRequest {
            spec,
            architecture: recipe.architecture,
            program_set: ProgramSet::Node,
            accept: &|version| {
                check_version(recipe, version).map(|()| version_accepted.notify_one())
            },
            while_unpacking: Box::pin(async { guess = self.guess_tree().await }),
        };
        let release = Release::fetch(context, wanted).await?;
        check_programs(context, &release, spec)?;
        warn_if_unknown(context, &release.version);
        let documents = kubernetes::documents(context, &release, &self.request.source).await?;
        if let Some(lock) = self.lock {
            lock.kubernetes.check(&lock::Kubernetes::of(&release, &documents))?;
        }

        let locked = self.lock.map(|lock| &lock.pause_image);
        let pause_image = match locked.or(self.inputs.pause_image.as_ref()) {
            Some(chosen) => chosen.clone(),
            None => release.pause_image(context).await?,
        };
        Ok(FetchedKubernetes { release, documents, pause_image, guess })
    }

    async fn guess_tree(&self) -> Option<Guess> {
        if self.request.dry_run {
            return None;
        }
        let root = tree::create(self.context, self.asked.size).await.ok()?;
        Guess::make(self.context, &self.inputs.recipe, root).await
    }

    /// Resolves the packages, or takes them from the lock. An update that finds nothing new keeps
    /// the lock's, so that the image stays the same.
    pub(super) async fn choose_packages(
        &self,
        kubernetes: &FetchedKubernetes,
        available: Option<Available<'_>>,
    ) -> Result<ChosenPackages> {
        if let Some(available) = available {
            let version = &kubernetes.release.version;
            let fresh = available.resolve(version, &self.containerd, &self.inputs.packages).await?;
            if self.lock.is_none_or(|lock| packages_differ(&lock.resolved, &fresh)) {
                return Ok(ChosenPackages { resolved: fresh, are_locked: false });
            }
        }
        let locked = &self.lock.expect("with no lock, the indexes were read").resolved;
        if self.context.environment.source_date.is_some_and(|time| time != locked.time) {
            let warning = format!("the lock's time, {}, wins over SOURCE_DATE_EPOCH", locked.time);
            self.context.progress.warn(&warning);
        }
        self.warn_of_missing_packages(locked);
        Ok(ChosenPackages { resolved: locked.clone(), are_locked: true })
    }

    /// Names the packages that a built-in recipe has gained since the lock's packages were chosen.
    fn warn_of_missing_packages(&self, locked: &Resolved) {
        // A user's recipe may ask for a virtual package, whose name no lock has.
        let is_older = self.lock.is_some_and(|lock| lock.kbake != env!("CARGO_PKG_VERSION"));
        if !is_older && !Recipe::is_built_in(&self.request.distro) {
            return;
        }
        let wanted = self.inputs.recipe.packages.iter().map(|package| package.name.as_str());
        let missing = Vec::from_iter(wanted.filter(|name| locked.packages.find(name).is_none()));
        if !missing.is_empty() {
            self.context.progress.warn(&format!(
                "the node will lack these packages of its recipe, which the lock does not have: {}; add {UPDATE} packages",
                missing.join(", ")
            ));
        }
    }

    /// Gets the runtime's programs that come from GitHub or the user's tarball. If an optional one
    /// cannot be downloaded, it is removed from `packages` with a warning.
    pub(super) async fn fetch_runtime_programs(
        &self,
        kubernetes: &FetchedKubernetes,
        packages: &mut ChosenPackages,
    ) -> Result<Programs> {
        let (context, architecture) = (self.context, self.inputs.recipe.architecture);
        let runtime = &mut packages.resolved.runtime;
        end_of_life::warning(runtime).inspect(|warning| context.progress.warn(warning));

        let assets = std::mem::take(&mut runtime.downloads);
        let files = join_all(assets.iter().map(|asset| asset.download(context))).await;
        let mut programs = self.containerd.programs();
        for (asset, file) in assets.into_iter().zip(files) {
            let is_optional =
                !packages.are_locked && asset.is_optional(&kubernetes.release.version);
            if let (Err(error), true) = (&file, is_optional) {
                context.progress.warn(&format!("the node will have no {}: {error:#}", asset.name));
                continue;
            }
            let file = file.hint(hint_without_github(runtime.engine))?;
            programs.0.extend(asset.programs(context, file, architecture).await?.0);
            runtime.downloads.push(asset);
        }
        if let Some(lock) = self.lock.filter(|_| packages.are_locked) {
            lock.check_programs(&programs)?;
        }
        Ok(programs)
    }

    pub(super) async fn plan_preload(&self, kubernetes: &FetchedKubernetes) -> Result<Preload> {
        let FetchedKubernetes { release, pause_image, .. } = kubernetes;
        let mut sources = self.inputs.preload.clone();
        if self.preloads_pause(kubernetes) {
            sources.push(PreloadSource::Reference(pause_image.clone()));
        }
        let (recipe, lock) = (&self.inputs.recipe, self.lock);
        let preload = Preload::plan(self.context, release, &sources, pause_image, recipe, lock);
        preload.await?.with_aliases(&self.request.preload_aliases, lock)
    }

    fn preloads_pause(
        &self,
        FetchedKubernetes { release, pause_image, .. }: &FetchedKubernetes,
    ) -> bool {
        if let Some(lock) = self.lock {
            return lock.pulled.contains_key(pause_image);
        }
        let can_pull = version_rules::of(&release.version).pulls_pause(&self.context.environment);
        release.official.is_some() && (can_pull || self.inputs.pause_image.is_some())
    }

    pub(super) fn render_node(
        &self,
        kubernetes: &FetchedKubernetes,
        packages: &ChosenPackages,
        programs: &Programs,
    ) -> Result<Node> {
        let parts = Parts {
            recipe: &self.inputs.recipe,
            release: &kubernetes.release,
            documents: &kubernetes.documents,
            pause_image: &kubernetes.pause_image,
            runtime: &packages.resolved.runtime,
            programs,
            apt_sources: &packages.resolved.apt_sources,
            extras: &self.inputs.extras,
        };
        Node::plan(self.context, &parts)
    }

    pub(super) fn package_sources(&self, packages: &ChosenPackages) -> Result<Sources> {
        let Inputs { recipe, mirrors, .. } = self.inputs;
        let mut archives =
            mirrors.urls(&disk::tools::set(recipe.architecture)?.recipe.repositories);
        archives.extend(mirrors.urls(&recipe.repositories));
        let snapshot = packages.resolved.released.filter(|_| packages.are_locked);
        Ok(Sources { archives, snapshot })
    }

    /// The image's lock, without the preloaded images, which are added once they are pulled.
    pub(super) fn draft_lock(
        self,
        kubernetes: &FetchedKubernetes,
        packages: ChosenPackages,
        programs: Programs,
    ) -> Lock {
        Lock {
            format: Format,
            kbake: env!("CARGO_PKG_VERSION").into(),
            asked: self.asked,
            kubernetes: lock::Kubernetes::of(&kubernetes.release, &kubernetes.documents),
            programs,
            pause_image: kubernetes.pause_image.clone(),
            pulled: BTreeMap::new(),
            images: Vec::new(),
            resolved: packages.resolved,
        }
    }
}

pub(super) async fn check_machine(context: &Context, recipe: &Recipe) -> Result<()> {
    context.sandbox().await?;
    if let Some(end) = recipe.security_fixes_until.filter(|&day| has_passed(day)) {
        context.progress.warn(&format!("{} has had no security fixes since {end}", recipe.name));
    }
    Ok(())
}

fn check_version(recipe: &Recipe, version: &Version) -> Result<()> {
    let Recipe { name, kubernetes_versions, .. } = recipe;
    if !version.is_in(kubernetes_versions) {
        reject!(
            "{name} supports Kubernetes {kubernetes_versions}, and this is {}.{}", version.major(), version.minor();
            "choose another {KUBERNETES}, or another {DISTRO} from `kbake distros`"
        );
    }
    Ok(())
}

fn check_programs(context: &Context, release: &Release, spec: &Spec) -> Result<()> {
    let binaries = &release.contents.binaries;
    if !binaries.contains_key("kubelet") {
        reject!("{spec} has no kubelet"; "give the server or the node tarball, not the client's");
    }
    let expected = version_rules::of(&release.version).programs;
    for name in expected.iter().filter(|&name| !binaries.contains_key(name)) {
        context.progress.warn(&format!("{spec} has no {name}, so neither will the image"));
    }
    Ok(())
}

fn warn_if_unknown(context: &Context, version: &Version) {
    let Some(newest) = version_rules::outdated_by(version) else { return };
    context.progress.warn(&format!(
        "Kubernetes {version} is newer than this kbake's rules, so it gets the runtime and settings of {}.{}; \
         upgrade kbake, or test the image with `kbake verify --cluster`",
        newest.major(),
        newest.minor()
    ));
}

fn hint_without_github(engine: Engine) -> String {
    let mirror = "without GitHub, set KBAKE_GITHUB_URL to a mirror";
    match engine {
        Engine::Containerd => format!("{mirror}, or give {CONTAINERD} `distro` or a tarball"),
        Engine::Docker => {
            format!("{mirror}, or give the packages kubernetes-cni and cri-tools with {DEB}")
        }
    }
}

fn packages_differ(locked: &Resolved, fresh: &Resolved) -> bool {
    !lock::changes(&locked.packages, &fresh.packages).is_empty()
        || locked.packages.automatic != fresh.packages.automatic
        || locked.packages.build_only != fresh.packages.build_only
}
