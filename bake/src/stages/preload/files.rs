//! The files in which a node holds its preloaded images.

use anyhow::Result;
use kbake_common::oci::{Descriptor, Index};
use kbake_common::size::MIB;

use super::content::{ContainerImage, Content};
use super::records;
use crate::cache::Cache;
use crate::context::{Cached, Context};
use crate::image_archive::Archive;
use crate::lock::Lock;
use crate::recipe::Engine;
use crate::sandbox::Entry;

/// Where the images are stored. The node's scripts `seed-containerd` and `import-images` read them.
const FOLDER: &str = "/var/lib/kbake/images";
/// Larger images are unpacked at boot. Unpacking on first use could outlast kubelet's time limit.
const LARGE: u64 = 256 * MIB;

pub(crate) async fn files(context: &Context, lock: &Lock) -> Result<Vec<Entry>> {
    if lock.images.is_empty() {
        return Ok(Vec::new());
    }
    match lock.resolved.runtime.engine {
        Engine::Docker => Ok(archives(context.cache(), &lock.images)),
        Engine::Containerd => {
            let content = Content::of(context, &lock.images, lock.asked.architecture).await?;
            let database = file("meta.db", records::database(&content, lock.time())?);
            Ok([layout(context.cache(), &content)?, large(&content), vec![database]].concat())
        }
    }
}

/// The files for Docker: each archive, which is loaded at boot, and a list of their images.
fn archives(cache: &Cache, archives: &[Archive]) -> Vec<Entry> {
    let (mut entries, mut list) = (Vec::new(), String::new());
    for archive in archives {
        let name = format!("{}.tar", &archive.blob.digest.hex()[..16]);
        entries.push(Entry::copy(format!("{FOLDER}/{name}"), cache.path(&archive.blob)));
        list.extend(archive.images.iter().map(|image| line_of_list(&name, &image.names)));
    }
    entries.push(file("list", list));
    entries
}

/// The files for containerd: an OCI layout. containerd links to its blobs, and can import it again.
fn layout(cache: &Cache, content: &Content) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for blob in content.blobs() {
        let path = format!("{FOLDER}/blobs/sha256/{}", blob.digest.hex());
        entries.push(Entry { mode: Some(0o444), ..Entry::copy(path, cache.path(&blob)) });
    }
    let named = |image: &ContainerImage| Ok(image.target.clone().named(&image.names[0].parse()?));
    let listed: Vec<Descriptor> = content.images.iter().map(named).collect::<Result<_>>()?;
    let list = content.images.iter().map(|image| line_of_list(".", &image.names));
    entries.extend([
        file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#),
        file("index.json", serde_json::to_vec(&Index::new(listed))?),
        file("list", String::from_iter(list)),
    ]);
    Ok(entries)
}

/// The file that lists the images larger than [`LARGE`], if there are any.
fn large(content: &Content) -> Vec<Entry> {
    let large = content.images.iter().filter(|image| image.size > LARGE);
    let digests = String::from_iter(large.map(|image| format!("{}\n", image.target.digest)));
    Vec::from_iter((!digests.is_empty()).then(|| file("large", digests)))
}

/// A line of the file `list`: the image's archive, its name in that archive, and its other names.
fn line_of_list(archive: &str, names: &[String]) -> String {
    format!("{archive} {}\n", names.join(" "))
}

fn file(name: &str, bytes: impl Into<Vec<u8>>) -> Entry {
    Entry::file(format!("{FOLDER}/{name}"), bytes)
}
