//! The resolve stage: verifies each repository and chooses the packages.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Architecture;
use kbake_common::task::blocking;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::debian::mirrors::Mirrors;
use crate::debian::repository::Suite;
use crate::debian::{Index, Package, Pinned, Selection, Wanted};
use crate::disk::tools;
use crate::fetch::key;
use crate::kubernetes::Version;
use crate::kubernetes::runtime::{self, Choice, Runtime, Situation};
use crate::recipe::{PackageSet, Recipe, Repository};
use crate::wishes::Wishes;
use crate::workshop::Workshop;

/// All that the archives had a say in, pinned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolved {
    /// The image's own.
    pub(crate) time: Timestamp,
    /// That of the newest `Release`, under which a snapshot archive has the packages.
    pub(crate) released: Option<Timestamp>,
    pub(crate) runtime: Runtime,
    pub(crate) apt_sources: Vec<AptSource>,
    pub(crate) packages: Selection,
    pub(crate) tools: Vec<Pinned>,
}

/// A repository as the image's own apt gets it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AptSource {
    pub(crate) name: String,
    /// The key, unless the distro's keyring package has it.
    #[serde(with = "hex")]
    pub(crate) key: Vec<u8>,
}

/// What the archives offer to a node of any Kubernetes version.
pub(crate) struct Offers<'a> {
    recipe: &'a Recipe,
    archives: Archives<'a>,
    runtime: Option<Pinned>,
    tools: Vec<Pinned>,
}

impl<'a> Offers<'a> {
    pub(crate) async fn open(
        shop: &'a Workshop,
        recipe: &'a Recipe,
        mirrors: &Mirrors,
        debs: &'a [Package],
    ) -> Result<Self> {
        let _task = shop.progress.task("Reading the package indexes", None);
        let archives = Archives::open(shop, recipe, mirrors, debs).await?;
        let wanted = runtime::package(recipe, debs);
        let runtime = archives.ask("best", &wanted, |index| Ok(index.best(&wanted).cloned()));
        let (runtime, tools) = tokio::try_join!(runtime, choose_tools(shop, mirrors))?;
        Ok(Self { recipe, archives, runtime, tools })
    }

    pub(crate) async fn resolve(
        &self,
        kubernetes: &Version,
        containerd: &Choice,
        Wishes { packages, debs, .. }: &Wishes,
    ) -> Result<Resolved> {
        let Self { recipe, archives, .. } = self;
        let progress = &*archives.shop.progress;
        let _task = progress.task("Resolving the packages", None);
        let offered = self.runtime.as_ref();
        let runtime =
            Situation { recipe, kubernetes, choice: containerd, offered, debs }.choose(progress)?;
        let own: Vec<_> = debs.iter().map(|deb| deb.pinned.wanted()).collect();
        let wanted = [&recipe.packages[..], &runtime.packages, packages, &own].concat();
        Ok(Resolved {
            time: archives.image_time()?,
            released: archives.released(),
            apt_sources: archives.apt_sources()?,
            packages: archives.select(&wanted).await?,
            runtime,
            tools: self.tools.clone(),
        })
    }
}

async fn choose_tools(shop: &Workshop, mirrors: &Mirrors) -> Result<Vec<Pinned>> {
    let PackageSet { recipe, packages } = tools::set()?;
    let archives = Archives::open(shop, &recipe, mirrors, &[]).await?;
    let choose = |index: &Index| Ok(Selection::choose(index, &packages, &[])?.batches.concat());
    archives.ask("tools", &packages, choose).await
}

/// The repositories of one recipe, verified, and the user's own packages.
pub(crate) struct Archives<'a> {
    shop: &'a Workshop,
    suites: Vec<Suite<'a>>,
    debs: &'a [Package],
    architecture: Architecture,
    /// Read only for a question that has not been answered before, as that takes seconds.
    index: OnceCell<Index>,
}

impl<'a> Archives<'a> {
    /// Opens the recipe's repositories, less the runtime's if one of `debs` takes its place.
    pub(crate) async fn open(
        shop: &'a Workshop,
        recipe: &'a Recipe,
        mirrors: &Mirrors,
        debs: &'a [Package],
    ) -> Result<Self> {
        let for_runtime =
            |repository: &Repository| recipe.runtime.repository.as_ref() == Some(&repository.name);
        let replaced = runtime::replacement(recipe, debs).is_some();
        let open = async |repository: &'a Repository| {
            let suite = Suite::open(&shop.fetcher, repository, mirrors.url(repository)).await;
            if !for_runtime(repository) {
                return suite;
            }
            let package = &recipe.runtime.package.name;
            suite.hint(format!(
                "if this repository is gone, give the package {package} as a file with --deb"
            ))
        };
        let needed = recipe.repositories.iter().filter(|&it| !(replaced && for_runtime(it)));
        let suites = try_join_all(needed.map(open)).await?;
        Ok(Self { shop, suites, debs, architecture: recipe.architecture, index: OnceCell::new() })
    }

    /// The date of the newest `Release` that is not in the future.
    pub(crate) fn released(&self) -> Option<Timestamp> {
        self.suites.iter().filter_map(Suite::date).filter(|&date| date <= Timestamp::now()).max()
    }

    pub(crate) fn image_time(&self) -> Result<Timestamp> {
        (self.shop.settings.source_date.or(self.released()))
            .context("no repository has a date in the past, for the image to take")
            .hint("check this machine's clock, or set SOURCE_DATE_EPOCH")
    }

    fn apt_sources(&self) -> Result<Vec<AptSource>> {
        let source = |suite: &Suite| {
            let key = if suite.repository.has_own_key() { suite.keys()? } else { Vec::new() };
            Ok(AptSource { name: suite.repository.name.clone(), key })
        };
        self.suites.iter().map(source).collect()
    }

    /// The essential packages, `wanted` and all that they need. A later wish replaces an earlier.
    pub(crate) async fn select(&self, wanted: &[Wanted]) -> Result<Selection> {
        let wishes = Wanted::latest(wanted);
        let choose = |index: &Index| Selection::choose(index, &index.essential(), &wishes);
        self.ask("select", &wishes, choose).await
    }

    /// The `answer` to a question about `subject`, which stands while no `Release` changes.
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
        if let Some(answer) = self.shop.cache().recall(key) {
            return Ok(answer);
        }
        let answer = answer(self.index.get_or_try_init(|| self.read_index()).await?)?;
        self.shop.cache().note(key, &answer)?;
        Ok(answer)
    }

    async fn read_index(&self) -> Result<Index> {
        let (fetcher, architecture) = (&self.shop.fetcher, self.architecture);
        let lists = self.suites.iter().map(|suite| suite.packages(fetcher, architecture));
        let (lists, debs) = (try_join_all(lists).await?, self.debs.to_vec());
        let packages = debs.into_iter().chain(lists.into_iter().flatten());
        blocking(move || Ok(Index::new(packages.collect(), architecture))).await
    }
}
