//! Brings the container images to the nodes, or says which are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use anyhow::{Context as _, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_common::task::blocking;

use super::archives::{self, Added};
use super::needs::{NeededBy, NeededImage};
use super::nodes::Node;
use super::request::Cluster;
use super::sources::{self, AvailableImage};
use crate::context::Context;
use crate::image_archive::whole_name;
use crate::vm::Disk;

/// How many archives a node imports at once. One import uses only one of its two processors.
const IMPORTS_AT_ONCE: usize = 2;

/// The error for a cluster that needs container images which are neither preloaded nor in an
/// archive.
#[derive(Debug)]
pub struct MissingImages {
    /// Each image, and what needs it.
    pub images: BTreeMap<Reference, String>,
}

impl fmt::Display for MissingImages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the cluster needs container images that are neither preloaded nor in an archive:"
        )?;
        self.images.iter().try_for_each(|(image, user)| write!(f, "\n{image}, for {user}"))
    }
}

impl std::error::Error for MissingImages {}

/// The disk that holds the archives of container images, and the list of images to import from it.
pub(super) struct ImageDisk {
    pub(super) disk: Disk,
    imports: Vec<Import>,
}

/// How a node gets one container image.
struct Import {
    /// The byte range of its archive on the disk, or `None` if the image is preloaded.
    bytes: Option<Range<u64>>,
    imported_as: String,
    needed_as: String,
    is_for_workers: bool,
}

impl ImageDisk {
    pub(super) async fn gather(
        context: &Context,
        cluster: &Cluster,
        image: &Image,
        needs: &[NeededImage],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let sources = sources::list(context, cluster, image).await?;
        let chosen = choose_all(needs, &sources, cluster)?;

        let (to_write, architecture) = (chosen.clone(), image.architecture);
        let (disk, added) = blocking(move || archives::write(&to_write, architecture)).await?;

        let mut imports = Vec::new();
        for ((need, source), added) in needs.iter().zip(chosen).zip(added) {
            let (name, imported_as) = (&need.name, source.imported_as);
            let bytes = match added {
                Added::Archive(bytes) => Some(bytes),
                Added::Preloaded => None,
                // An addon may name an image that no pod here runs, such as that of a DaemonSet for
                // Windows.
                Added::OtherPlatform if matches!(need.user, NeededBy::Addon(_)) => {
                    progress.warn(&format!("{name} has no image for linux/{architecture}"));
                    continue;
                }
                Added::OtherPlatform => {
                    reject!("{} has no image for linux/{architecture}", source.name; "fetch the image for that platform");
                }
            };
            let (needed_as, is_for_workers) = (whole_name(name), need.is_for_workers());
            if needed_as != imported_as {
                progress.info(&format!("Taking {name} from {}", source.name));
            }
            imports.push(Import { bytes, imported_as, needed_as, is_for_workers });
        }
        Ok(Self { disk, imports })
    }

    /// Imports the images that `node` needs into its runtime, and tags each with the name that pods
    /// use.
    pub(super) async fn import_into(&self, node: &Node) -> Result<()> {
        let (mut archives, mut new_names) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for Import { bytes, imported_as, needed_as, is_for_workers } in &self.imports {
            if !is_for_workers && !node.is_control_plane() {
                continue;
            }
            if let Some(bytes) = bytes {
                archives.insert([bytes.start, bytes.end - bytes.start], imported_as);
            }
            if needed_as != imported_as {
                new_names.entry(imported_as.as_str()).or_default().insert(needed_as.as_str());
            }
        }

        let imports =
            Vec::from_iter(archives.into_iter().map(|(place, name)| import(node, place, name)));
        stream::iter(imports).buffer_unordered(IMPORTS_AT_ONCE).try_collect::<()>().await?;
        for (image, names) in new_names {
            let command = Vec::from_iter(["name_image", image].into_iter().chain(names));
            node.run(&command).await.with_context(|| format!("{} lacks {image}", node.name))?;
        }
        Ok(())
    }
}

async fn import(node: &Node, start_and_size: [u64; 2], name: &str) -> Result<()> {
    let [start, size] = start_and_size.map(|it| it.to_string());
    let imported = node.run(&["import_archive", &start, &size]).await;
    imported.map(drop).with_context(|| format!("{} cannot import {name}", node.name))
}

/// Chooses an image from `sources` for each of `needs`, or fails with the list of those that are
/// missing.
fn choose_all(
    needs: &[NeededImage],
    sources: &[AvailableImage],
    cluster: &Cluster,
) -> Result<Vec<AvailableImage>> {
    let (mut chosen, mut missing) = (Vec::new(), BTreeMap::new());
    for need in needs {
        match sources::choose(need, sources, cluster) {
            Some(source) => chosen.push(source.clone()),
            None => {
                let user = match &need.user {
                    NeededBy::Kubeadm => "kubeadm",
                    NeededBy::Runtime => "containerd",
                    NeededBy::Addon(name) => name,
                };
                missing.entry(need.name.clone()).or_insert_with(|| user.to_owned());
            }
        }
    }
    if missing.is_empty() { Ok(chosen) } else { Err(MissingImages { images: missing }).invalid() }
}
