//! The source tarball and the licences that go into an image with the binaries.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::reject;
use serde::{Deserialize, Serialize};

use super::contents::Licences;
use super::{Release, official};
use crate::cache::{Blob, Cache, key};
use crate::context::{Cached, Context};
use crate::sandbox::Entry;
use crate::setting_names::{NO_SOURCE, SOURCE};
use crate::unpack::compression::GZIP_MAGIC;
use crate::unpack::tarball;
use crate::urls::join;

const SOURCE_PATH: &str = "/usr/local/share/doc/kubernetes/kubernetes-src.tar.gz";
const LICENCES_PATH: &str = "/usr/local/share/doc/kubernetes/LICENSES";

/// Where Kubernetes' source comes from.
#[derive(Debug, Clone)]
pub enum SourceCode {
    /// From the release. The bake fails if that has no source.
    Release,
    /// From this tarball.
    Tarball(PathBuf),
    /// The image gets no source.
    None,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Documents {
    pub(crate) source: Option<Blob>,
    pub(crate) licences: Licences,
}

impl Documents {
    pub(crate) fn source_path(&self) -> Option<String> {
        self.source.map(|_| SOURCE_PATH.into())
    }

    pub(crate) fn licences_path(&self) -> Option<String> {
        (!self.licences.is_empty()).then(|| LICENCES_PATH.into())
    }

    pub(crate) fn entries(&self, cache: &Cache) -> Vec<Entry> {
        // Collect the components, because `join` with an empty path would add a trailing slash.
        let path = |below: &Path| {
            Path::new(LICENCES_PATH).components().chain(below.components()).collect()
        };
        let licences = self.licences.iter().map(|(below, blob)| (path(below), blob));
        let files = licences.chain(self.source.iter().map(|blob| (SOURCE_PATH.into(), blob)));
        files.map(|(path, blob): (PathBuf, _)| Entry::copy(path, cache.path(blob))).collect()
    }
}

/// What a source tarball turned out to hold.
#[derive(Default, Serialize, Deserialize)]
struct SourceContents {
    has_code: bool,
    licences: Licences,
    /// Kubernetes' own `LICENSE`, for a tree from before `LICENSES`.
    licence: Option<Blob>,
}

impl Cached for SourceContents {
    fn blobs(&self) -> Vec<Blob> {
        self.licences.values().chain(&self.licence).copied().collect()
    }
}

pub(crate) async fn documents(
    context: &Context,
    release: &Release,
    choice: &SourceCode,
) -> Result<Documents> {
    let found = match choice {
        SourceCode::None => None,
        SourceCode::Tarball(path) => {
            let found = from_user(context, path).await;
            Some(found.with_context(|| format!("cannot use {SOURCE} {}", path.display()))?)
        }
        SourceCode::Release => match from_release(context, release).await? {
            None => reject!(
                "this release of Kubernetes {} has no source in it", release.version;
                "give the source tarball with {SOURCE}, or bake without it with {NO_SOURCE}"
            ),
            found => found,
        },
    };
    let (source, inside) = found.unzip();
    let SourceContents { licences, licence, .. } = inside.unwrap_or_default();
    let own = licence.map(|blob| Licences::from([("".into(), blob)])).unwrap_or_default();
    let licences =
        [release.contents.licences.clone(), licences, own].into_iter().find(|it| !it.is_empty());
    if licences.is_none() {
        context.progress.warn("this release of Kubernetes has no LICENSES, so the image has none");
    }
    Ok(Documents { source, licences: licences.unwrap_or_default() })
}

async fn from_user(context: &Context, path: &Path) -> Result<(Blob, SourceContents)> {
    let path = path.to_owned();
    let blob = context.with_cache(move |cache| cache.import_tarball(&path)).await?;
    match inspect(context, blob).await? {
        Some(found) => Ok(found),
        None => reject!("it has no Go source in it"; "give Kubernetes' kubernetes-src.tar.gz"),
    }
}

async fn from_release(
    context: &Context,
    release: &Release,
) -> Result<Option<(Blob, SourceContents)>> {
    let inspect = async |blob| {
        (inspect(context, blob).await)
            .context("cannot use the release's kubernetes-src.tar.gz")
            .hint(format!("give another with {SOURCE}, or bake without it with {NO_SOURCE}"))
    };
    // One release shipped a source tarball with no source inside.
    if let Some(blob) = release.contents.source
        && let Some(found) = inspect(blob).await?
    {
        return Ok(Some(found));
    }
    let Some(folder) = &release.official else { return Ok(None) };
    match official::checked(context, &join(folder, "kubernetes-src.tar.gz")).await? {
        Some(blob) => inspect(blob).await,
        None => Ok(None),
    }
}

async fn inspect(context: &Context, blob: Blob) -> Result<Option<(Blob, SourceContents)>> {
    let work = context.with_cache(move |cache| look_inside(cache, blob));
    let inside = context.remember(key("source", &blob), work).await?;
    Ok(inside.has_code.then_some((blob, inside)))
}

fn look_inside(cache: &Cache, blob: Blob) -> Result<SourceContents> {
    let (path, mut magic) = (cache.path(&blob), Vec::new());
    fs_err::File::open(&path)?.take(2).read_to_end(&mut magic)?;
    if magic != GZIP_MAGIC {
        reject!("it is not compressed with gzip"; "the image keeps it as a .tar.gz, so pack it as one");
    }
    let mut inside = SourceContents::default();
    tarball::each_file(&path, |path, file| {
        let store = |file| cache.store(key("licence", &path), file);
        // Some source tarballs have a top folder, and some do not.
        match tarball::names(path)[..] {
            ["LICENSES", ref below @ ..]
            | [_, "LICENSES", ref below @ ..]
            | [_, "Godeps", "LICENSES", ref below @ ..] => {
                inside.licences.insert(below.iter().collect(), store(file)?);
            }
            ["LICENSE"] => inside.licence = Some(store(file)?),
            [_, "LICENSE"] if inside.licence.is_none() => inside.licence = Some(store(file)?),
            [.., name] => inside.has_code |= name.ends_with(".go"),
            [] => {}
        }
        Ok(())
    })?;
    Ok(inside)
}
