//! Kubernetes' download site, or a copy of its layout.

use anyhow::{Context as _, Result};
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::http::redact;
use kbake_common::text::single_value;
use url::Url;

use super::spec::Name;
use super::{ProgramSet, Version, version_rules};
use crate::cache::Blob;
use crate::context::Context;
use crate::download::Checksum;
use crate::setting_names::KUBERNETES;
use crate::urls::join;

/// The endings of checksum files. Releases before September 2018 have only `.sha1` and `.md5`.
const CHECKSUM_SUFFIXES: [&str; 4] = [".sha256", ".sha512", ".sha1", ".md5"];

/// The hint to give when the download site cannot be reached.
pub(crate) fn do_without() -> String {
    format!("or give {KUBERNETES} a tarball, or set KBAKE_KUBERNETES_URL to a mirror")
}

/// The folders that may hold the versions: `release` on the official site, or the top of a mirror.
fn roots(context: &Context) -> [Url; 2] {
    let site = &context.environment.kubernetes_site;
    [join(site, "release"), site.clone()]
}

pub(crate) async fn resolve(context: &Context, name: &Name) -> Result<Version> {
    if let Name::Version(version) = name {
        return Ok(version.clone());
    }
    let urls = roots(context).map(|root| join(&root, &format!("{name}.txt")));
    for url in &urls {
        if let Some(marker) = context.downloader.unsigned_file(url).await.hint(do_without())? {
            let version = single_value(&marker).parse();
            return version.with_context(|| format!("cannot read {}", redact(url)));
        }
    }
    fail!("{} is not there", redact(&urls[0]); "check that this version of Kubernetes has been released")
}

/// Each URL at which the version's tarball may be, the best first, with the folder that holds it.
fn tarball_urls(
    context: &Context,
    version: &Version,
    program_set: ProgramSet,
    architecture: Architecture,
) -> Vec<(Url, Url)> {
    let mut kinds = vec!["server"];
    if program_set == ProgramSet::Node && version_rules::of(version).node_tarball {
        kinds.insert(0, "node");
    }
    let mut urls = Vec::new();
    for root in roots(context) {
        let folder = join(&root, &version.to_string());
        for kind in &kinds {
            let url = join(&folder, &format!("kubernetes-{kind}-linux-{architecture}.tar.gz"));
            urls.push((folder.clone(), url));
        }
    }
    urls
}

/// Downloads the version's tarball. Returns the version's folder on the site, and the tarball.
pub(super) async fn tarball(
    context: &Context,
    version: &Version,
    program_set: ProgramSet,
    architecture: Architecture,
) -> Result<(Url, Blob)> {
    let urls = tarball_urls(context, version, program_set, architecture);
    for (folder, url) in &urls {
        if let Some(blob) = checked(context, url).await.hint(do_without())? {
            return Ok((folder.clone(), blob));
        }
    }
    fail!(
        "{} has no tarball for {architecture} with a checksum file", redact(&urls[0].0);
        "check that Kubernetes {version} has been released; if it has been withdrawn, give {KUBERNETES} a tarball"
    )
}

/// Whether the site has a tarball of the version for a node, and a checksum file beside it.
pub(crate) async fn is_served(
    context: &Context,
    version: &Version,
    architecture: Architecture,
) -> Result<bool> {
    for (_, url) in tarball_urls(context, version, ProgramSet::Node, architecture) {
        if context.downloader.is_served(&url).await? {
            return Ok(find_checksum_file(context, &url).await?.is_some());
        }
    }
    Ok(false)
}

/// Downloads `url` and checks it. Returns `None` if there is no checksum file beside it.
pub(super) async fn checked(context: &Context, url: &Url) -> Result<Option<Blob>> {
    match find_checksum_file(context, url).await? {
        Some(checksum) => {
            context.downloader.by_checksum(url, Some(&checksum), None).await.map(Some)
        }
        None => Ok(None),
    }
}

/// Downloads a URL that the user chose. It may state its digest, and may lack a checksum file.
pub(super) async fn any_url(context: &Context, url: &Url) -> Result<Blob> {
    let mut checksum = Checksum::stated_in(url)?;
    if checksum.is_none() {
        checksum = find_checksum_file(context, url).await?;
    }
    if checksum.is_none() {
        context.progress.warn(&format!(
            "{} has no checksum file beside it, so it is not checked; to check it, add #sha256=HEX to the URL",
            redact(url)
        ));
    }
    context.downloader.by_checksum(url, checksum.as_ref(), None).await
}

/// The checksum of `url` from a file beside it.
///
/// The URL's query may be a token that the checksum file needs too, or a signature that is valid
/// only for the tarball. So the file is requested both with and without the query.
async fn find_checksum_file(context: &Context, url: &Url) -> Result<Option<Checksum>> {
    let queries = url.query().map(Some).into_iter().chain([None]);
    for query in Vec::from_iter(queries) {
        for suffix in CHECKSUM_SUFFIXES {
            let mut beside = url.clone();
            beside.set_path(&format!("{}{suffix}", url.path()));
            beside.set_query(query);
            if let Some(checksum) = context.downloader.checksum(&beside, url).await? {
                return Ok(Some(checksum));
            }
        }
    }
    Ok(None)
}
