//! Container images that run, as none can be pulled: one static program that waits for ever.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kbake_common::digest::Digest;
use kbake_common::oci::{self, Layout, Manifest};
use serde_json::{Value, json};

use super::{compile, program, shell, tarball};

const WAIT: &str = "for (;;) pause();";

/// A layer, and the configuration that runs it.
type Image = (Vec<u8>, Vec<u8>);

static IMAGE: LazyLock<Image> = LazyLock::new(|| image("amd64", &program(WAIT)));

fn image(architecture: &str, program: &[u8]) -> Image {
    let (compressed, mut layer) = (tarball(&[("pause", program)]), Vec::new());
    flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut layer).unwrap();
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": { "Entrypoint": ["/pause"] },
        "rootfs": { "type": "layers", "diff_ids": [Digest::of(&layer)] },
    });
    (layer, config.to_string().into())
}

/// What `docker save NAME... | gzip` writes.
pub(crate) fn docker_archive(names: &[&str]) -> Vec<u8> {
    archive(&IMAGE, names)
}

/// The same on an arm64 machine.
pub(crate) fn arm64_archive(names: &[&str]) -> Vec<u8> {
    archive(&image("arm64", &compile("aarch64-linux-gnu-gcc", WAIT)), names)
}

fn archive((layer, config): &Image, names: &[&str]) -> Vec<u8> {
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": names, "Layers": ["0/layer.tar"] }])
            .to_string();
    tarball(&[
        ("manifest.json", manifest.as_bytes()),
        ("config.json", config),
        ("0/layer.tar", layer),
    ])
}

/// Makes `folder` an OCI layout that has the image under `name`.
pub(crate) fn oci_layout(folder: &Path, name: &str) {
    oci_layout_with(folder, name, &[]);
}

/// The same, with the tar files `more` as further layers. Those that end in `.gz` are compressed.
pub(crate) fn oci_layout_with(folder: &Path, name: &str, more: &[PathBuf]) {
    let ((layer, config), layout) = (&*IMAGE, Layout::create(folder).unwrap());
    let mut config: Value = serde_json::from_slice(config).unwrap();
    let mut layers = vec![layout.add(oci::LAYER, &layer[..]).unwrap()];
    for tar in more {
        let is_compressed = tar.extension().is_some_and(|ending| ending == "gz");
        let kind = if is_compressed { oci::LAYER_GZIP } else { oci::LAYER };
        layers.push(layout.add(kind, fs_err::File::open(tar).unwrap()).unwrap());
        let sum = shell(folder, &format!("gzip -dcf '{}' | sha256sum", tar.display()));
        let diff_ids = config["rootfs"]["diff_ids"].as_array_mut().unwrap();
        diff_ids.push(format!("sha256:{}", &sum[..64]).into());
    }
    let manifest = Manifest::new(layout.add_json(oci::CONFIG, &config).unwrap(), layers);
    let image = layout.add_json(oci::MANIFEST, &manifest).unwrap();
    layout.set_name(&name.parse().unwrap(), &image).unwrap();
}
