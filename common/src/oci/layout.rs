//! An OCI image layout: a folder of blobs under their digests, and an index of named images.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Descriptor, Index};
use crate::digest::{Digest, Hashing};
use crate::error::Advise;
use crate::reference::Reference;
use crate::{atomic, reject, small_file};

pub(super) const MARKER_FILE: &str = "oci-layout";
pub(super) const MARKER: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;
pub(super) const INDEX_FILE: &str = "index.json";
pub(super) const BLOBS: &str = "blobs/sha256";

/// A layout's folder. A blob appears in it whole, and a name only after the blobs behind it.
#[derive(Debug, Clone)]
pub struct Layout {
    folder: PathBuf,
}

impl Layout {
    /// Opens the layout in `folder`, and starts one if the folder is missing or empty.
    pub fn create(folder: &Path) -> Result<Self> {
        fs_err::create_dir_all(folder)?;
        let _lock = lock(folder)?;
        if !folder.join(MARKER_FILE).exists() {
            // kbake's unfinished files are hidden, and the root of a fresh disk has `lost+found`.
            let in_use = fs_err::read_dir(folder)?.flatten().any(|entry| {
                let name = entry.file_name();
                !name.as_encoded_bytes().starts_with(b".") && name != "lost+found"
            });
            if in_use {
                reject!("{} is neither empty nor an OCI layout", folder.display();
                    "name a new or empty folder");
            }
            atomic::write(&folder.join(MARKER_FILE), MARKER)?;
        }
        let layout = Self::open(folder)?;
        atomic::remove_abandoned(folder);
        fs_err::create_dir_all(folder.join(BLOBS))?;
        if !folder.join(INDEX_FILE).exists() {
            layout.write_index(Vec::new())?;
        }
        Ok(layout)
    }

    /// Opens an existing layout.
    pub fn open(folder: &Path) -> Result<Self> {
        let marker = folder.join(MARKER_FILE);
        if !marker.is_file() {
            reject!("{} is not an OCI layout", folder.display();
                "name the folder that holds `{MARKER_FILE}`; unpack a tar first");
        }
        let marker: serde_json::Value = read_json(&marker)?;
        let version = &marker["imageLayoutVersion"];
        if version != "1.0.0" {
            reject!("{} is an OCI layout of version {version}", folder.display();
                "kbake reads version 1.0.0; a newer kbake may read this one");
        }
        Ok(Self { folder: folder.to_owned() })
    }

    /// The layout's folder.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Where the blob with `digest` is, or will be.
    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.folder.join(BLOBS).join(digest.hex())
    }

    /// Reads a blob that is small enough for memory, and checks it.
    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let path = self.blob_path(digest);
        let bytes = small_file::read(&path)?;
        ensure!(Digest::of(&bytes) == digest, "{} is damaged", path.display());
        Ok(bytes)
    }

    /// Stores all that `content` yields as a blob.
    pub fn add(&self, media_type: &str, mut content: impl io::Read) -> Result<Descriptor> {
        let mut store = || {
            let mut draft = Hashing::new(atomic::draft_in(&self.folder)?);
            let size = io::copy(&mut content, &mut draft)?;
            let (digest, draft) = (draft.digest(), draft.into_inner());
            draft.as_file().sync_all()?;
            draft.persist(self.blob_path(digest))?;
            io::Result::Ok(Descriptor::new(media_type, digest, size))
        };
        store().with_context(|| format!("cannot add a blob to {}", self.folder.display()))
    }

    /// Stores a manifest, an index or a configuration as a blob.
    pub fn add_json(&self, media_type: &str, value: &impl Serialize) -> Result<Descriptor> {
        self.add(media_type, serde_json::to_vec(value)?.as_slice())
    }

    /// The entries of the index. See [`Descriptor::name`].
    pub fn images(&self) -> Result<Vec<Descriptor>> {
        let index: Index = read_json(&self.folder.join(INDEX_FILE))?;
        Ok(index.manifests)
    }

    /// The entry that is called `name`.
    pub fn find(&self, name: &Reference) -> Result<Option<Descriptor>> {
        let name = name.clone().with_default_tag();
        Ok(self.images()?.into_iter().find(|image| image.name().as_ref() == Some(&name)))
    }

    /// Lists `image` in the index as `name`, in place of any image that had the name.
    pub fn set_name(&self, name: &Reference, image: &Descriptor) -> Result<()> {
        self.set_names([(name.clone(), image.clone())])
    }

    /// Does [`Self::set_name`] for many images, with one reading and one writing of the index.
    pub fn set_names(
        &self,
        named: impl IntoIterator<Item = (Reference, Descriptor)>,
    ) -> Result<()> {
        // containerd looks an image up by its exact name, in which `latest` is never left out.
        let named: HashMap<_, _> =
            named.into_iter().map(|(name, image)| (name.with_default_tag(), image)).collect();
        if named.is_empty() {
            return Ok(());
        }
        let _lock = lock(&self.folder)?;
        let mut images = self.images()?;
        images.retain(|image| image.name().is_none_or(|name| !named.contains_key(&name)));
        images.extend(named.into_iter().map(|(name, image)| image.named(&name)));
        // Sorted, so that the index does not depend on the order in which parallel pulls end.
        images.sort_by_cached_key(Descriptor::name);
        self.write_index(images)
    }

    fn write_index(&self, images: Vec<Descriptor>) -> Result<()> {
        atomic::write(&self.folder.join(INDEX_FILE), serde_json::to_vec(&Index::new(images))?)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&small_file::read(path)?)
        .with_context(|| format!("{} is cut short or damaged", path.display()))
        .hint("copy the folder again from where it was made, or fetch its images into a new one")
}

/// Locks `folder`, so that two threads or processes that change the index lose neither change.
fn lock(folder: &Path) -> Result<std::fs::File> {
    let file = fs_err::File::open(folder)?.into_file();
    // NFS locks no folders, which is no reason to refuse it: each write is still atomic.
    let _ = file.lock();
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::MANIFEST;

    #[test]
    fn a_name_moves_and_the_rest_stays() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::create(folder.path()).unwrap();
        let [old, new] = [b"old", b"new"].map(|text| layout.add(MANIFEST, &text[..]).unwrap());
        let [a, b] = ["r.test/a:1", "r.test/b:1"].map(|name| name.parse().unwrap());
        for (name, image) in [(&b, &old), (&a, &old), (&b, &new)] {
            layout.set_name(name, image).unwrap();
        }
        let images = Layout::create(folder.path()).unwrap().images().unwrap();
        let listed: Vec<_> = images.iter().map(|image| (image.name(), image.digest)).collect();
        assert_eq!(listed, [(Some(a), old.digest), (Some(b), new.digest)]);
    }

    #[test]
    fn damage_and_foreign_folders_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::create(&folder.path().join("layout")).unwrap();
        let blob = layout.add(MANIFEST, &b"good"[..]).unwrap();
        assert_eq!(layout.read(blob.digest).unwrap(), b"good");
        fs_err::write(layout.blob_path(blob.digest), "evil").unwrap();
        assert!(layout.read(blob.digest).is_err());

        assert!(Layout::create(folder.path()).is_err());
        fs_err::write(layout.path().join(MARKER_FILE), MARKER.replace("1.0", "2.0")).unwrap();
        assert!(Layout::open(layout.path()).is_err());
    }
}
