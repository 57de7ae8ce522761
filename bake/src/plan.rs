//! Everything before the slow part: reads and checks the inputs, and settles what goes in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{OptionFuture, try_join_all};
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::reject;
use serde::Serialize;
use tokio::sync::Notify;

use crate::data::Format;
use crate::debian::mirrors::Mirrors;
use crate::disk::{self, Layout};
use crate::kubernetes::runtime::{Choice, Runtime};
use crate::kubernetes::upstream::Programs;
use crate::kubernetes::{self, Documents, Flavour, Order, Release, Spec, Version, eras};
use crate::lock::{self, Change, Lock};
use crate::node::{Node, Parts};
use crate::output::Output;
use crate::preload::{Preload, Pull, Wish};
use crate::recipe::{Recipe, has_passed};
use crate::request::Request;
use crate::resolve::{Offers, Resolved};
use crate::settings::KUBERNETES_SITE;
use crate::supply::Sources;
use crate::wishes::Wishes;
use crate::workshop::Workshop;

/// A bake whose inputs have all been checked. [`Plan::run`] does the slow part.
pub struct Plan {
    pub(crate) shop: Workshop,
    pub(crate) recipe: Recipe,
    pub(crate) layout: Layout,
    pub(crate) documents: Documents,
    pub(crate) sources: Sources,
    pub(crate) node: Node,
    pub(crate) preload: Preload,
    /// It lacks the preloaded images, some of which are yet to be pulled.
    pub(crate) draft: Lock,
    /// The lock that the request gave.
    given: Option<Lock>,
    pub(crate) qcow2: bool,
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
    /// How the packages differ from those of the request's lock.
    pub changes: Vec<Change>,
}

impl Plan {
    /// Checks `request`, and downloads what it takes to do so: Kubernetes and the package indexes.
    pub async fn new(request: &Request, progress: Arc<dyn Progress>) -> Result<Self> {
        let shop = Workshop::open(progress)?.offline(request.offline);
        let explain = shop.explainer();
        Self::with(shop, request).await.map_err(explain)
    }

    async fn with(shop: Workshop, request: &Request) -> Result<Self> {
        let (recipe, given) = (Recipe::load(&request.distro)?, request.lock.as_ref());
        let mirrors = Mirrors::new(&shop.settings, &request.mirrors, &recipe)?;
        let mut wishes = Wishes::read(&shop, &recipe, request)?;
        let named = request.output.as_deref().filter(|_| !request.dry_run);
        let output = named.map(|folder| Output::lock(folder, request.qcow2)).transpose()?;
        check_machine(&shop, &recipe).await?;
        let containerd = Choice::read(&shop, request.containerd.as_deref(), &recipe).await?;
        let asked = wishes.asked(&recipe, &containerd);
        if let Some(lock) = given {
            let pause_image = wishes.pause_image.as_ref();
            lock.check_request(&asked, pause_image, request.update_packages, &*shop.progress)?;
        }

        // The indexes are read while Kubernetes is fetched, but not before its version is accepted.
        let accepted = Notify::new();
        let offers = async {
            if given.is_some() && !request.update_packages {
                return Ok(None);
            }
            accepted.notified().await;
            Offers::open(&shop, &recipe, &mirrors, &wishes.debs).await.map(Some)
        };
        let ((release, documents, pause_image), offers) =
            tokio::try_join!(fetch(&shop, &recipe, &wishes, request, &accepted), offers)?;
        let kubernetes = lock::Kubernetes::of(&release, &documents);
        given.map_or(Ok(()), |lock| lock.kubernetes.check(&kubernetes))?;

        let fresh = offers.as_ref().map(|it| it.resolve(&release.version, &containerd, &wishes));
        let fresh = OptionFuture::from(fresh).await.transpose()?;
        drop(offers);
        let (resolved, is_locked) = settle(&shop, given, fresh);
        let programs = programs(&shop, &containerd, &resolved.runtime, &recipe).await?;
        given.filter(|_| is_locked).map_or(Ok(()), |lock| lock.check_programs(&programs))?;

        let locked_pause = given.map(|lock| lock.pulled.contains_key(&pause_image));
        if locked_pause.unwrap_or_else(|| wants_pause(&shop, &release, &wishes)) {
            wishes.preload.push(Wish::Reference(pause_image.clone()));
        }
        let preload =
            Preload::plan(&shop, &release, &wishes.preload, &pause_image, &recipe, given).await?;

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
        let mut archives = mirrors.urls(&disk::tools::set()?.recipe);
        archives.extend(mirrors.urls(&recipe));
        let name = format!("{}-{}-{}", recipe.name, release.version, recipe.architecture);
        let plan = Self {
            sources: Sources { archives, snapshot: resolved.released.filter(|_| is_locked) },
            draft: Lock {
                format: Format,
                kbake: env!("CARGO_PKG_VERSION").into(),
                asked,
                kubernetes,
                programs,
                pause_image,
                pulled: BTreeMap::new(),
                images: Vec::new(),
                resolved,
            },
            given: given.cloned(),
            qcow2: request.qcow2,
            folder: request.output.clone().unwrap_or_else(|| Path::new("out").join(name)),
            layout: wishes.layout,
            shop,
            recipe,
            documents,
            node,
            preload,
            output,
        };
        plan.layout.check_room(plan.expected_size())?;
        Ok(plan)
    }

    /// A little less than the image's files will take.
    pub(crate) fn expected_size(&self) -> u64 {
        let packages = self.draft.resolved.packages.packages().map(|it| it.installed_size);
        let images = self.preload.archives.iter().map(|archive| archive.blob.size);
        packages.chain(images).fold(self.node.size(), u64::saturating_add)
    }

    /// The images that the caller must pull before [`Plan::lock`] or [`Plan::run`].
    pub fn pulls(&self) -> &[Pull] {
        &self.preload.pulls
    }

    /// The lock of the image that would be baked.
    pub async fn lock(&self) -> Result<Lock> {
        let (images, pulled) = self.preload.gather(&self.shop).await?;
        self.given.as_ref().map_or(Ok(()), |lock| lock.check_images(&images, 0))?;
        Ok(Lock { images, pulled, ..self.draft.clone() })
    }

    /// What would be baked.
    pub fn summary(&self) -> Summary {
        let Resolved { runtime, packages, .. } = &self.draft.resolved;
        let changes =
            self.given.iter().flat_map(|it| lock::changes(&it.resolved.packages, packages));
        Summary {
            output: self.folder.clone(),
            distro: self.recipe.name.clone(),
            kubernetes: self.draft.kubernetes(),
            runtime: format!("{} {}", runtime.engine, runtime.version),
            packages: packages
                .packages()
                .map(|it| (it.name.clone(), it.version.to_string()))
                .collect(),
            preload: self.preload.names(),
            changes: changes.collect(),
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

/// The release, its source and licences, and the pause image to go with it.
async fn fetch(
    shop: &Workshop,
    recipe: &Recipe,
    wishes: &Wishes,
    request: &Request,
    accepted: &Notify,
) -> Result<(Release, Documents, Reference)> {
    let order = Order {
        spec: &wishes.spec,
        architecture: recipe.architecture,
        flavour: Flavour::Node,
        accept: &|version| check_version(recipe, version).map(|()| accepted.notify_one()),
    };
    let release = Release::fetch(shop, order).await?;
    check_programs(shop, &release, &wishes.spec)?;
    let documents = kubernetes::documents(shop, &release, &request.source).await?;
    let locked = request.lock.as_ref().map(|lock| lock.pause_image.clone());
    let pause_image = match locked.or_else(|| wishes.pause_image.clone()) {
        Some(chosen) => chosen,
        None => release.pause_image(shop).await?,
    };
    Ok((release, documents, pause_image))
}

/// The packages to bake, and whether they are the lock's. An update that finds nothing new keeps those.
fn settle(shop: &Workshop, lock: Option<&Lock>, fresh: Option<Resolved>) -> (Resolved, bool) {
    let locked = lock.map(|lock| &lock.resolved);
    let is_news = |fresh: &Resolved| {
        locked.is_none_or(|locked| {
            !lock::changes(&locked.packages, &fresh.packages).is_empty()
                || locked.packages.automatic != fresh.packages.automatic
        })
    };
    if let Some(fresh) = fresh.filter(is_news) {
        return (fresh, false);
    }
    let locked = locked.expect("with no lock, the packages were resolved");
    if shop.settings.source_date.is_some_and(|time| time != locked.time) {
        shop.progress
            .warn(&format!("the lock's time, {}, wins over SOURCE_DATE_EPOCH", locked.time));
    }
    (locked.clone(), true)
}

/// The runtime's programs that the user or upstream supplies.
async fn programs(
    shop: &Workshop,
    containerd: &Choice,
    runtime: &Runtime,
    recipe: &Recipe,
) -> Result<Programs> {
    let downloads = runtime.downloads.iter().map(async |asset| {
        asset.programs(shop, asset.download(shop).await?, recipe.architecture).await
    });
    let mut programs = containerd.programs();
    programs.0.extend(try_join_all(downloads).await?.into_iter().flat_map(|it| it.0));
    Ok(programs)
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
