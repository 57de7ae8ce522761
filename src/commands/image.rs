//! `kbake image`: bakes a node's disk.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use kbake_bake::{Baked, Plan, Request, Source, Summary};
use kbake_common::error::Advise;
use kbake_common::size::Size;

use super::Outcome;
use super::upload::AccessOptions;
use crate::printer::Printer;

/// Bake the disk image of a Kubernetes node
///
/// It needs root, or user namespaces with a subordinate id range, and no other program.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake image
  kbake image --distro bookworm --kubernetes 1.32 --package nfs-common --overlay site/
  kbake image --kubernetes _output/bin --source kubernetes-src.tar.gz --output out/dev")]
pub(crate) struct Args {
    /// One of `kbake distros`, or a recipe file
    #[arg(long, value_name = "NAME|FILE", default_value = "trixie")]
    distro: String,
    /// A version (v1.32.3), a marker (1.32, stable), a URL, a release tarball or a folder of
    /// binaries [default: the distro's, which is `stable` for a current one]
    #[arg(long, value_name = "RELEASE")]
    kubernetes: Option<String>,
    /// Kubernetes' source, where the release has none
    #[arg(long, value_name = "TARBALL")]
    source: Option<PathBuf>,
    /// Bake without Kubernetes' source
    #[arg(long, conflicts_with = "source")]
    no_source: bool,
    /// The folder to write to [default: out/DISTRO-VERSION-ARCH]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The disk's size; the root grows to fill a larger volume
    #[arg(long, default_value = "8GiB")]
    size: Size,
    /// Fetch an archive from here; with no name, the distro's main one [env: KBAKE_MIRROR]
    #[arg(long, value_name = "[NAME=]URL")]
    mirror: Vec<String>,
    /// Check everything and show what would be baked
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    containers: Containers,
    #[command(flatten)]
    access: AccessOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Your own (each can be repeated)")]
struct Own {
    /// Also install this package
    #[arg(long, value_name = "NAME[=VERSION]")]
    package: Vec<String>,
    /// Also install this package file, with what it depends on
    #[arg(long, value_name = "FILE")]
    deb: Vec<PathBuf>,
    /// Trust this CA certificate
    #[arg(long, value_name = "FILE")]
    ca_cert: Vec<PathBuf>,
    /// Copy this tree in; *.j2 files are rendered
    #[arg(long, value_name = "DIR")]
    overlay: Vec<PathBuf>,
    /// Run this script in the image, as root and with no network
    #[arg(long, value_name = "SCRIPT")]
    run: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Containers")]
struct Containers {
    /// Which containerd [default: the distro's if it supports this Kubernetes, else upstream's]
    #[arg(long, value_name = "distro|VERSION|TARBALL")]
    containerd: Option<String>,
    /// Import this image at boot; `kubeadm` stands for all that kubeadm lists
    #[arg(long, value_name = "REF|ARCHIVE|kubeadm")]
    preload: Vec<String>,
    /// The sandbox image [default: the one that this kubeadm names]
    #[arg(long, value_name = "REF")]
    pause_image: Option<String>,
    /// Have the node pull HOST's images from URL
    #[arg(long, value_name = "HOST=URL")]
    registry_mirror: Vec<String>,
    /// The program that gives kubelet registry logins, such as ecr-credential-provider
    #[arg(long, value_name = "FILE")]
    credential_provider: Option<PathBuf>,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let Args { own, containers, .. } = args;
    let mut request = Request::default();
    request.distro = args.distro;
    request.kubernetes = args.kubernetes;
    request.source = match args.source {
        Some(path) => Source::Tarball(path),
        None if args.no_source => Source::None,
        None => Source::Release,
    };
    request.output = args.output;
    request.size = args.size;
    request.mirrors = args.mirror;
    request.dry_run = args.dry_run;
    request.packages = own.package;
    request.debs = own.deb;
    request.ca_certificates = own.ca_cert;
    request.overlays = own.overlay;
    request.scripts = own.run;
    request.containerd = containers.containerd;
    request.preload = containers.preload;
    request.pause_image = containers.pause_image;
    request.registry_mirrors = containers.registry_mirror;
    request.credential_provider = containers.credential_provider;

    let plan = Plan::new(&request, Arc::new(printer.clone())).await?;
    if request.dry_run {
        let summary = plan.summary();
        printer.result(&summary, planned(&summary))?;
        return Ok(Outcome::Success);
    }
    if !plan.pulls().is_empty() {
        let registries = args.access.registries(printer, false)?;
        for pull in plan.pulls() {
            let pulled = registries.pull(&pull.reference, pull.architecture.as_str(), &pull.layout);
            pulled.await.hint("an image that is given to --preload as an archive is not pulled")?;
        }
    }
    let baked = plan.run().await?;
    printer.result(&baked, finished(&baked))?;
    Ok(Outcome::Success)
}

fn planned(summary: &Summary) -> String {
    let Summary { output, distro, kubernetes, runtime, packages, preload, .. } = summary;
    let images: String = preload.iter().map(|image| format!("  preloading {image}\n")).collect();
    format!(
        "Would bake {}\n  {distro} ({} packages), Kubernetes {kubernetes}, {runtime}\n{images}",
        output.display(),
        packages.len()
    )
}

fn finished(Baked { output, image, .. }: &Baked) -> String {
    let used = Size(image.disk.used.iter().map(|range| range.end - range.start).sum());
    format!(
        "Baked {}\n  {}, Linux {}, Kubernetes {}, {} {}\n  {used} in use of {}; log in as {}\n",
        output.join(&image.disk.file).display(),
        image.distro,
        image.kernel,
        image.kubernetes.version,
        image.runtime.name,
        image.runtime.version,
        Size(image.disk.size),
        image.user,
    )
}
