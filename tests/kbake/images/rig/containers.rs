//! Container images that run, as none can be pulled: one static program that waits for ever.

use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use kbake_common::digest::Digest;
use kbake_common::oci::{self, Layout, Manifest};
use serde_json::json;

use super::{program, tarball};

/// The layer, and the configuration that runs it.
static IMAGE: LazyLock<(Vec<u8>, Vec<u8>)> = LazyLock::new(|| {
    let (compressed, mut layer) =
        (tarball(&[("pause", &program("for (;;) pause();"))]), Vec::new());
    flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut layer).unwrap();
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "config": { "Entrypoint": ["/pause"] },
        "rootfs": { "type": "layers", "diff_ids": [Digest::of(&layer)] },
    });
    (layer, config.to_string().into())
});

/// What `docker save NAME... | gzip` writes.
pub(crate) fn docker_archive(names: &[&str]) -> Vec<u8> {
    let (layer, config) = &*IMAGE;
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
    let ((layer, config), layout) = (&*IMAGE, Layout::create(folder).unwrap());
    let add = |kind, bytes: &[u8]| layout.add(kind, bytes).unwrap();
    let manifest = Manifest::new(add(oci::CONFIG, config), vec![add(oci::LAYER, layer)]);
    let image = layout.add_json(oci::MANIFEST, &manifest).unwrap();
    layout.set_name(&name.parse().unwrap(), &image).unwrap();
}
