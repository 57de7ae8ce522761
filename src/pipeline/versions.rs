//! Works out which version each value of `kubernetes` in `kbake.toml` stands for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context as _, Result};

use super::config::{Config, ImageKeys, without_secrets};
use super::context::Context;
use super::lock::{Pins, Version};
use crate::options::release::Update;

/// The version of each value of `kubernetes`. A URL's login and query are left out of the key.
pub(super) struct Versions(pub(super) BTreeMap<String, Version>);

impl Versions {
    /// The version that the value `written` stands for, and the value to fetch it by. For a marker,
    /// that is the version too, so that the marker is not read again.
    pub(super) fn of(&self, written: &str) -> Result<(String, String)> {
        let found = self.0.get(&without_secrets(written));
        let Version { version, marker } =
            found.context("release.lock has no version for a value of `kubernetes`")?;
        Ok((version.clone(), if *marker { version } else { written }.to_owned()))
    }
}

/// The images' versions other than the top-level one, newest first, each with the value to fetch it
/// by.
pub(super) fn others(config: &Config, versions: &Versions) -> Result<Vec<(String, String)>> {
    let (own, _) = versions.of(&config.top.kubernetes)?;
    let mut others = Vec::<(String, String)>::new();
    for written in config.images()?.into_iter().filter_map(|(_, _, keys)| keys.kubernetes) {
        let (version, release) = versions.of(&written)?;
        if version != own && others.iter().all(|(known, _)| *known != version) {
            others.push((version, release));
        }
    }
    // Newest first, because a marker that several versions share goes to the first of them.
    others.sort_by_cached_key(|(it, _)| {
        Reverse(semver::Version::parse(it.trim_start_matches('v')).ok())
    });
    Ok(others)
}

pub(super) async fn resolve(
    context: &Context,
    old: &Pins,
    update: Option<Update>,
) -> Result<Versions> {
    let top = &context.config.top;
    let images = context.config.images()?.into_iter().map(|(_, _, keys)| keys);
    let images = images.filter_map(|keys| Some((keys.kubernetes.clone()?, Some(keys))));
    let mut versions = BTreeMap::new();
    for (written, image) in images.chain([(top.kubernetes.clone(), None)]) {
        let key = without_secrets(&written);
        // `--update edits` reads a tarball's version again, as the file may have been replaced. It
        // keeps a marker's.
        let kept = old.kubernetes.get(&key).filter(|it| it.marker || update.is_none());
        let version = match versions.get(&key).or(kept) {
            Some(known) => Version::clone(known),
            None => {
                let found = match image.map(ImageKeys::request) {
                    Some(mut request) => {
                        request.mirrors = top.mirror.clone();
                        request.resolve_kubernetes(&written, &context.transfers).await?
                    }
                    None => kbake_bake::resolve_kubernetes(&written, &context.transfers).await?,
                };
                Version { marker: found.spec != written, version: found.version }
            }
        };
        versions.insert(key, version);
    }
    Ok(Versions(versions))
}
