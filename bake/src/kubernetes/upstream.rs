//! containerd, runc, the CNI plugins and crictl, as their makers publish them on GitHub.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use kbake_common::architecture::Architecture;
use kbake_common::fail;
use kbake_common::http::redact;
use serde::{Deserialize, Serialize};
use url::Url;

use super::check_executable;
use crate::cache::{Blob, Cache, key};
use crate::context::{Cached, Context};
use crate::download::Checksum;
use crate::unpack::tarball;
use crate::urls::join;

/// One file of a GitHub release: an entry of overlays/data/upstream.toml, filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Asset {
    #[serde(default)]
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) version: String,
    folder: String,
    file: String,
    checksums: String,
    /// A folder for a tarball's programs, with a final slash, or the path of a bare program.
    pub(super) destination: String,
}

/// Programs by their path in the image.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Programs(pub(crate) BTreeMap<String, Blob>);

impl Cached for Programs {
    fn blobs(&self) -> Vec<Blob> {
        self.0.values().copied().collect()
    }
}

impl Asset {
    pub(super) fn new(name: &str, version: Option<String>, architecture: Architecture) -> Self {
        let mut assets: BTreeMap<String, Self> = crate::data::table("upstream.toml");
        let asset = assets.remove(name).expect("the asset is built in");
        let version = version.unwrap_or(asset.version);
        let fill = |text: &str| {
            text.replace("{version}", &version).replace("{arch}", architecture.as_str())
        };
        let file = fill(&asset.file);
        let (folder, checksums) = (fill(&asset.folder), asset.checksums.replace("{file}", &file));
        Self { name: name.to_owned(), version, folder, file, checksums, ..asset }
    }

    pub(crate) fn url(&self, context: &Context) -> Url {
        join(&join(&context.environment.github, &self.folder), &self.file)
    }

    pub(crate) async fn download(&self, context: &Context) -> Result<Blob> {
        let folder = join(&context.environment.github, &self.folder);
        let (url, checksums) = (self.url(context), join(&folder, &self.checksums));
        let download = async {
            let published = context.downloader.checksum(&checksums, &url).await?;
            let built_in = crate::data::text("upstream-checksums.txt").as_bytes();
            let Some(checksum) = published.or_else(|| Checksum::parse(built_in, &self.file)) else {
                fail!("{} has no {}", redact(&folder), self.checksums; "check the version");
            };
            context.downloader.by_checksum(&url, Some(&checksum), None).await
        };
        let context = || format!("cannot get {} {} from upstream", self.name, self.version);
        download.await.with_context(context)
    }

    /// The programs in the downloaded `file`.
    pub(crate) async fn programs(
        &self,
        context: &Context,
        file: Blob,
        architecture: Architecture,
    ) -> Result<Programs> {
        let destination = self.destination.clone();
        let key = key("programs", &(file, &destination));
        let work = context.with_cache(move |cache| unpack(cache, file, destination, architecture));
        context.remember(key, work).await.with_context(|| format!("cannot unpack {}", self.name))
    }
}

fn unpack(
    cache: &Cache,
    file: Blob,
    destination: String,
    architecture: Architecture,
) -> Result<Programs> {
    if !destination.ends_with('/') {
        check_executable(&cache.path(&file), architecture)?;
        return Ok(Programs([(destination, file)].into()));
    }
    let mut programs = Programs::default();
    tarball::each_file(&cache.path(&file), |path, content| {
        let Some(&name) = tarball::names(path).last() else { return Ok(()) };
        let blob = cache.store(key("program", &(file, name)), content)?;
        // Skip the tarball's other files, such as its README and licence.
        if check_executable(&cache.path(&blob), architecture).is_ok() {
            programs.0.insert(format!("{destination}{name}"), blob);
        }
        Ok(())
    })?;
    ensure!(!programs.0.is_empty(), "it has no program for linux-{architecture}");
    Ok(programs)
}
