//! `kbake image`: bakes a node's disk.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::{Baked, Change, Lock, Plan, Request, Summary};
use kbake_common::progress::Progress;
use kbake_common::reject;
use kbake_common::size::Size;
use kbake_manifests::Values;

use super::Outcome;
use super::diff::fixes_table;
use crate::operations::addons::RenderContext;
use crate::operations::image;
use crate::operations::preload::{self, Naming};
use crate::options::addons::TemplateOptions;
use crate::options::image::Contents;
use crate::options::registry::RegistryOptions;
use crate::options::transfers::AccessOptions;
use crate::pipeline::config::parse_name;
use crate::printer::{Printer, table};

/// Bake the disk image of a Kubernetes node
///
/// It needs root, or user namespaces with a subordinate id range, and no other program.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake image
  kbake image --distro bookworm --kubernetes 1.32 --package nfs-common --overlay site/
  kbake image --size fit --format raw.zst,qcow2-compressed
  kbake image --kubernetes _output/bin --source kubernetes-src.tar.gz --output out/dev
  kbake image --preload kubeadm --preload manifests/ --registry registry.example/k8s
  kbake image --lock kbake.lock --update packages --dry-run")]
pub(crate) struct Args {
    #[arg(long, value_name = "NAME|FILE", help = format!(
        "One of `kbake distros`, or a recipe file [default: {}]",
        Request::default().distro
    ))]
    distro: Option<String>,
    /// A version (v1.32.3), a marker (1.32, stable), a URL, a release tarball or a folder of
    /// binaries [default: the distro's, which is `stable` for a current one]
    #[arg(long, value_name = "RELEASE")]
    kubernetes: Option<String>,
    /// The image's name, for image.json, the SBOM, the clouds and the node [default: the distro's]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// The folder to write to [default: out/NAME-VERSION-ARCH]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Download a package archive from this mirror; without NAME, the distro's main archive [env:
    /// KBAKE_MIRROR]
    #[arg(long, value_name = "[NAME=]URL")]
    mirror: Vec<String>,
    /// Check everything and show what would be baked
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    contents: Contents,
    #[command(flatten)]
    locking: LockOptions,
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    templates: TemplateOptions,
    #[command(flatten)]
    access: AccessOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Locks and the cache")]
struct LockOptions {
    /// Bake the image of this kbake.lock again; repeat --format, --registry-mirror and every flag
    /// that names a file
    #[arg(long, value_name = "FILE")]
    lock: Option<PathBuf>,
    /// Update the packages, and take all else from the lock; with --dry-run, exit 1 if any has
    /// changed
    #[arg(long, value_name = "WHAT", requires = "lock", value_parser = ["packages"])]
    update: Option<String>,
    /// Download nothing, and use only the cache
    #[arg(long)]
    offline: bool,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let (request, access) = args.request(printer).await?;
    let transfers = access.transfers(printer);
    if request.dry_run {
        let summary = Plan::new(&request, &transfers).await?.summary().await;
        printer.result(&summary, planned(&summary, request.update_packages))?;
        return Ok(if summary.changes.is_empty() { Outcome::Success } else { Outcome::Failure });
    }
    let plan = image::plan(&request, &transfers, access.access(false)).await?;
    if request.update_packages {
        printer.info(changes(&plan.summary().await).trim_end());
    }
    let baked = plan.run().await?;
    printer.result(&baked, finished(&baked))?;
    Ok(Outcome::Success)
}

impl Args {
    async fn request(self, printer: &Printer) -> Result<(Request, AccessOptions)> {
        let lock = self.locking.lock.as_deref().map(Lock::load).transpose()?;
        let mut request = self.contents.added_to(lock.map_or_else(Request::default, Lock::request));
        request.update_packages = self.locking.update.is_some();
        request.offline = self.locking.offline;
        request.distro = self.distro.unwrap_or(request.distro);
        request.name = self.name.or(request.name);
        request.kubernetes = self.kubernetes;
        request.output = self.output;
        request.mirrors = self.mirror;
        request.dry_run = self.dry_run;

        let kubernetes =
            preload::kubernetes_for_charts(&request, &self.access.transfers(printer)).await?;
        let context = RenderContext::new(kubernetes, self.access.access(false), printer);
        let values = if request.preload.iter().any(|it| preload::names_images(it)) {
            let naming = Naming {
                templates: &self.templates,
                mapping: self.registry.mapping()?,
                own_paths: None,
            };
            preload::expand(&mut request, &[naming], &context)?.remove(0)
        } else if self.registry.is_given() {
            reject!("the registry options rename the images of preloaded manifests and lists, but --preload names no manifest or list";
                "to have the node pull from a mirror, use --registry-mirror");
        } else {
            self.templates.values_over(Values::default())?
        };
        context.check_used(&self.templates.charts)?;
        request.values = image::own_values(&values)?;
        Ok((request, self.access))
    }
}

fn planned(summary: &Summary, is_update: bool) -> String {
    let Summary { output, distro, kubernetes, runtime, packages, preload, .. } = summary;
    let images: String = preload.iter().map(|image| format!("  preloading {image}\n")).collect();
    let changes = if is_update { format!("\n{}", changes(summary)) } else { String::new() };
    format!(
        "Would bake {}\n  {distro} ({} packages), Kubernetes {kubernetes}, {runtime}\n{images}{changes}",
        output.display(),
        packages.len()
    )
}

fn changes(Summary { changes, fixed, .. }: &Summary) -> String {
    if changes.is_empty() {
        return "No package has changed since the lock was made\n".into();
    }
    let version = |version: &Option<String>| version.clone().unwrap_or("-".into());
    let row = |it: &Change| [it.package.clone(), version(&it.from), version(&it.to)];
    let packages = table(["PACKAGE", "LOCKED", "NOW"], changes.iter().map(row));
    if fixed.is_empty() { packages } else { format!("{packages}\n{}", fixes_table(fixed)) }
}

fn finished(Baked { output, image, unchanged, .. }: &Baked) -> String {
    let used = Size(image.disk.used.iter().map(|range| range.end - range.start).sum());
    let converted = image.formats.iter().filter(|listed| listed.file != image.disk.file);
    let converted =
        String::from_iter(converted.map(|it| format!("  {} has {}\n", it.file, Size(it.size))));
    format!(
        "{} {}\n  {}, Linux {}, Kubernetes {}, {} {}\n  {used} in use of {}; log in as {}\n{converted}",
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
