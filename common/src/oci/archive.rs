//! A layout as one tar, which containerd, Docker and Podman load.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::layout::{BLOBS, INDEX_FILE, MARKER, MARKER_FILE};
use super::{Descriptor, Document, Index, Layout, Manifest};
use crate::digest::{Digest, Hashing};

/// An entry of `manifest.json`, which is all that Docker reads without containerd's image store.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DockerImage {
    /// The path of the image's configuration in the tar.
    pub config: String,
    /// The image's names. Docker writes `null` for an image that was saved by its id.
    pub repo_tags: Option<Vec<String>>,
    /// The paths of the layers in the tar, the lowest first.
    pub layers: Vec<String>,
}

impl Layout {
    /// Writes the images of the index as a tar. The same images give the same bytes.
    pub fn write_tar(&self, output: impl Write) -> Result<()> {
        self.write_tar_of(self.images()?, output)
    }

    /// Writes `images` as a tar. Their blobs must be in the layout, but its index need not list them.
    pub fn write_tar_of(&self, images: Vec<Descriptor>, output: impl Write) -> Result<()> {
        let mut blobs = BTreeSet::new();
        let mut for_docker = BTreeMap::new();
        for image in &images {
            let mut own = BTreeSet::new();
            let manifests = self.collect(image, &mut own)?;
            blobs.extend(own);
            let Some(manifest) = manifests.first() else { continue };
            let entry = for_docker.entry(image.digest).or_insert_with(|| DockerImage {
                config: blob_name(manifest.config.digest),
                repo_tags: None,
                layers: manifest.layers.iter().map(|layer| blob_name(layer.digest)).collect(),
            });
            entry.repo_tags.get_or_insert_default().extend(image.name().and_then(|name| {
                Some(format!("{}/{}:{}", name.registry(), name.repository(), name.tag()?))
            }));
        }

        let mut tar = tar::Builder::new(output);
        for (name, bytes) in [
            (MARKER_FILE, MARKER.into()),
            (INDEX_FILE, serde_json::to_vec(&Index::new(images))?),
            ("manifest.json", serde_json::to_vec(&Vec::from_iter(for_docker.into_values()))?),
        ] {
            append(&mut tar, name, bytes.len() as u64, bytes.as_slice())?;
        }
        for digest in blobs {
            let path = self.blob_path(digest);
            let file = fs_err::File::open(&path)?;
            let size = file.metadata()?.len();
            let mut content = Hashing::new(io::BufReader::with_capacity(1 << 18, file));
            append(&mut tar, &blob_name(digest), size, &mut content)?;
            ensure!(content.digest() == digest, "{} is damaged", path.display());
        }
        tar.into_inner().and_then(|mut output| output.flush()).context("cannot write the archive")
    }

    /// Adds what `image` needs to `blobs`, and returns the manifests among that.
    fn collect(&self, image: &Descriptor, blobs: &mut BTreeSet<Digest>) -> Result<Vec<Manifest>> {
        // Visit each once: nested indexes that repeat a child would take exponential time.
        if !blobs.insert(image.digest) {
            return Ok(Vec::new());
        }
        match Document::parse(&self.read(image.digest)?)? {
            Document::Manifest(manifest) => {
                blobs.extend(manifest.blobs().map(|blob| blob.digest));
                Ok(vec![manifest])
            }
            Document::Index(index) => {
                let mut manifests = Vec::new();
                // A pull for one architecture leaves the others out.
                for child in &index.manifests {
                    if self.blob_path(child.digest).exists() {
                        manifests.extend(self.collect(child, blobs)?);
                    }
                }
                Ok(manifests)
            }
        }
    }
}

fn blob_name(digest: Digest) -> String {
    format!("{BLOBS}/{}", digest.hex())
}

fn append(
    tar: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    content: impl Read,
) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    tar.append_data(&mut header, name, content).context("cannot write the archive")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::oci::{CONFIG, LAYER, MANIFEST};

    /// The archive of one image under `names`, from a layout that also holds `litter`.
    fn archive(names: [&str; 2], litter: &[u8]) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::create(folder.path()).unwrap();
        layout.add(LAYER, litter).unwrap();
        let config = layout.add(CONFIG, &b"{}"[..]).unwrap();
        let layer = layout.add(LAYER, &b"layer"[..]).unwrap();
        let image = layout.add_json(MANIFEST, &Manifest::new(config, vec![layer.clone()])).unwrap();
        for name in names {
            layout.set_name(&name.parse().unwrap(), &image).unwrap();
        }
        let mut bytes = Vec::new();
        layout.write_tar(&mut bytes).unwrap();

        fs_err::write(layout.blob_path(layer.digest), "LAYER").unwrap();
        assert!(layout.write_tar(io::sink()).is_err());
        bytes
    }

    #[test]
    fn the_same_images_give_the_same_bytes_and_a_layout_again() {
        let bytes = archive(["r.test/a:1", "r.test/b:1"], b"one");
        assert_eq!(bytes, archive(["r.test/b:1", "r.test/a:1"], b"two"));

        let folder = tempfile::tempdir().unwrap();
        tar::Archive::new(bytes.as_slice()).unpack(folder.path()).unwrap();
        assert_eq!(Layout::open(folder.path()).unwrap().images().unwrap().len(), 2);
        let docker = fs_err::read_to_string(folder.path().join("manifest.json")).unwrap();
        assert!(docker.contains(r#""RepoTags":["r.test/a:1","r.test/b:1"]"#), "{docker}");
    }
}
