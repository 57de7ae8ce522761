//! `kbake image`: bakes a node's disk.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use kbake_bake::{Baked, Change, Lock, Plan, Request, Source, Summary};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::size::Size;

use super::Outcome;
use super::upload::AccessOptions;
use crate::printer::{Printer, table};

/// Bake the disk image of a Kubernetes node
///
/// It needs root, or user namespaces with a subordinate id range, and no other program.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake image
  kbake image --distro bookworm --kubernetes 1.32 --package nfs-common --overlay site/
  kbake image --kubernetes _output/bin --source kubernetes-src.tar.gz --output out/dev
  kbake image --lock kbake.lock --update packages --dry-run")]
pub(crate) struct Args {
    /// One of `kbake distros`, or a recipe file [default: trixie]
    #[arg(long, value_name = "NAME|FILE")]
    distro: Option<String>,
    /// A version (v1.32.3), a marker (1.32, stable), a URL, a release tarball or a folder of
    /// binaries [default: the distro's, which is `stable` for a current one]
    #[arg(long, value_name = "RELEASE")]
    kubernetes: Option<String>,
    /// The folder to write to [default: out/DISTRO-VERSION-ARCH]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Fetch an archive from here; with no name, the distro's main one [env: KBAKE_MIRROR]
    #[arg(long, value_name = "[NAME=]URL")]
    mirror: Vec<String>,
    /// Check everything and show what would be baked
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    again: Again,
    #[command(flatten)]
    access: AccessOptions,
}

/// What goes into an image, which `kbake.toml` can say too.
#[derive(clap::Args)]
pub(super) struct Contents {
    /// Kubernetes' source, where the release has none
    #[arg(long, value_name = "TARBALL")]
    source: Option<PathBuf>,
    /// Bake without Kubernetes' source
    #[arg(long, conflicts_with = "source")]
    no_source: bool,
    /// The disk's size; the root grows to fill a larger volume [default: 8GiB]
    #[arg(long)]
    size: Option<Size>,
    /// The formats of the disk; a raw one is always written
    #[arg(long, value_name = "FORMAT", value_delimiter = ',', default_value = "raw")]
    format: Vec<Format>,
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    containers: Containers,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Raw,
    Qcow2,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Baking again")]
struct Again {
    /// Bake exactly what this kbake.lock holds; give --format, --registry-mirror and every flag
    /// that names a file again
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// Take today's packages, and all else from the lock; --dry-run exits 1 if any is new
    #[arg(long, value_name = "WHAT", requires = "lock", value_parser = ["packages"])]
    update: Option<String>,
    /// Take everything from the cache
    #[arg(long)]
    offline: bool,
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
    let (request, access) = args.request()?;
    if request.dry_run {
        let summary = Plan::new(&request, Arc::new(printer.clone())).await?.summary();
        printer.result(&summary, planned(&summary, request.update_packages))?;
        return Ok(if summary.changes.is_empty() { Outcome::Success } else { Outcome::Failure });
    }
    let plan = plan(&request, &access, printer).await?;
    if request.update_packages {
        printer.info(changes(&plan.summary().changes).trim_end());
    }
    let baked = plan.run().await?;
    printer.result(&baked, finished(&baked))?;
    Ok(Outcome::Success)
}

/// Checks `request`, and pulls the images that it preloads.
pub(super) async fn plan(
    request: &Request,
    access: &AccessOptions,
    printer: &Printer,
) -> Result<Plan> {
    let plan = Plan::new(request, Arc::new(printer.clone())).await?;
    if !plan.pulls().is_empty() {
        let registries = access.registries(printer, false)?;
        for pull in plan.pulls() {
            let pulled = registries.pull(&pull.reference, pull.architecture.as_str(), &pull.layout);
            pulled.await.hint("an image that is given to --preload as an archive is not pulled")?;
        }
    }
    Ok(plan)
}

impl Args {
    fn request(self) -> Result<(Request, AccessOptions)> {
        let lock = self.again.lock.as_deref().map(Lock::load).transpose()?;
        let mut request = self.contents.added_to(lock.map_or_else(Request::default, Lock::request));
        request.update_packages = self.again.update.is_some();
        request.offline = self.again.offline;
        request.distro = self.distro.unwrap_or(request.distro);
        request.kubernetes = self.kubernetes;
        request.output = self.output;
        request.mirrors = self.mirror;
        request.dry_run = self.dry_run;
        Ok((request, self.access))
    }
}

impl Contents {
    pub(super) fn added_to(self, mut request: Request) -> Request {
        let Self { own, containers, .. } = self;
        request.source = match self.source {
            Some(path) => Source::Tarball(path),
            None if self.no_source => Source::None,
            None => request.source,
        };
        request.size = self.size.unwrap_or(request.size);
        request.qcow2 = self.format.contains(&Format::Qcow2);
        request.packages.extend(own.package);
        request.debs = own.deb;
        request.ca_certificates = own.ca_cert;
        request.overlays = own.overlay;
        request.scripts = own.run;
        request.containerd = containers.containerd.or(request.containerd);
        request.preload.extend(containers.preload);
        request.pause_image = containers.pause_image;
        request.registry_mirrors = containers.registry_mirror;
        request.credential_provider = containers.credential_provider;
        request
    }
}

fn planned(summary: &Summary, is_update: bool) -> String {
    let Summary { output, distro, kubernetes, runtime, packages, preload, .. } = summary;
    let images: String = preload.iter().map(|image| format!("  preloading {image}\n")).collect();
    let changes =
        if is_update { format!("\n{}", changes(&summary.changes)) } else { String::new() };
    format!(
        "Would bake {}\n  {distro} ({} packages), Kubernetes {kubernetes}, {runtime}\n{images}{changes}",
        output.display(),
        packages.len()
    )
}

fn changes(changes: &[Change]) -> String {
    if changes.is_empty() {
        return "No package has changed since the lock was made\n".into();
    }
    let version = |version: &Option<String>| version.clone().unwrap_or("-".into());
    let row = |it: &Change| [it.package.clone(), version(&it.from), version(&it.to)];
    table(["PACKAGE", "LOCKED", "NOW"], changes.iter().map(row))
}

fn finished(Baked { output, image, unchanged, .. }: &Baked) -> String {
    let used = Size(image.disk.used.iter().map(|range| range.end - range.start).sum());
    format!(
        "{} {}\n  {}, Linux {}, Kubernetes {}, {} {}\n  {used} in use of {}; log in as {}\n",
        if *unchanged { "Already baked:" } else { "Baked" },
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
