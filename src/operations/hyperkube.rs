//! The hyperkube images of one version: what they are called, their index, and their archive.

use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_bake::Hyperkube;
use kbake_common::architecture::Architecture;
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::oci::{self, Descriptor, Index, Layout, Platform};
use kbake_common::reference::{Reference, names_a_registry};
use kbake_common::reject;
use kbake_common::setting::Setting;
use kbake_release::Registries;

/// The names in an archive that is not also pushed.
const DEFAULT_REGISTRY: &str = "registry.k8s.io";
const PUSH: Setting = Setting::new("push");

/// Builds each of `plans` into `layout`, and returns what each of their [`names`] stands for.
pub(crate) async fn build(plans: &[Hyperkube], layout: &Layout) -> Result<Vec<Descriptor>> {
    if let Some([one, other]) =
        plans.array_windows().find(|[one, other]| one.version() != other.version())
    {
        reject!("the release for {} is {}, and that for {} is {}", one.architecture(), one.version(), other.architecture(), other.version();
            "give one version for all architectures");
    }
    let mut images = Vec::new();
    for plan in plans {
        images.push(plan.build(layout).await?);
    }
    let whole =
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
    Ok(images.into_iter().chain(whole).collect())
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
        let its = names.iter().zip(images.iter().cycle()).filter(|(_, it)| *it == image);
        registries.push(layout, image, &Vec::from_iter(its.map(|(name, _)| name.clone()))).await?;
    }
    Ok(())
}

/// What the images are called at `registry`, or in an archive if there is none.
///
/// Each has a name of its own. Plain `hyperkube` is the index of several, or else amd64's.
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
