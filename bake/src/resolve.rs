//! The resolve stage: verifies each repository and chooses the packages.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::image::Architecture;
use kbake_common::task::blocking;
use serde::{Deserialize, Serialize};

use crate::debian::mirrors::Mirrors;
use crate::debian::repository::Suite;
use crate::debian::{Index, Package, Pinned, Selection, Wanted};
use crate::disk::tools;
use crate::fetch::{Blob, key};
use crate::kubernetes::Version;
use crate::kubernetes::runtime::{self, Choice, Runtime, Situation};
use crate::recipe::{PackageSet, Recipe, Repository};
use crate::workshop::{Holding, Workshop};

/// What the packages of a node depend on.
pub(crate) struct Needs<'a> {
    pub(crate) recipe: &'a Recipe,
    pub(crate) mirrors: &'a Mirrors,
    pub(crate) kubernetes: &'a Version,
    pub(crate) containerd: &'a Choice,
    pub(crate) packages: &'a [Wanted],
    pub(crate) debs: &'a [Package],
}

/// All that the archives had a say in, pinned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resolved {
    pub(crate) time: Timestamp,
    pub(crate) runtime: Runtime,
    pub(crate) apt_sources: Vec<AptSource>,
    pub(crate) packages: Selection,
    pub(crate) tools: Vec<Pinned>,
}

impl Needs<'_> {
    pub(crate) async fn resolve(&self, shop: &Workshop) -> Result<Resolved> {
        let Self { recipe, mirrors, kubernetes, containerd, debs, .. } = *self;
        let _task = shop.progress.task("Resolving the packages", None);
        let archives = Archives::open(shop, recipe, mirrors, debs).await?;
        let (index, tools) = tokio::try_join!(archives.index(shop, debs), self.tools(shop))?;
        let runtime = Situation { recipe, kubernetes, choice: containerd, index: &index, debs }
            .choose(&*shop.progress)?;
        let own: Vec<_> = debs.iter().map(|deb| deb.pinned.wanted()).collect();
        let wanted = [&recipe.packages, &runtime.packages, self.packages, &own];
        Ok(Resolved {
            time: archives.image_time(shop)?,
            apt_sources: archives.apt_sources()?,
            packages: select(&index, wanted.into_iter().flatten())?,
            runtime,
            tools,
        })
    }

    async fn tools(&self, shop: &Workshop) -> Result<Vec<Pinned>> {
        let PackageSet { recipe, packages } = tools::set()?;
        let archives = Archives::open(shop, &recipe, self.mirrors, &[]).await?;
        // Reading a whole index for a dozen packages is slow.
        let key = key("tools", &(archives.fingerprint(), &packages));
        let choose = async {
            Ok(Selection::choose(&archives.index(shop, &[]).await?, &packages, &[])?
                .batches
                .concat())
        };
        shop.remember(key, choose).await
    }
}

impl Holding for Vec<Pinned> {
    fn blobs(&self) -> Vec<Blob> {
        Vec::new()
    }
}

/// The repositories of one recipe, verified.
pub(crate) struct Archives<'a> {
    suites: Vec<Suite<'a>>,
    architecture: Architecture,
}

/// A repository as the image's own apt gets it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AptSource {
    pub(crate) name: String,
    /// The key, unless the distro's keyring package has it.
    #[serde(with = "hex")]
    pub(crate) key: Vec<u8>,
}

impl<'a> Archives<'a> {
    /// Opens the recipe's repositories, less the runtime's if one of `debs` takes its place.
    pub(crate) async fn open(
        shop: &Workshop,
        recipe: &'a Recipe,
        mirrors: &Mirrors,
        debs: &[Package],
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
        Ok(Self {
            suites: try_join_all(needed.map(open)).await?,
            architecture: recipe.architecture,
        })
    }

    /// `SOURCE_DATE_EPOCH`, or else the date of the newest `Release` that is not in the future.
    pub(crate) fn image_time(&self, shop: &Workshop) -> Result<Timestamp> {
        let dates =
            self.suites.iter().filter_map(Suite::date).filter(|&date| date <= Timestamp::now());
        (shop.settings.source_date.or(dates.max()))
            .context("no repository has a date in the past, for the image to take")
            .hint("check this machine's clock, or set SOURCE_DATE_EPOCH")
    }

    /// Changes whenever anything that the repositories offer does.
    fn fingerprint(&self) -> Vec<Digest> {
        self.suites.iter().map(Suite::digest).collect()
    }

    pub(crate) fn apt_sources(&self) -> Result<Vec<AptSource>> {
        let source = |suite: &Suite| {
            let key = if suite.repository.has_own_key() { suite.keys()? } else { Vec::new() };
            Ok(AptSource { name: suite.repository.name.clone(), key })
        };
        self.suites.iter().map(source).collect()
    }

    /// All that the repositories offer, and `debs`.
    pub(crate) async fn index(&self, shop: &Workshop, debs: &[Package]) -> Result<Index> {
        let architecture = self.architecture;
        let lists = self.suites.iter().map(|suite| suite.packages(&shop.fetcher, architecture));
        let (lists, debs) = (try_join_all(lists).await?, debs.to_vec());
        blocking(move || {
            Ok(Index::new(
                debs.into_iter().chain(lists.into_iter().flatten()).collect(),
                architecture,
            ))
        })
        .await
    }
}

/// The essential packages, `wanted` and all that they need. A later wish replaces an earlier.
pub(crate) fn select<'a>(
    index: &Index,
    wanted: impl IntoIterator<Item = &'a Wanted>,
) -> Result<Selection> {
    let mut wishes = Vec::<Wanted>::new();
    for wish in wanted {
        wishes.retain(|earlier| earlier.name != wish.name);
        wishes.push(wish.clone());
    }
    Selection::choose(index, &index.essential(), &wishes)
}
