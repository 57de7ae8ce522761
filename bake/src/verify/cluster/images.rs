//! Brings the container images to the nodes: as archives, end to end on one disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::io::{self, BufWriter, Seek};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::{Architecture, Image};
use kbake_common::oci::{Descriptor, Document, Layout};
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::size::MIB;

use super::needs::{Need, User};
use super::nodes::Node;
use super::request::Cluster;
use super::sources::{self, Place, Source};
use crate::preload::whole_name;
use crate::vm::Disk;
use crate::workshop::Workshop;

/// The error of a cluster whose container images are not all at hand.
#[derive(Debug)]
#[non_exhaustive]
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

/// The disk of archives, and what a node does with it.
pub(super) struct ImageDisk {
    pub(super) disk: Disk,
    imports: Vec<Import>,
}

/// How a node comes by one image.
struct Import {
    /// Its archive on the disk, unless it is preloaded.
    bytes: Option<Range<u64>>,
    imported_as: String,
    needed_as: String,
    is_for_workers: bool,
}

impl ImageDisk {
    pub(super) async fn gather(
        shop: &Workshop,
        cluster: &Cluster,
        image: &Image,
        needs: &[Need],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let sources = sources::list(shop, cluster, image).await?;
        let chosen = choose_all(needs, &sources, cluster)?;

        let (mut writer, mut imports) = (Writer::new(image.architecture)?, Vec::new());
        for (need, source) in needs.iter().zip(chosen) {
            let (name, imported_as) = (&need.name, source.imported_as.clone());
            let bytes =
                match writer.add(source).with_context(|| format!("cannot use {imported_as}"))? {
                    Added::Archive(bytes) => Some(bytes),
                    Added::Preloaded => None,
                    // Such as the image of a DaemonSet for Windows nodes, which gets no pod.
                    Added::OtherPlatform => {
                        progress
                            .warn(&format!("{name} has no image for linux/{}", image.architecture));
                        continue;
                    }
                };
            let (needed_as, is_for_workers) = (whole_name(name), need.is_for_workers());
            if needed_as != imported_as {
                progress.info(&format!("Taking {name} from {}", source.name));
            }
            imports.push(Import { bytes, imported_as, needed_as, is_for_workers });
        }
        Ok(Self { disk: writer.finish()?, imports })
    }

    /// Has the runtime of `node` import its share, and gives each image the name that is needed.
    pub(super) async fn import_into(&self, node: &Node) -> Result<()> {
        let share = self.imports.iter().filter(|it| it.is_for_workers || node.is_control_plane());
        let (mut imported, mut new_names) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for Import { bytes, imported_as, needed_as, .. } in share {
            if let Some(bytes) = bytes.as_ref().filter(|bytes| imported.insert(bytes.start)) {
                let [start, size] = [bytes.start, bytes.end - bytes.start].map(|it| it.to_string());
                let import = node.run(&["import_archive", &start, &size]).await;
                import.with_context(|| format!("{} cannot import {imported_as}", node.name))?;
            }
            if needed_as != imported_as {
                new_names.entry(imported_as.as_str()).or_default().insert(needed_as.as_str());
            }
        }
        for (image, names) in new_names {
            let command = Vec::from_iter(["name_image", image].into_iter().chain(names));
            node.run(&command).await.with_context(|| format!("{} lacks {image}", node.name))?;
        }
        Ok(())
    }
}

/// A source for each of `needs`.
fn choose_all<'a>(
    needs: &[Need],
    sources: &'a [Source],
    cluster: &Cluster,
) -> Result<Vec<&'a Source>> {
    let (mut chosen, mut missing) = (Vec::new(), BTreeMap::new());
    for need in needs {
        match sources::choose(need, sources, cluster) {
            Some(source) => chosen.push(source),
            None => {
                let user = match &need.user {
                    User::Kubeadm => "kubeadm",
                    User::Runtime => "containerd",
                    User::Addon(name) => name,
                };
                missing.entry(need.name.clone()).or_insert_with(|| user.to_owned());
            }
        }
    }
    if missing.is_empty() { Ok(chosen) } else { Err(MissingImages { images: missing }).invalid() }
}

/// Writes each archive to the disk once.
struct Writer {
    disk: Disk,
    architecture: Architecture,
    written: HashMap<PathBuf, Range<u64>>,
}

enum Added {
    Archive(Range<u64>),
    Preloaded,
    OtherPlatform,
}

impl Writer {
    fn new(architecture: Architecture) -> Result<Self> {
        Ok(Self { disk: Disk::blank(0)?, architecture, written: HashMap::new() })
    }

    fn add(&mut self, source: &Source) -> Result<Added> {
        match &source.place {
            Place::Preloaded => Ok(Added::Preloaded),
            Place::Tar(path) => self.append(path.clone(), |mut disk| {
                Ok(io::copy(fs_err::File::open(path)?.file_mut(), &mut disk).map(drop)?)
            }),
            Place::Layout(layout, entry) => {
                let Some(manifest) = manifest_for(self.architecture, layout, entry)? else {
                    return Ok(Added::OtherPlatform);
                };
                let named = manifest.named(&source.imported_as.parse()?);
                self.append(layout.path().join(&source.imported_as), |disk| {
                    layout.write_tar_of(vec![named], BufWriter::with_capacity(1 << 18, disk))
                })
            }
        }
    }

    fn append(
        &mut self,
        key: PathBuf,
        write: impl FnOnce(&std::fs::File) -> Result<()>,
    ) -> Result<Added> {
        if !self.written.contains_key(&key) {
            let mut file = self.disk.file();
            let start = file.stream_position()?;
            write(file)?;
            self.written.insert(key.clone(), start..file.stream_position()?);
        }
        Ok(Added::Archive(self.written[&key].clone()))
    }

    /// A disk has whole sectors, and at least one.
    fn finish(self) -> Result<Disk> {
        let size = self.disk.file().stream_position()?;
        self.disk.file().set_len((size + 1).next_multiple_of(MIB))?;
        Ok(self.disk)
    }
}

/// The one manifest of `image` that a node runs. An emulated node is too slow to import the others.
fn manifest_for(
    architecture: Architecture,
    layout: &Layout,
    image: &Descriptor,
) -> Result<Option<Descriptor>> {
    let Document::Index(index) = Document::parse(&layout.read(image.digest)?)? else {
        return Ok(Some(Descriptor::new(&image.media_type, image.digest, image.size)));
    };
    let runs_here = |child: &&Descriptor| {
        let platform = child.platform.as_ref();
        platform.is_none_or(|it| it.os == "linux" && it.architecture == architecture.as_str())
    };
    let child = index.manifests.iter().find(runs_here);
    child.map_or(Ok(None), |child| manifest_for(architecture, layout, child))
}
