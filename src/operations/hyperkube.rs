//! The hyperkube images of one version: what they are called, their index, archive and SBOMs.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kbake_bake::Hyperkube;
use kbake_common::architecture::Architecture;
use kbake_common::atomic::{self, AtomicFile};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::oci::{self, Descriptor, Index, Layout, Platform};
use kbake_common::progress::Progress;
use kbake_common::reference::{Reference, names_a_registry};
use kbake_common::setting::Setting;
use kbake_common::{fail, reject};
use kbake_release::Registries;
use serde_json::{Value, json};

/// The registry in the names of an archive's images, if they are not also pushed.
const DEFAULT_REGISTRY: &str = "registry.k8s.io";
const SBOM_TYPE: &str = "application/spdx+json";
const FORCE: Setting = Setting::new("force");
const PUSH: Setting = Setting::new("push");

/// The SBOM of one architecture's image.
pub(crate) struct Sbom {
    architecture: Architecture,
    image: Digest,
    text: String,
}

impl Sbom {
    /// Writes the SBOM beside `archive`, and returns its path. For `a.tar` that is `a-ARCH.spdx.json`.
    pub(crate) fn save_beside(&self, archive: &Path) -> Result<PathBuf> {
        let mut name = archive.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{}.spdx.json", self.architecture));
        let path = archive.with_file_name(name);
        atomic::write(&path, &self.text).map(|()| path)
    }
}

/// Builds each of `plans` into `layout`. Returns the image or index for each of their [`names`], and
/// the SBOM of each plan.
pub(crate) async fn build(
    plans: &[Hyperkube],
    layout: &Layout,
) -> Result<(Vec<Descriptor>, Vec<Sbom>)> {
    if let Some([one, other]) =
        plans.array_windows().find(|[one, other]| one.version() != other.version())
    {
        reject!("the release for {} is {}, and that for {} is {}", one.architecture(), one.version(), other.architecture(), other.version();
            "give one version for all architectures");
    }
    let (mut images, mut sboms) = (Vec::new(), Vec::new());
    for plan in plans {
        let (image, text) = plan.build(layout).await?;
        sboms.push(Sbom { architecture: plan.architecture(), image: image.digest, text });
        images.push(image);
    }
    let plain_hyperkube =
        match &images[..] {
            [only] => (plans[0].architecture() == Architecture::Amd64).then(|| only.clone()),
            _ => {
                let entry = |(image, plan): (&Descriptor, &Hyperkube)| Descriptor {
                    platform: Some(Platform::linux(plan.architecture().as_str())),
                    ..image.clone()
                };
                Some(layout.add_json(
                    oci::INDEX,
                    &Index::new(images.iter().zip(plans).map(entry).collect()),
                )?)
            }
        };
    Ok((images.into_iter().chain(plain_hyperkube).collect(), sboms))
}

/// Writes the archive in which each of `images` has its name. `names` may be those of several registries.
pub(crate) fn save(
    layout: &Layout,
    images: &[Descriptor],
    names: &[Reference],
    path: &Path,
) -> Result<()> {
    names
        .iter()
        .zip(images.iter().cycle())
        .try_for_each(|(name, image)| layout.set_name(name, image))?;
    let mut file = AtomicFile::create(path)?;
    layout.write_tar(BufWriter::with_capacity(1 << 18, &mut file))?;
    file.commit()
}

/// Fails if one of `names` holds anything but an earlier build of the hyperkube image of `version`.
///
/// With `force`, it only checks that the registries can be reached.
pub(crate) async fn check_replaceable(
    registries: &Registries,
    names: &[Reference],
    version: &str,
    force: bool,
) -> Result<()> {
    let checks = names.iter().map(async |name| {
        if force {
            return registries.digest_of(name).await.map(drop);
        }
        let Some(configurations) = registries.configurations(name).await? else { return Ok(()) };
        if configurations.is_empty() || !configurations.iter().all(|bytes| is_built_by_kbake(bytes, version)) {
            fail!("{name} already holds an image that `kbake hyperkube` did not build"; "{FORCE} replaces it");
        }
        Ok(())
    });
    try_join_all(checks).await.map(drop)
}

/// Whether an image's `configuration` has the shape that kbake gives the hyperkube image of `version`.
///
/// An image that was built on top of that has more layers, and one from a Dockerfile has a history.
fn is_built_by_kbake(configuration: &[u8], version: &str) -> bool {
    let configuration: Value = serde_json::from_slice(configuration).unwrap_or_default();
    configuration["config"]["Labels"] == json!({ "org.opencontainers.image.version": version })
        && configuration["rootfs"]["diff_ids"].as_array().is_some_and(|layers| layers.len() == 2)
        && configuration.get("history").is_none()
}

/// Pushes each of `images` under its names.
pub(crate) async fn push(
    registries: &Registries,
    layout: &Layout,
    images: &[Descriptor],
    names: &[Reference],
) -> Result<()> {
    let mut distinct = images.to_vec();
    distinct.dedup();
    for image in &distinct {
        let its_names =
            names.iter().zip(images.iter().cycle()).filter(|(_, named)| *named == image);
        registries
            .push(layout, image, &Vec::from_iter(its_names.map(|(name, _)| name.clone())))
            .await?;
    }
    Ok(())
}

/// Attaches each of `sboms` to its image, under each of the `names` that `images` were pushed with.
///
/// A failure is only warned of, since some registries take nothing but images.
pub(crate) async fn attach_sboms(
    registries: &Registries,
    sboms: &[Sbom],
    images: &[Descriptor],
    names: &[Reference],
    progress: &dyn Progress,
) {
    for (name, image) in names.iter().zip(images.iter().cycle()) {
        let Some(sbom) = sboms.iter().find(|sbom| sbom.image == image.digest) else { continue };
        let image = name.clone().with_digest(image.digest);
        let annotations = json!({ "org.opencontainers.image.description": "SBOM" });
        let attached = registries.attach(&image, SBOM_TYPE, sbom.text.as_bytes(), annotations);
        if let Err(error) = attached.await {
            progress.warn(&format!("cannot attach the SBOM to {name}: {error:#}"));
        }
    }
}

/// The names of the images in `registry`, or in an archive if there is none.
///
/// Each architecture gets `hyperkube-ARCH`. Plain `hyperkube` is their index, or the amd64 image alone.
pub(crate) fn names(
    registry: Option<&str>,
    version: &str,
    architectures: &[Architecture],
) -> Result<Vec<Reference>> {
    let registry = registry.unwrap_or(DEFAULT_REGISTRY).trim_end_matches('/');
    if !registry.split('/').next().is_some_and(names_a_registry) || registry.contains("://") {
        reject!("{PUSH} does not start with a registry's host"; "write it as registry.example/k8s, or docker.io/ACCOUNT");
    }
    // A tag cannot hold a plus, and this is how Kubernetes writes one.
    let tag = version.replace('+', "_");
    let mut repositories = Vec::from_iter(architectures.iter().map(|it| format!("hyperkube-{it}")));
    repositories
        .extend(architectures.contains(&Architecture::Amd64).then(|| "hyperkube".to_owned()));
    let names =
        repositories.iter().map(|name| format!("{registry}/{name}:{tag}").parse::<Reference>());
    names.collect::<Result<_, _>>().with_context(|| format!("{PUSH} is wrong")).invalid()
}
