//! What the hyperkube image is called, and its archive.

use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::image::Architecture;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::{Reference, names_a_registry};
use kbake_common::reject;
use kbake_common::setting::Setting;

/// The names in an archive that is not also pushed.
const DEFAULT_REGISTRY: &str = "registry.k8s.io";
const PUSH: Setting = Setting::new("push");

/// Writes the archive in which `image` has each of `names`.
pub(crate) fn save(
    layout: &Layout,
    image: &Descriptor,
    names: &[Reference],
    path: &Path,
) -> Result<()> {
    names.iter().try_for_each(|name| layout.set_name(name, image))?;
    let mut file = AtomicFile::create(path)?;
    layout.write_tar(BufWriter::with_capacity(1 << 18, &mut file))?;
    file.commit()
}

/// What the image is called at `registry`, or in an archive if there is none.
pub(crate) fn names(
    registry: Option<&str>,
    version: &str,
    architecture: Architecture,
) -> Result<Vec<Reference>> {
    let registry = registry.unwrap_or(DEFAULT_REGISTRY).trim_end_matches('/');
    if !registry.split('/').next().is_some_and(names_a_registry) || registry.contains("://") {
        reject!("{PUSH} does not start with a registry's host"; "write it as registry.example/k8s, or docker.io/ACCOUNT");
    }
    // A tag cannot hold a plus, and this is how Kubernetes writes one.
    let tag = version.replace('+', "_");
    let mut repositories = vec![format!("hyperkube-{architecture}")];
    repositories.extend((architecture == Architecture::Amd64).then(|| "hyperkube".to_owned()));
    let names =
        repositories.iter().map(|name| format!("{registry}/{name}:{tag}").parse::<Reference>());
    names.collect::<Result<_, _>>().with_context(|| format!("{PUSH} is wrong")).invalid()
}
