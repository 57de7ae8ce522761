//! Takes the changelogs from the packages that a lock pins, which are downloaded for that.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;

use super::entries::LONGEST;
use super::{Fixes, by_source, paths, upgrades};
use crate::debian::{Pinned, Selection, deb};
use crate::software::dpkg;
use crate::stages::fetch::PackageFetcher;
use crate::unpack::deb::with_member;

/// How many packages are fetched and decompressed at once.
const PARALLEL: usize = 4;

/// Each package of `new` that is an upgrade and stays in the image, with its version in `old`.
pub(crate) fn upgrades_between(old: &Selection, new: &Selection) -> Vec<(Pinned, String)> {
    let mut upgrades = upgrades(&old.versions(), &new.versions());
    new.kept().filter_map(|it| Some((it.clone(), upgrades.remove(&it.name)?))).collect()
}

/// What the `upgrades` fix. A package that cannot be read is warned of and listed as incomplete, so
/// that a missing changelog never stops a security rebuild.
pub(crate) async fn read_from_packages(
    fetcher: &PackageFetcher<'_>,
    upgrades: Vec<(Pinned, String)>,
) -> Vec<Fixes> {
    let context = fetcher.context;
    let _task =
        (!upgrades.is_empty()).then(|| context.progress.task("Reading the changelogs", None));
    let failed_archives = &Mutex::new(BTreeSet::new());
    let findings = stream::iter(upgrades).map(|(package, old_version)| async move {
        let read = async {
            let blob = package.blob;
            if !context.with_cache(move |cache| Ok(cache.has(&blob))).await? {
                // If an archive is down, each further download would wait through its retries too.
                let has_failed = failed_archives.lock().await.contains(&package.archive);
                if has_failed || !fetcher.has_archive_of(&package) {
                    return Ok(Fixes::unknown(&package.name));
                }
                if let Err(error) = fetcher.fetch(&package, None).await {
                    failed_archives.lock().await.insert(package.archive.clone());
                    return Err(error.context("no more is downloaded from its archive"));
                }
            }
            context.with_cache(move |cache| read_package(&cache.path(&blob), &old_version)).await
        };
        read.await.unwrap_or_else(|error| {
            context.progress.warn(&format!("cannot read the changelog of {package}: {error:#}"));
            Fixes::unknown(&package.name)
        })
    });
    by_source(findings.buffered(PARALLEL).collect::<Vec<_>>().await)
}

fn read_package(file: &Path, old_version: &str) -> Result<Fixes> {
    let package = dpkg::parse(deb::control(file)?.as_bytes())?.pop();
    let package = package.context("its control file is empty")?;
    let wanted = paths(&package.name);
    let mut found = [None, None];
    with_member(fs_err::File::open(file)?, "data.tar", |data| {
        for entry in tar::Archive::new(data).entries()? {
            let entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(rank) = wanted.iter().position(|wanted| path.ends_with(wanted))
                && entry.header().entry_type().is_file()
            {
                entry.take(LONGEST).read_to_end(found[rank].insert(Vec::new()))?;
            }
        }
        Ok(())
    })?;
    let changelog = found.into_iter().flatten().next();
    Ok(Fixes::read(&package, old_version, changelog.as_deref()))
}
