//! Small, valid images, which crane puts into a registry.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use kbake_common::digest::Digest;
use kbake_common::oci::{self, Descriptor, Index, Layout, Manifest, Platform};
use serde_json::json;

use super::noise;
use super::registry::{Registry, crane};
use crate::support::{Run, folder};

/// A layer, as the seed and the size of its one file. Equal layers are one blob.
pub(crate) type Layer = (u64, usize);

impl Registry {
    /// Pushes an amd64 image as `name`, and returns its digest.
    pub(crate) fn seed(&self, name: &str, layers: &[Layer]) -> String {
        self.push(name, |layout| image(layout, "amd64", layers))
    }

    /// Pushes an index of an amd64 and an arm64 image, which share `base`.
    pub(crate) fn seed_index(&self, name: &str, base: Layer) -> String {
        self.push(name, |layout| {
            let images = [("amd64", 1001), ("arm64", 1002)].map(|(architecture, seed)| {
                let platform = Some(Platform::linux(architecture));
                Descriptor { platform, ..image(layout, architecture, &[base, (seed, 4096)]) }
            });
            layout.add_json(oci::INDEX, &Index::new(images.into())).unwrap()
        })
    }

    fn push(&self, name: &str, build: impl FnOnce(&Layout) -> Descriptor) -> String {
        let folder = folder();
        let layout = Layout::create(folder.path()).unwrap();
        let image = build(&layout);
        layout.set_name(&self.image(name).parse().unwrap(), &image).unwrap();
        crane().arg("push").arg(folder.path()).arg(self.image(name)).succeeds();
        image.digest.to_string()
    }
}

/// Adds an image to `layout`, with no name.
pub(crate) fn image(layout: &Layout, architecture: &str, layers: &[Layer]) -> Descriptor {
    let add = |&(seed, size): &Layer| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size as u64);
        header.set_mode(0o644);
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_data(&mut header, format!("file-{seed}"), &noise(seed, size)[..]).unwrap();
        let tar = tar.into_inner().unwrap();

        let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
        gzip.write_all(&tar).unwrap();
        (Digest::of(tar), layout.add(oci::LAYER_GZIP, &gzip.finish().unwrap()[..]).unwrap())
    };
    let (diff_ids, layers): (Vec<_>, Vec<_>) = layers.iter().map(add).unzip();
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "rootfs": { "type": "layers", "diff_ids": diff_ids },
    });
    let config = layout.add_json(oci::CONFIG, &config).unwrap();
    // With spaces and line ends, so that a copy which writes the JSON anew changes the digest.
    let manifest = serde_json::to_vec_pretty(&Manifest::new(config, layers)).unwrap();
    layout.add(oci::MANIFEST, &manifest[..]).unwrap()
}
