//! `kbake hyperkube`: builds the hyperkube image, and pushes or saves it.

use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use kbake_bake::Hyperkube;
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::image::Architecture;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::{Reference, names_a_registry};
use kbake_common::reject;
use serde_json::json;

use super::Outcome;
use super::upload::AccessOptions;
use crate::printer::Printer;

/// The names in an archive that is not also pushed.
const DEFAULT_REGISTRY: &str = "registry.k8s.io";

/// Build the hyperkube container image from any release, without Docker
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("destination").required(true).multiple(true),
    after_help = "\
Examples:
  kbake hyperkube --kubernetes v1.32.3 --push registry.example/k8s
  kbake hyperkube --kubernetes _output/bin --output hyperkube.tar"
)]
pub(crate) struct Args {
    /// A version, a marker, a URL, a server tarball or a folder of binaries
    #[arg(long, value_name = "RELEASE")]
    kubernetes: String,
    /// Push it as REGISTRY/hyperkube-ARCH:VERSION and, for amd64, REGISTRY/hyperkube:VERSION
    #[arg(long, value_name = "REGISTRY", group = "destination")]
    push: Option<String>,
    /// Write an archive that containerd, Docker and `kbake image --preload` load
    #[arg(short, long, value_name = "FILE", group = "destination")]
    output: Option<PathBuf>,
    /// Create the ECR repositories if they are missing
    #[arg(long, requires = "push")]
    create_repositories: bool,
    /// Fetch an archive from here; with no name, Debian's main one [env: KBAKE_MIRROR]
    #[arg(long, value_name = "[NAME=]URL")]
    mirror: Vec<String>,
    /// Check everything and show the names that the image would get
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    access: AccessOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let registry = args.push.as_deref();
    // What can be wrong with the call should not cost a download to find.
    names(registry, "v0", Architecture::Amd64)?;
    args.output.as_deref().map(AtomicFile::create).transpose().invalid()?;
    let registries = args.access.registries(printer, args.create_repositories)?;

    let plan = Hyperkube::plan(&args.kubernetes, &args.mirror, Arc::new(printer.clone())).await?;
    let names = names(registry, &plan.version(), plan.architecture())?;
    if args.dry_run {
        let lines: String = names.iter().map(|name| format!("Would build {name}\n")).collect();
        printer.result(&json!({ "names": names }), lines)?;
        return Ok(Outcome::Success);
    }

    let folder = tempfile::tempdir()?;
    let layout = Layout::create(folder.path())?;
    let image = plan.build(&layout).await?;
    if let Some(path) = &args.output {
        save(&layout, &image, &names, path)?;
    }
    if args.push.is_some() {
        registries.push(&layout, &image, &names).await?;
    }
    let lines: String = names.iter().map(|name| format!("{name}@{}\n", image.digest)).collect();
    printer.result(
        &json!({ "names": names, "digest": image.digest, "archive": args.output }),
        lines,
    )?;
    Ok(Outcome::Success)
}

/// Writes the archive in which `image` has each of `names`.
pub(super) fn save(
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
pub(super) fn names(
    registry: Option<&str>,
    version: &str,
    architecture: Architecture,
) -> Result<Vec<Reference>> {
    let registry = registry.unwrap_or(DEFAULT_REGISTRY).trim_end_matches('/');
    if !registry.split('/').next().is_some_and(names_a_registry) || registry.contains("://") {
        reject!("--push does not start with a registry's host"; "write it as registry.example/k8s, or docker.io/ACCOUNT");
    }
    // A tag cannot hold a plus, and this is how Kubernetes writes one.
    let tag = version.replace('+', "_");
    let mut repositories = vec![format!("hyperkube-{architecture}")];
    repositories.extend((architecture == Architecture::Amd64).then(|| "hyperkube".to_owned()));
    let names =
        repositories.iter().map(|name| format!("{registry}/{name}:{tag}").parse::<Reference>());
    names.collect::<Result<_, _>>().context("--push is wrong").invalid()
}
