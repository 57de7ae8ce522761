//! Container images that a node imports at boot, so that it needs no registry for them.

mod archive;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::caller::hand_over;
use kbake_common::error::Advise;
use kbake_common::image::Architecture;
use kbake_common::oci::Layout;
use kbake_common::reference::Reference;
use kbake_common::reject;

pub(crate) use self::archive::Archive;
use crate::fetch::{Cache, fingerprint};
use crate::kubernetes::{Release, is_pause};
use crate::recipe::{Engine, Recipe};
use crate::sandbox::Entry;
use crate::workshop::Workshop;

/// Where the images lie on a node, with the list that its `import-images` reads.
const FOLDER: &str = "/var/lib/kbake/images";

/// An image that the caller must pull before the bake runs. This crate speaks to no registry.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Pull {
    /// The image.
    pub reference: Reference,
    /// The one architecture that is needed of it.
    pub architecture: Architecture,
    /// Where to put it, under the name `reference`. It stays in the cache for the next bake.
    pub layout: Layout,
}

/// One value of `--preload`.
pub(crate) enum Wish {
    Kubeadm,
    Reference(Reference),
    Archive(PathBuf),
}

impl Wish {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        // A mistyped file name is a valid reference too, and Docker Hub should not be asked for it.
        let is_path = text.starts_with(['.', '/'])
            || [".tar", ".tgz", ".tar.gz"].iter().any(|it| text.ends_with(it));
        match text {
            "kubeadm" => Ok(Self::Kubeadm),
            _ if Path::new(text).is_file() || Path::new(text).join("oci-layout").exists() => {
                Ok(Self::Archive(text.into()))
            }
            _ if is_path => {
                reject!("--preload {text} is no archive or OCI layout"; "check the path")
            }
            _ => text.parse().map(Self::Reference).context("--preload is wrong").invalid(),
        }
    }
}

/// The images of one bake.
pub(crate) struct Preload {
    /// Those that are at hand.
    pub(crate) archives: Vec<Archive>,
    pub(crate) pulls: Vec<Pull>,
    engine: Engine,
}

impl Preload {
    /// The release's own images, and `wishes`, in which `pause` stands for kubeadm's pause.
    pub(crate) async fn plan(
        shop: &Workshop,
        release: &Release,
        wishes: &[Wish],
        pause: &Reference,
        recipe: &Recipe,
    ) -> Result<Self> {
        let (architecture, engine) = (recipe.architecture, recipe.runtime.engine);
        let (mut archives, mut references) = (Vec::new(), Vec::new());
        for (name, &blob) in &release.contents.images {
            let archive = Archive::of_blob(shop, blob)
                .await
                .with_context(|| format!("cannot use {name} of the release"))?;
            archives.push(archive.also_without(architecture));
        }
        for wish in wishes {
            match wish {
                Wish::Reference(reference) => references.push(reference.clone()),
                Wish::Kubeadm => {
                    let listed = release.kubeadm_images(shop).await?.into_iter();
                    references.extend(
                        listed.map(|image| if is_pause(&image) { pause.clone() } else { image }),
                    );
                }
                Wish::Archive(path) => {
                    let archive = Archive::of_path(shop, path.clone()).await;
                    archives.push(
                        archive.with_context(|| format!("cannot preload {}", path.display()))?,
                    );
                }
            }
        }
        // Docker cannot load an image under a name that has no tag.
        for reference in
            references.iter_mut().filter(|it| it.version() == "latest" && it.tag().is_none())
        {
            *reference = format!("{reference}:latest").parse()?;
        }
        if let Some(bare) =
            references.iter().find(|it| engine == Engine::Docker && it.tag().is_none())
        {
            reject!("Docker cannot load {bare}, which has no tag"; "write it as NAME:TAG@DIGEST, and use it by its tag");
        }
        references.sort_by_cached_key(Reference::to_string);
        references.dedup();
        references.retain(|reference| !archives.iter().any(|archive| archive.has(reference)));
        let pull = |reference| {
            Ok(Pull { layout: layout(shop.cache(), &reference)?, reference, architecture })
        };
        Ok(Self {
            engine,
            archives,
            pulls: references.into_iter().map(pull).collect::<Result<_>>()?,
        })
    }

    /// Every image, once the caller has pulled its share.
    pub(crate) async fn gather(&self, shop: &Workshop) -> Result<Vec<Archive>> {
        let mut archives = self.archives.clone();
        for Pull { reference, layout, .. } in &self.pulls {
            hand_over_all(layout.path())?;
            let archive = Archive::of_layout(shop, layout.clone()).await;
            archives.push(archive.with_context(|| format!("{reference} has not been pulled"))?);
        }
        if self.engine == Engine::Docker {
            archives.iter_mut().for_each(Archive::keep_only_tags);
        }
        Ok(archives)
    }
}

fn layout(cache: &Cache, reference: &Reference) -> Result<Layout> {
    let folder = cache.layout_folder(fingerprint(reference));
    let layout = Layout::create(&folder)?;
    hand_over_all(&folder)?;
    Ok(layout)
}

fn hand_over_all(folder: &Path) -> Result<()> {
    // Another bake's draft can vanish under the walk.
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    Ok(entries
        .filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."))
        .try_for_each(|it| hand_over(it.path()))?)
}

/// The files that put `archives` on a node. A line of the list is a file, a name in it, and that name's aliases.
pub(crate) fn entries(cache: &Cache, archives: &[Archive]) -> Vec<Entry> {
    let (mut entries, mut list) = (Vec::new(), String::new());
    for archive in archives {
        let file = format!("{}.tar", &archive.blob.digest.hex()[..16]);
        entries.push(Entry::copy(format!("{FOLDER}/{file}"), cache.path(&archive.blob)));
        list.extend(
            archive.images.iter().map(|image| format!("{file} {}\n", image.names.join(" "))),
        );
    }
    entries.extend((!list.is_empty()).then(|| Entry::file(format!("{FOLDER}/list"), list)));
    entries
}
