//! The resolve stage: verifies each repository and chooses the packages.

use anyhow::{Context as _, Result};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::progress::Silent;
use kbake_common::task::blocking;
use kbake_common::{fail, reject};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use url::Url;

use crate::cache::key;
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::debian::{
    Index, Objection, OtherHash, Package, Pinned, Repository, Selection, Suite, Wanted,
    parse_sha512,
};
use crate::kubernetes::Version;
use crate::kubernetes::runtime::{self, ContainerdChoice, RuntimeNeeds};
use crate::lock::{AptSource, Resolved};
use crate::recipe::{PackageSet, Recipe};
use crate::setting_names::DEB;
use crate::stages::disk::tools;
use crate::stages::drivers;
use crate::stages::fetch::{PackageFetcher, Sources};
use crate::urls::join;

/// The part of resolving that does not depend on the Kubernetes version, so can run during its
/// download.
pub(crate) struct Available<'a> {
    recipe: &'a Recipe,
    archives: Archives<'a>,
    runtime: Option<Pinned>,
    tools: Vec<Pinned>,
}

impl<'a> Available<'a> {
    pub(crate) async fn open(
        context: &'a Context,
        recipe: &'a Recipe,
        mirrors: &Mirrors,
        debs: &'a [Package],
    ) -> Result<Self> {
        let _task = context.progress.task("Reading the package indexes", None);
        let archives = Archives::open(context, recipe, mirrors, debs).await?;
        let wanted = runtime::package(recipe, debs);
        let runtime = archives.best(&wanted);
        let (runtime, tools) =
            tokio::try_join!(runtime, choose_tools(context, recipe.architecture, mirrors))?;
        Ok(Self { recipe, archives, runtime, tools })
    }

    pub(crate) async fn resolve(
        &self,
        kubernetes: &Version,
        containerd: &ContainerdChoice,
        packages: &[Wanted],
    ) -> Result<Resolved> {
        let Self { recipe, archives, .. } = self;
        let debs = archives.debs;
        let progress = &*archives.context.progress;
        let _task = progress.task("Resolving the packages", None);
        let own: Vec<_> = debs.iter().map(|deb| deb.pinned.wanted()).collect();
        let added = [packages, &own].concat();
        let packages = &[&recipe.packages[..], &added].concat();
        let offered = self.runtime.as_ref();
        let needs =
            RuntimeNeeds { recipe, kubernetes, choice: containerd, offered, debs, packages };
        let installed = self.runtime_package(&needs, &added).await?;
        let offered = installed.as_ref().or(offered);
        let runtime = RuntimeNeeds { offered, ..needs }.choose(progress)?;
        let base = [&recipe.packages[..], &runtime.packages].concat();
        let selection = archives.select_with_build_tools(&base, &added).await?;
        self.fetch_runtime_package(&selection).await?;
        Ok(Resolved {
            time: archives.image_time()?,
            released: archives.released(),
            apt_sources: archives.apt_sources(recipe, &selection)?,
            packages: selection,
            runtime,
            tools: self.tools.clone(),
        })
    }

    /// The package that would really supply the runtime. The user's packages can pin another
    /// version than the newest, or bring in a replacement such as Docker's containerd.io.
    async fn runtime_package(
        &self,
        needs: &RuntimeNeeds<'_>,
        added: &[Wanted],
    ) -> Result<Option<Pinned>> {
        let (runtime, offer) = (needs.choose(&Silent)?, &self.recipe.runtime);
        let base = [&self.recipe.packages[..], &runtime.packages].concat();
        let selection = self.archives.select(&base, added).await?;
        let mut names = std::iter::once(&offer.package.name).chain(&offer.replaced_by);
        let installed = names.find_map(|name| selection.find(name));
        if runtime.packaged && installed.is_none() {
            reject!(
                "another package takes the place of {}, so the runtime's version is unknown", offer.package.name;
                "list that package under `runtime.replaced_by` in a recipe"
            );
        }
        Ok(installed.cloned())
    }

    /// Downloads the runtime's package now if it has a repository of its own. Such a repository can
    /// list a package that has been withdrawn, which should not take half an install to find out.
    async fn fetch_runtime_package(&self, selection: &Selection) -> Result<()> {
        let Self { recipe, archives, .. } = self;
        let package = selection.packages().find(|it| it.name == recipe.runtime.package.name);
        let Some(package) = package.filter(|_| recipe.runtime.repository.is_some()) else {
            return Ok(());
        };
        let fetcher = PackageFetcher::new(archives.context, &archives.sources);
        fetcher.fetch(package, None).await.hint(runtime_hint(recipe))
    }
}

/// The remedy for when the runtime's package cannot be downloaded from its own repository.
pub(crate) fn runtime_hint(recipe: &Recipe) -> String {
    let package = &recipe.runtime.package.name;
    format!("if the package {package} or its repository is gone, give it as a file with {DEB}")
}

/// What the apt among `packages` would refuse in a signature with this `objection`, if anything.
fn refusal(objection: Objection, recipe: &Recipe, packages: &Selection) -> Option<&'static str> {
    match objection {
        Objection::Outdated(feature) => packages.find("sqv").and(Some(feature)),
        Objection::Expired if recipe.lets_apt_take_expired_keys() => None,
        Objection::Expired => packages.find("apt").and(Some("an expired key")),
    }
}

async fn choose_tools(
    context: &Context,
    architecture: Architecture,
    mirrors: &Mirrors,
) -> Result<Vec<Pinned>> {
    let PackageSet { recipe, packages } = tools::set(architecture)?;
    let archives = Archives::open(context, &recipe, mirrors, &[]).await?;
    let choose = |index: &Index| Ok(Selection::choose(index, &packages, &[])?.batches.concat());
    archives.ask("tools", &packages, choose).await
}

/// The repositories of one recipe, verified, and the user's own packages.
pub(crate) struct Archives<'a> {
    context: &'a Context,
    suites: Vec<Suite<'a>>,
    sources: Sources,
    debs: &'a [Package],
    architecture: Architecture,
    /// The package indexes. Reading them takes seconds, so it happens only if an answer is not in
    /// the cache.
    index: OnceCell<Index>,
}

impl<'a> Archives<'a> {
    /// Opens the recipe's repositories. The runtime's is skipped if one of `debs` replaces its
    /// package.
    pub(crate) async fn open(
        context: &'a Context,
        recipe: &'a Recipe,
        mirrors: &Mirrors,
        debs: &'a [Package],
    ) -> Result<Self> {
        let for_runtime =
            |repository: &Repository| recipe.runtime.repository.as_ref() == Some(&repository.name);
        let replaced = runtime::replacement(recipe, debs).is_some();
        let open = async |repository: &'a Repository| {
            let suite = Suite::open(&context.downloader, repository, mirrors.url(repository)).await;
            if for_runtime(repository) { suite.hint(runtime_hint(recipe)) } else { suite }
        };
        let needed = recipe.repositories.iter().filter(|&it| !(replaced && for_runtime(it)));
        let suites = try_join_all(needed.map(open)).await?;
        suites.iter().for_each(|suite| suite.warn(recipe.architecture, &*context.progress));
        Ok(Self {
            context,
            suites,
            sources: Sources { archives: mirrors.urls(&recipe.repositories), snapshot: None },
            debs,
            architecture: recipe.architecture,
            index: OnceCell::new(),
        })
    }

    /// Where `package` is downloaded from. Returns `None` for the user's own `.deb`.
    pub(crate) fn url_of(&self, package: &Pinned) -> Option<Url> {
        Some(join(self.sources.archives.get(package.archive.as_ref()?)?, &package.path))
    }

    /// The date of the newest `Release` that is not in the future.
    pub(crate) fn released(&self) -> Option<Timestamp> {
        self.suites.iter().filter_map(Suite::date).filter(|&date| date <= Timestamp::now()).max()
    }

    pub(crate) fn image_time(&self) -> Result<Timestamp> {
        (self.context.environment.source_date.or(self.released()))
            .context("no repository has a date in the past, for the image to take")
            .hint("check this machine's clock, or set SOURCE_DATE_EPOCH")
    }

    /// The repositories for the node's apt. One that it would refuse is left out, because
    /// `apt-get update` would fail on every node.
    fn apt_sources(&self, recipe: &Recipe, selection: &Selection) -> Result<Vec<AptSource>> {
        let mut sources = Vec::new();
        for suite in &self.suites {
            let name = suite.repository.name.clone();
            if !suite.repository.has_own_key() {
                sources.push(AptSource { name, key: Vec::new() });
            } else if let Some(reason) =
                suite.objection.and_then(|it| refusal(it, recipe, selection))
            {
                self.context.progress.warn(&format!(
                    "the repository {name} is left out of the node's apt sources, because that apt refuses {reason}"
                ));
            } else {
                sources.push(AptSource { name, key: suite.keys()? });
            }
        }
        Ok(sources)
    }

    /// Chooses the essential packages, `base`, `added` and their dependencies. If a package is
    /// named twice, the later version wins.
    pub(crate) async fn select(&self, base: &[Wanted], added: &[Wanted]) -> Result<Selection> {
        let (base, all) = (Wanted::latest(base), Wanted::latest(&[base, added].concat()));
        let choose = |index: &Index| match added {
            [] => Selection::choose(index, &index.essential(), &all),
            _ => Selection::choose_on_base(index, &index.essential(), &base, &all),
        };
        let mut selection = self.ask("select", &(&base, &all), choose).await?;
        for package in selection.batches.iter_mut().flatten() {
            self.ensure_sha256(package).await?;
        }
        Ok(selection)
    }

    /// Like [`Self::select`], and adds what it takes to build the selection's kernel modules.
    async fn select_with_build_tools(
        &self,
        base: &[Wanted],
        added: &[Wanted],
    ) -> Result<Selection> {
        let asked_for = self.select(base, added).await?;
        let tools = drivers::build_tools(&asked_for);
        if tools.is_empty() {
            return Ok(asked_for);
        }
        // A recipe's driver is built while the base is installed, so its tools must be there too.
        let whole = if drivers::has_dkms(asked_for.layers().0) {
            self.select(&[base, &tools].concat(), added).await
        } else {
            self.select(base, &[added, &tools].concat()).await
        };
        let mut whole = whole.context("cannot add the compiler and headers that DKMS needs")?;
        let extra = whole.packages().filter(|package| asked_for.find(&package.name).is_none());
        whole.build_only = extra.map(|package| package.name.clone()).collect();
        whole.automatic = asked_for.automatic;
        Ok(whole)
    }

    /// A lock pins each package by its SHA-256. If the index has only a SHA-512, the package is
    /// downloaded and checked against that, to learn it.
    async fn ensure_sha256(&self, package: &mut Pinned) -> Result<()> {
        let checksum = match package.other_hash.take() {
            None => return Ok(()),
            Some(OtherHash::Sha512(hex)) => parse_sha512(&hex),
            Some(OtherHash::Weak) => None,
        };
        let (Some(checksum), Some(url)) = (checksum, self.url_of(package)) else {
            fail!(
                "the index has no SHA-256 or SHA-512 for {package}, and weaker hashes prove nothing";
                "choose another version, or check the file yourself and give it with {DEB}"
            );
        };
        let size = Some(package.blob.size);
        package.blob = self.context.downloader.by_checksum(&url, Some(&checksum), size).await?;
        Ok(())
    }

    /// The preferred version of `wanted`, with no regard to its dependencies.
    pub(crate) async fn best(&self, wanted: &Wanted) -> Result<Option<Pinned>> {
        self.ask("best", wanted, |index| Ok(index.best(wanted).cloned())).await
    }

    /// Runs `answer` on the index, and caches its result under `question` and `subject` until a
    /// `Release` changes.
    async fn ask<T: Serialize + DeserializeOwned>(
        &self,
        question: &str,
        subject: &impl Serialize,
        answer: impl FnOnce(&Index) -> Result<T>,
    ) -> Result<T> {
        let suites: Vec<(&Repository, Digest)> =
            self.suites.iter().map(|suite| (suite.repository, suite.digest())).collect();
        let debs: Vec<_> = self.debs.iter().map(|deb| &deb.pinned).collect();
        let key = key(question, &(suites, debs, self.architecture, subject));
        if let Some(answer) = self.context.cache().recall(key) {
            return Ok(answer);
        }
        let answer = answer(self.index.get_or_try_init(|| self.read_index()).await?)?;
        self.context.cache().note(key, &answer)?;
        Ok(answer)
    }

    async fn read_index(&self) -> Result<Index> {
        let (downloader, architecture) = (&self.context.downloader, self.architecture);
        let lists = self.suites.iter().map(|suite| suite.packages(downloader, architecture));
        let (lists, debs) = (try_join_all(lists).await?, self.debs.to_vec());
        let packages = debs.into_iter().chain(lists.into_iter().flatten());
        blocking(move || Ok(Index::new(packages.collect(), architecture))).await
    }
}
