//! The files in which a node holds its preloaded images.
//!
//! Each layer is on the disk once. A large image's layers are unpacked, so that its first container
//! starts at once. A small image's stay packed, so that any snapshotter can use them and the node
//! can import the image again.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::error::find;
use kbake_common::oci::{Descriptor, Index};
use kbake_common::size::MIB;
use rustix::fs::FileType;

use super::content::{ContainerImage, Content};
use super::records;
use super::snapshots::Snapshots;
use crate::cache::Blob;
use crate::context::{Cached, Context};
use crate::data;
use crate::ext4::{self, Data, File, Graft};
use crate::image_archive::Archive;
use crate::lock::Lock;
use crate::recipe::{Engine, Recipe};
use crate::sandbox::{Entry, Kind, Root};

/// Where the images are stored. The node's scripts `seed-containerd` and `import-images` read them.
const FOLDER: &str = "/var/lib/kbake/images";
pub(crate) const UNPACKED_LAYERS: &str = "/var/lib/kbake/images/snapshots";
/// An image whose blobs take more than this is large.
const LARGE: u64 = 256 * MIB;

/// What the node is to hold.
#[derive(Default)]
struct Files {
    small: Vec<Entry>,
    /// Blobs of the cache, by their paths on the node.
    blobs: Vec<(String, Blob)>,
    unpacked: Vec<Graft>,
}

/// The first step of [`store`], which can run before there is a tree.
pub(crate) async fn read(context: &Context, lock: &Lock) -> Result<Content> {
    match lock.resolved.runtime.engine {
        Engine::Docker => Ok(Content::default()),
        Engine::Containerd => Content::of(context, &lock.images, lock.asked.architecture).await,
    }
}

/// Puts the images' small files into `root`, and returns the rest, which bypass that tree's memory.
/// It must follow the scripts, which may change containerd's settings.
pub(crate) async fn store(
    context: &Context,
    lock: &Lock,
    recipe: &Recipe,
    content: Content,
    root: &Root,
) -> Result<Vec<Graft>> {
    if lock.images.is_empty() {
        return Ok(Vec::new());
    }
    let can_graft = ext4::can_fill(&recipe.ext4_features);
    let Files { mut small, blobs, unpacked: mut grafts } = match lock.resolved.runtime.engine {
        Engine::Docker => for_docker(&lock.images),
        Engine::Containerd => {
            let may_unpack = can_graft && uses_only_overlayfs(root).await?;
            for_containerd(context, lock, content, may_unpack).await?
        }
    };
    for (path, blob) in blobs {
        let source = context.cache().path(&blob);
        if can_graft {
            let data = ext4::Content::Data(Data::new(source, 0, blob.size));
            let file = File::new(FileType::RegularFile, 0o444, lock.time().as_second(), data);
            grafts.push(Graft::new(Path::new(&path), file));
        } else {
            small.push(Entry { mode: Some(0o444), ..Entry::copy(path, source) });
        }
    }
    root.place(small).await?;
    Ok(grafts)
}

async fn uses_only_overlayfs(root: &Root) -> Result<bool> {
    let script = data::text("files/containerd/usr/local/lib/kbake/other-snapshotters");
    Ok(root.output(&["sh", "-c", script]).await?.is_empty())
}

/// Each archive, which is loaded at boot, and a list of their images.
fn for_docker(archives: &[Archive]) -> Files {
    let (mut blobs, mut list) = (Vec::new(), String::new());
    for archive in archives {
        let name = format!("{}.tar", &archive.blob.digest.hex()[..16]);
        blobs.push((format!("{FOLDER}/{name}"), archive.blob));
        list.extend(archive.images.iter().map(|image| line_of_list(&name, &image.names)));
    }
    Files { small: vec![file("list", list)], blobs, unpacked: Vec::new() }
}

/// An OCI layout, to whose blobs containerd links, the unpacked layers, and the records of both.
async fn for_containerd(
    context: &Context,
    lock: &Lock,
    mut content: Content,
    may_unpack: bool,
) -> Result<Files> {
    let (time, mut snapshots) = (lock.time(), Snapshots::default());
    let (mut packed, mut unpacked_layers) = (Vec::new(), BTreeSet::new());
    for image in &content.images {
        if may_unpack
            && image.size > LARGE
            && let Some(layers) =
                unpack(context, image, &content, &mut snapshots, time.as_second()).await?
        {
            unpacked_layers.extend(layers);
        } else {
            packed.push(image);
        }
    }
    let mut files = Files { small: listings(&packed)?, ..Files::default() };
    let still_needed = content.blobs_of(&packed);
    content.blobs.retain(|it, _| still_needed.contains(it) || !unpacked_layers.contains(it));

    let path = |blob: Blob| (format!("{FOLDER}/blobs/sha256/{}", blob.digest.hex()), blob);
    files.blobs.extend(content.blobs().into_iter().map(path));
    files.small.push(Entry::new(format!("{FOLDER}/blobs/sha256"), Kind::Folder));
    files.small.push(file("meta.db", records::database(&content, &snapshots, time)?));
    if !snapshots.all.is_empty() {
        files.small.push(file("snapshots.db", records::snapshotter_database(&snapshots, time)?));
        files.small.push(Entry::new(UNPACKED_LAYERS, Kind::Folder));
        files.unpacked = snapshots.into_grafts(Path::new(UNPACKED_LAYERS), time.as_second());
    }
    Ok(files)
}

/// Adds `image` to `snapshots` and returns the digests of its layers, or else warns that it stays packed.
async fn unpack(
    context: &Context,
    image: &ContainerImage,
    content: &Content,
    snapshots: &mut Snapshots,
    time: i64,
) -> Result<Option<Vec<Digest>>> {
    let name = &image.names[0];
    let _task = context.progress.task(&format!("Unpacking {name}"), None);
    match snapshots.add(context, image, content, time).await {
        Ok(layers) => Ok(Some(layers)),
        // A fault of this machine must not change the disk.
        Err(error) if is_fault_of_host(&error) => Err(error),
        Err(error) => {
            context.progress.warn(&format!("each node must unpack {name} itself: {error:#}"));
            Ok(None)
        }
    }
}

/// Whether reading or writing a file has failed, as opposed to decoding it.
fn is_fault_of_host(error: &anyhow::Error) -> bool {
    use ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
    find::<io::Error>(error)
        .is_some_and(|it| !matches!(it.kind(), InvalidData | InvalidInput | Other | UnexpectedEof))
}

/// The lists of the `packed` images, from which the node imports them again and unpacks the large ones.
fn listings(packed: &[&ContainerImage]) -> Result<Vec<Entry>> {
    let named = |image: &&ContainerImage| Ok(image.target.clone().named(&image.names[0].parse()?));
    let listed: Vec<Descriptor> = packed.iter().map(named).collect::<Result<_>>()?;
    let list = String::from_iter(packed.iter().map(|image| line_of_list(".", &image.names)));
    let large = packed.iter().filter(|image| image.size > LARGE);
    let large = String::from_iter(large.map(|image| format!("{}\n", image.target.digest)));

    let mut entries = vec![
        file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#),
        file("index.json", serde_json::to_vec(&Index::new(listed))?),
    ];
    // The node's units run only if their list is there.
    let lists = [("list", list), ("large", large)].into_iter();
    entries.extend(lists.filter(|(_, text)| !text.is_empty()).map(|(name, text)| file(name, text)));
    Ok(entries)
}

/// A line of the file `list`: the image's archive, its name in that archive, and its other names.
fn line_of_list(archive: &str, names: &[String]) -> String {
    format!("{archive} {}\n", names.join(" "))
}

fn file(name: &str, bytes: impl Into<Vec<u8>>) -> Entry {
    Entry::file(format!("{FOLDER}/{name}"), bytes)
}
