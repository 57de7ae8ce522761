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
struct Sbom {
    architecture: Architecture,
    image: Digest,
    text: String,
}

/// The built images of one version, and their SBOMs.
pub(crate) struct Built {
    layout: Layout,
    /// The image or index for each of one registry's [`names`].
    pub(crate) images: Vec<Descriptor>,
    sboms: Vec<Sbom>,
}

/// Builds each of `plans` into `layout`.
pub(crate) async fn build(plans: &[Hyperkube], layout: Layout) -> Result<Built> {
    if let Some([one, other]) =
        plans.array_windows().find(|[one, other]| one.version() != other.version())
    {
        reject!("the release for {} is {}, and that for {} is {}", one.architecture(), one.version(), other.architecture(), other.version();
            "give one version for all architectures");
    }
    let (mut images, mut sboms) = (Vec::new(), Vec::new());
    for plan in plans {
        let (image, text) = plan.build(&layout).await?;
        sboms.push(Sbom { architecture: plan.architecture(), image: image.digest, text });
        images.push(image);
    }
    let plain_hyperkube = match &images[..] {
        [only] => (plans[0].architecture() == Architecture::Amd64).then(|| only.clone()),
        _ => {
            let entry = |(image, plan): (&Descriptor, &Hyperkube)| Descriptor {
                platform: Some(Platform::linux(plan.architecture().as_str())),
                ..image.clone()
            };
            let index = Index::new(images.iter().zip(plans).map(entry).collect());
            Some(layout.add_json(oci::INDEX, &index)?)
        }
    };
    images.extend(plain_hyperkube);
    Ok(Built { layout, images, sboms })
}

impl Built {
    /// Each of `names` with its image. They may be the names of several registries.
    pub(crate) fn named(&self, names: &[Reference]) -> Vec<(Reference, Descriptor)> {
        names.iter().cloned().zip(self.images.iter().cycle().cloned()).collect()
    }

    /// Writes the archive in which each image has its `names`.
    pub(crate) fn save(&self, names: &[Reference], path: &Path) -> Result<()> {
        self.layout.set_names(self.named(names))?;
        let mut file = AtomicFile::create(path)?;
        self.layout.write_tar(BufWriter::with_capacity(1 << 18, &mut file))?;
        file.commit()
    }

    /// Writes the SBOMs beside `archive`, and returns their paths. For `a.tar` each is `a-ARCH.spdx.json`.
    pub(crate) fn save_sboms_beside(&self, archive: &Path) -> Result<Vec<PathBuf>> {
        let save = |sbom: &Sbom| {
            let mut name = archive.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{}.spdx.json", sbom.architecture));
            let path = archive.with_file_name(name);
            atomic::write(&path, &sbom.text).map(|()| path)
        };
        self.sboms.iter().map(save).collect()
    }

    /// Pushes each image under its `names`, and then attaches its SBOM under each of them.
    pub(crate) async fn push(
        &self,
        registries: &Registries,
        names: &[Reference],
        progress: &dyn Progress,
    ) -> Result<()> {
        let named = self.named(names);
        let mut distinct = self.images.clone();
        distinct.dedup();
        for image in &distinct {
            let its_names = named.iter().filter(|(_, other)| other == image);
            let its_names = Vec::from_iter(its_names.map(|(name, _)| name.clone()));
            registries.push(&self.layout, image, &its_names).await?;
        }

        for (name, Descriptor { digest, .. }) in named {
            let Some(sbom) = self.sboms.iter().find(|sbom| sbom.image == digest) else { continue };
            let image = name.clone().with_digest(digest);
            let annotations = json!({ "org.opencontainers.image.description": "SBOM" });
            let attached = registries.attach(&image, SBOM_TYPE, sbom.text.as_bytes(), annotations);
            // Only warn, since some registries take nothing but images.
            if let Err(error) = attached.await {
                progress.warn(&format!("cannot attach the SBOM to {name}: {error:#}"));
            }
        }
        Ok(())
    }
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
