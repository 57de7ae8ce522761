//! Kubernetes' download site, or a copy of its layout.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::http::redact;
use kbake_common::image::Architecture;
use url::Url;

use super::spec::Name;
use super::{Flavour, Version, eras};
use crate::fetch::{Blob, Checksum, join};
use crate::workshop::Workshop;

/// Builds before 2018-09 have only the last two.
const CHECKSUM_SUFFIXES: [&str; 4] = [".sha256", ".sha512", ".sha1", ".md5"];
const OFFLINE_HINT: &str =
    "or give --kubernetes a tarball, or set KBAKE_KUBERNETES_URL to a mirror";

/// Where the versions may be: the official site has them in `release`, and a mirror may not.
fn roots(shop: &Workshop) -> [Url; 2] {
    let site = &shop.settings.kubernetes_site;
    [join(site, "release"), site.clone()]
}

pub(crate) async fn resolve(shop: &Workshop, name: &Name) -> Result<Version> {
    if let Name::Version(version) = name {
        return Ok(version.clone());
    }
    let urls = roots(shop).map(|root| join(&root, &format!("{name}.txt")));
    for url in &urls {
        if let Some(marker) = shop.fetcher.bytes(url).await.hint(OFFLINE_HINT)? {
            let version = String::from_utf8_lossy(&marker).trim().parse();
            return version.with_context(|| format!("cannot read {}", redact(url)));
        }
    }
    fail!("{} is not there", redact(&urls[0]); "check that this version of Kubernetes has been released")
}

/// The version's folder on the site, and its tarball.
pub(super) async fn tarball(
    shop: &Workshop,
    version: &Version,
    flavour: Flavour,
    architecture: Architecture,
) -> Result<(Url, Blob)> {
    let mut kinds = vec!["server"];
    if flavour == Flavour::Node && eras::of(version).node_tarball {
        kinds.insert(0, "node");
    }
    let folders = roots(shop).map(|root| join(&root, &version.to_string()));
    for folder in &folders {
        for kind in &kinds {
            let url = join(folder, &format!("kubernetes-{kind}-linux-{architecture}.tar.gz"));
            if let Some(blob) = checked(shop, &url).await.hint(OFFLINE_HINT)? {
                return Ok((folder.clone(), blob));
            }
        }
    }
    fail!(
        "{} has no tarball for {architecture} with a checksum file", redact(&folders[0]);
        "check that Kubernetes {version} has been released"
    )
}

/// Downloads `url` if a checksum file stands beside it.
pub(super) async fn checked(shop: &Workshop, url: &Url) -> Result<Option<Blob>> {
    match checksum(shop, url).await? {
        Some(checksum) => shop.fetcher.published(url, Some(&checksum)).await.map(Some),
        None => Ok(None),
    }
}

/// Downloads a URL that the user chose, where nothing promises a checksum file.
pub(super) async fn any_url(shop: &Workshop, url: &Url) -> Result<Blob> {
    // A signed URL is good for one object, and answers 403 for any other.
    let checksum = if url.query().is_none() { checksum(shop, url).await? } else { None };
    if checksum.is_none() {
        shop.progress
            .warn(&format!("{} has no checksum file beside it, so is not checked", redact(url)));
    }
    shop.fetcher.published(url, checksum.as_ref()).await
}

async fn checksum(shop: &Workshop, url: &Url) -> Result<Option<Checksum>> {
    for suffix in CHECKSUM_SUFFIXES {
        let mut beside = url.clone();
        beside.set_path(&format!("{}{suffix}", url.path()));
        if let Some(checksum) = shop.fetcher.checksum(&beside, url).await? {
            return Ok(Some(checksum));
        }
    }
    Ok(None)
}
