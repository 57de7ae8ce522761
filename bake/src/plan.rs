//! Everything before the slow part: reads and checks the inputs, and settles what goes in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::reject;
use serde::Serialize;
use url::Url;

use crate::debian::mirrors::Mirrors;
use crate::debian::{Package, Wanted, deb};
use crate::disk::{self, Layout};
use crate::fetch::fingerprint;
use crate::kubernetes::runtime::Choice;
use crate::kubernetes::{self, Documents, Flavour, Order, Release, Spec, Version, eras};
use crate::node::{Extras, Node, Parts};
use crate::output::Output;
use crate::preload::{Preload, Pull, Wish};
use crate::recipe::{Recipe, has_passed};
use crate::request::Request;
use crate::resolve::{self, Resolved};
use crate::settings::KUBERNETES_SITE;
use crate::workshop::Workshop;

/// A bake whose inputs have all been checked. [`Plan::run`] does the slow part.
pub struct Plan {
    pub(crate) shop: Workshop,
    pub(crate) recipe: Recipe,
    pub(crate) layout: Layout,
    pub(crate) release: Release,
    pub(crate) documents: Documents,
    pub(crate) resolved: Resolved,
    /// The URL of each archive.
    pub(crate) archives: BTreeMap<String, Url>,
    pub(crate) node: Node,
    pub(crate) preload: Preload,
    /// A digest of each input that `resolved` does not pin.
    pub(crate) inputs: BTreeMap<String, Digest>,
    pub(crate) folder: PathBuf,
    /// Locked early where the request names it.
    pub(crate) output: Option<Output>,
}

/// What a plan would bake.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The output folder.
    pub output: PathBuf,
    /// The recipe's name.
    pub distro: String,
    /// The version of Kubernetes.
    pub kubernetes: String,
    /// The container runtime and its version.
    pub runtime: String,
    /// The version of each package.
    pub packages: BTreeMap<String, String>,
    /// The container images to preload.
    pub preload: Vec<String>,
}

/// A request's own files and words, read before anything is downloaded.
struct Wishes {
    spec: Spec,
    packages: Vec<Wanted>,
    debs: Vec<Package>,
    preload: Vec<Wish>,
    pause_image: Option<Reference>,
    extras: Extras,
}

impl Wishes {
    fn read(shop: &Workshop, recipe: &Recipe, request: &Request) -> Result<Self> {
        let packages = request.packages.iter().map(|text| text.parse());
        let debs =
            request.debs.iter().map(|path| deb::import(shop.cache(), path, recipe.architecture));
        let pause_image = request.pause_image.as_deref().map(str::parse::<Reference>);
        Ok(Self {
            spec: Spec::parse(request.kubernetes.as_deref().unwrap_or(&recipe.default_kubernetes))?,
            packages: packages
                .collect::<Result<_>>()
                .hint("give --package once for each")
                .invalid()?,
            debs: debs.collect::<Result<_>>()?,
            preload: request.preload.iter().map(|text| Wish::parse(text)).collect::<Result<_>>()?,
            pause_image: pause_image.transpose().context("--pause-image is wrong").invalid()?,
            extras: Extras::read(shop.cache(), recipe, request)?,
        })
    }
}

impl Plan {
    /// Checks `request`, and downloads what it takes to do so: Kubernetes and the package indexes.
    pub async fn new(request: &Request, progress: Arc<dyn Progress>) -> Result<Self> {
        let shop = Workshop::open(progress)?;
        let explain = shop.explainer();
        Self::with(shop, request).await.map_err(explain)
    }

    async fn with(shop: Workshop, request: &Request) -> Result<Self> {
        let recipe = Recipe::load(&request.distro)?;
        let architecture = recipe.architecture;
        let layout = Layout::new(request.size)?;
        let mirrors = Mirrors::new(&shop.settings, &request.mirrors, &recipe)?;
        let mut wishes = Wishes::read(&shop, &recipe, request)?;
        let output =
            request.output.as_deref().filter(|_| !request.dry_run).map(Output::lock).transpose()?;
        check_machine(&shop, &recipe).await?;
        let containerd = Choice::read(&shop, request.containerd.as_deref(), &recipe).await?;

        let accept = |version: &Version| check_version(&recipe, version);
        let order =
            Order { spec: &wishes.spec, architecture, flavour: Flavour::Node, accept: &accept };
        let release = Release::fetch(&shop, order).await?;
        check_programs(&shop, &release, &wishes.spec)?;
        let documents = kubernetes::documents(&shop, &release, &request.source).await?;
        let pause_image = match wishes.pause_image.clone() {
            Some(chosen) => chosen,
            None => release.pause_image(&shop).await?,
        };
        if wants_pause(&shop, &release, &wishes) {
            wishes.preload.push(Wish::Reference(pause_image.clone()));
        }
        let preload =
            Preload::plan(&shop, &release, &wishes.preload, &pause_image, &recipe).await?;

        let needs = resolve::Needs {
            recipe: &recipe,
            mirrors: &mirrors,
            kubernetes: &release.version,
            containerd: &containerd,
            packages: &wishes.packages,
            debs: &wishes.debs,
        };
        let resolved = needs.resolve(&shop).await?;
        let mut programs = containerd.programs();
        let downloads = resolved.runtime.downloads.iter().map(async |asset| {
            asset.programs(&shop, asset.download(&shop).await?, architecture).await
        });
        programs.0.extend(try_join_all(downloads).await?.into_iter().flat_map(|it| it.0));

        let parts = Parts {
            recipe: &recipe,
            release: &release,
            documents: &documents,
            pause_image: &pause_image,
            runtime: &resolved.runtime,
            programs: &programs,
            apt_sources: &resolved.apt_sources,
            extras: &wishes.extras,
        };
        let node = Node::plan(shop.cache(), &parts)?;
        let mut inputs = wishes.extras.digests();
        inputs.extend([
            ("the recipe".into(), fingerprint(&recipe)),
            ("Kubernetes".into(), fingerprint(&(&release.contents.binaries, &documents))),
            ("the runtime".into(), fingerprint(&(&programs, &pause_image))),
            ("--size".into(), fingerprint(&layout.size)),
        ]);
        let mut archives = mirrors.urls(&disk::tools::set()?.recipe);
        archives.extend(mirrors.urls(&recipe));
        let default =
            || Path::new("out").join(format!("{}-{}-{architecture}", recipe.name, release.version));
        let folder = request.output.clone().unwrap_or_else(default);
        let plan = Self {
            shop,
            recipe,
            layout,
            release,
            documents,
            resolved,
            archives,
            node,
            preload,
            inputs,
            folder,
            output,
        };
        plan.layout.check_room(plan.expected_size())?;
        Ok(plan)
    }

    /// A little less than the image's files will take.
    pub(crate) fn expected_size(&self) -> u64 {
        let packages = self.resolved.packages.packages().map(|package| package.installed_size);
        let images = self.preload.archives.iter().map(|archive| archive.blob.size);
        packages.chain(images).fold(self.node.size(), u64::saturating_add)
    }

    pub(crate) fn time(&self) -> Timestamp {
        self.resolved.time
    }

    /// The images that the caller must pull before [`Plan::run`].
    pub fn pulls(&self) -> &[Pull] {
        &self.preload.pulls
    }

    /// What would be baked.
    pub fn summary(&self) -> Summary {
        let Resolved { runtime, packages, .. } = &self.resolved;
        let at_hand =
            self.preload.archives.iter().flat_map(|it| &it.images).flat_map(|it| it.names.clone());
        Summary {
            output: self.folder.clone(),
            distro: self.recipe.name.clone(),
            kubernetes: self.release.version.to_string(),
            runtime: format!("{} {}", runtime.engine, runtime.version),
            packages: packages
                .packages()
                .map(|it| (it.name.clone(), it.version.to_string()))
                .collect(),
            preload: at_hand
                .chain(self.pulls().iter().map(|pull| pull.reference.to_string()))
                .collect(),
        }
    }
}

async fn check_machine(shop: &Workshop, recipe: &Recipe) -> Result<()> {
    let architecture = recipe.architecture;
    if architecture.machine() != std::env::consts::ARCH {
        reject!("an {architecture} image's own programs must run while it is baked"; "bake on an {architecture} machine");
    }
    shop.sandbox().await?;
    if let Some(end) = recipe.security_fixes_until.filter(|&day| has_passed(day)) {
        shop.progress.warn(&format!("{} has had no security fixes since {end}", recipe.name));
    }
    Ok(())
}

fn check_version(recipe: &Recipe, version: &Version) -> Result<()> {
    let Recipe { name, kubernetes_versions, .. } = recipe;
    if !version.is_in(kubernetes_versions) {
        reject!(
            "{name} supports Kubernetes {kubernetes_versions}, and this is {}.{}", version.major(), version.minor();
            "choose another --kubernetes, or another --distro from `kbake distros`"
        );
    }
    Ok(())
}

fn check_programs(shop: &Workshop, release: &Release, spec: &Spec) -> Result<()> {
    let binaries = &release.contents.binaries;
    if !binaries.contains_key("kubelet") {
        reject!("{spec} has no kubelet"; "give the server or the node tarball, not the client's");
    }
    for name in
        eras::of(&release.version).programs.iter().filter(|&name| !binaries.contains_key(name))
    {
        shop.progress.warn(&format!("{spec} has no {name}, so neither will the image"));
    }
    Ok(())
}

/// Whoever has redirected the official download can hardly reach the official registry.
fn wants_pause(shop: &Workshop, release: &Release, wishes: &Wishes) -> bool {
    let site = shop.settings.kubernetes_site.as_str().trim_end_matches('/');
    let can_pull = site == KUBERNETES_SITE && eras::of(&release.version).preload_pause;
    release.official.is_some() && (can_pull || wishes.pause_image.is_some())
}
