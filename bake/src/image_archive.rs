//! Image archives, in a form that both containerd and Docker import, and the names in them.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::oci::{Descriptor, DockerImage, Layout};
use kbake_common::reference::Reference;
use kbake_common::reject;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::cache::{Blob, Cache, key};
use crate::context::{Cached, Context};
use crate::saved_images;
use crate::unpack::compression::decompress;
use crate::unpack::tarball;

/// An uncompressed tar in the cache.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Archive {
    pub(crate) blob: Blob,
    pub(crate) images: Vec<Named>,
}

/// One image of an archive.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Named {
    /// The image's name in the archive, followed by the aliases that a node adds.
    pub(crate) names: Vec<String>,
    /// The digest of its manifest. An archive in Docker's format has no manifests.
    pub(crate) digest: Option<Digest>,
}

impl Cached for Archive {
    fn blobs(&self) -> Vec<Blob> {
        vec![self.blob]
    }
}

impl Archive {
    pub(crate) async fn of_path(context: &Context, path: PathBuf) -> Result<Self> {
        if path.is_dir() {
            let layout = Layout::open(&path)?;
            return Self::of_layout(context, layout.images()?, layout).await;
        }
        Self::of_blob(context, context.with_cache(move |cache| cache.import_tarball(&path)).await?)
            .await
    }

    pub(crate) async fn of_blob(context: &Context, blob: Blob) -> Result<Self> {
        context
            .remember(
                key("image archive", &blob),
                context.with_cache(move |cache| from_tar(cache, blob)),
            )
            .await
    }

    pub(crate) async fn of_layout(
        context: &Context,
        images: Vec<Descriptor>,
        layout: Layout,
    ) -> Result<Self> {
        let key = key("image layout", &images);
        context
            .remember(key, context.with_cache(move |cache| from_layout(cache, images, &layout)))
            .await
    }

    /// Every name that a node gives its images.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.images.iter().flat_map(|image| image.names.clone())
    }

    pub(crate) fn has(&self, reference: &Reference) -> bool {
        self.images.iter().any(|image| image.names.contains(&whole_name(reference)))
    }

    /// Gives the image that is called `name`, if it is here, the name `alias` too.
    pub(crate) fn add_alias(&mut self, name: &Reference, alias: &Reference) {
        let name = whole_name(name);
        for image in self.images.iter_mut().filter(|image| image.names.contains(&name)) {
            let new = names_of(alias).into_iter().filter(|it| !image.names.contains(it));
            image.names.extend(Vec::from_iter(new));
        }
    }

    /// Drops the names with a digest, since Docker knows an imported image only by its tags.
    pub(crate) fn keep_only_tags(&mut self) {
        for image in &mut self.images {
            image.names.retain(|name| !name.contains('@'));
        }
        self.images.retain(|image| !image.names.is_empty());
    }

    /// Gives each image `NAME-ARCH`, as a Kubernetes release calls it, the name `NAME` that kubeadm asks for.
    pub(crate) fn also_without(mut self, architecture: Architecture) -> Self {
        for Named { names, .. } in &mut self.images {
            let bare = names[0].rsplit_once(&format!("-{architecture}:"));
            names.extend(bare.map(|(name, tag)| format!("{name}:{tag}")));
        }
        self
    }
}

/// The name under which a runtime looks an image up: by digest if it has one, and else by tag.
pub(crate) fn whole_name(reference: &Reference) -> String {
    let mark = if reference.digest().is_some() { '@' } else { ':' };
    format!("{}{mark}{}", untagged(reference), reference.version())
}

/// The registry and repository of `reference`, with neither tag nor digest.
pub(crate) fn untagged(reference: &Reference) -> String {
    format!("{}/{}", reference.registry(), reference.repository())
}

/// Whether an entry of an index is for Linux on `architecture`, or names no platform.
pub(crate) fn runs_on(image: &Descriptor, architecture: Architecture) -> bool {
    let platform = image.platform.as_ref();
    platform.is_none_or(|it| it.os == "linux" && it.architecture == architecture.as_str())
}

/// The names that a pod may ask for: the [`whole_name`], and `name:tag` if there is a digest too.
fn names_of(name: &Reference) -> Vec<String> {
    let tagged = name.tag().map(|tag| format!("{}:{tag}", untagged(name)));
    let mut names = Vec::from_iter([whole_name(name)].into_iter().chain(tagged));
    names.dedup();
    names
}

fn from_tar(cache: &Cache, blob: Blob) -> Result<Archive> {
    let (path, mut listings) = (cache.path(&blob), BTreeMap::new());
    tarball::each_file(&path, |name, file| {
        if let [name @ ("index.json" | "manifest.json" | "repositories")] = tarball::names(name)[..]
        {
            listings.insert(name.to_owned(), io::read_to_string(file.take(1 << 24))?);
        }
        Ok(())
    })?;
    if listings.contains_key("index.json") {
        // Writing it again gives it whole names, and the `manifest.json` that an older Docker needs.
        let (layout, _folder) = unpack(cache, blob)?;
        return from_layout(cache, layout.images()?, &layout);
    }
    let names = docker_names(&listings).context("its list of images is damaged")?;
    let named =
        |name: String| anyhow::Ok(Named { names: vec![whole_name(&name.parse()?)], digest: None });
    let images = check_named(names.into_iter().map(named).collect::<Result<_>>()?)?;
    let plain = decompress(fs_err::File::open(&path)?)?;
    Ok(Archive { blob: cache.store(key("plain archive", &blob), plain)?, images })
}

/// The image names in Docker's `manifest.json`, or in `repositories`, which Docker wrote before 1.10.
fn docker_names(listings: &BTreeMap<String, String>) -> Result<Vec<String>> {
    if let Some(manifest) = listings.get("manifest.json") {
        let images: Vec<DockerImage> = serde_json::from_str(manifest)?;
        return Ok(images.into_iter().flat_map(|image| image.repo_tags).flatten().collect());
    }
    let repositories: BTreeMap<String, BTreeMap<String, String>> =
        serde_json::from_str(listings.get("repositories").map_or("{}", String::as_str))?;
    Ok(repositories
        .iter()
        .flat_map(|(name, tags)| tags.keys().map(move |tag| format!("{name}:{tag}")))
        .collect())
}

/// The images of the tar `blob`, in a layout that lasts as long as the folder beside it.
pub(crate) fn unpack(cache: &Cache, blob: Blob) -> Result<(Layout, TempDir)> {
    let folder = tempfile::tempdir_in(cache.layout_folder(blob.digest).with_file_name(""))?;
    let layout = Layout::create(folder.path())?;
    saved_images::unpack(&cache.path(&blob), &layout)?;
    Ok((layout, folder))
}

fn from_layout(cache: &Cache, mut listed: Vec<Descriptor>, layout: &Layout) -> Result<Archive> {
    // `kbake mirror` stores signatures beside the images, and a runtime cannot import those.
    listed.retain(|image| !image.name().is_some_and(|name| name.is_attachment()));
    let named = |image: &Descriptor| {
        let name = image.name()?;
        let mut names = [vec![name.to_string()], names_of(&name)].concat();
        names.dedup();
        Some(Named { names, digest: Some(image.digest) })
    };
    let images = check_named(listed.iter().filter_map(named).collect())?;
    let blob = cache.store_with(key("layout archive", &images), |output| {
        layout.write_tar_of(listed, io::BufWriter::with_capacity(1 << 18, output))
    })?;
    Ok(Archive { blob, images })
}

fn check_named(images: Vec<Named>) -> Result<Vec<Named>> {
    if images.is_empty() {
        reject!("it has no image with a name"; "save it by name, as `docker save NAME:TAG` or `skopeo copy ... oci-archive:FILE:NAME:TAG` does");
    }
    Ok(images)
}
