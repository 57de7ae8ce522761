//! `kbake hyperkube`: builds the hyperkube image, and pushes or saves it.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::Hyperkube;
use kbake_common::architecture::Architecture;
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::oci::Layout;
use kbake_common::scratch::Scratch;
use kbake_release::Registries;
use serde_json::json;

use super::Outcome;
use crate::operations::hyperkube::{build, check_replaceable, names};
use crate::options::architecture;
use crate::options::transfers::AccessOptions;
use crate::printer::Printer;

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
    /// A version, a marker, a URL, a server tarball or a folder of binaries; {arch} stands for each architecture
    #[arg(long, value_name = "RELEASE")]
    kubernetes: String,
    /// amd64, arm64, or both with a comma [default: amd64]
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Architecture>,
    /// Push it as REGISTRY/hyperkube-ARCH:VERSION and REGISTRY/hyperkube:VERSION
    #[arg(long, value_name = "REGISTRY", group = "destination")]
    push: Option<String>,
    /// Write an archive that containerd, Docker and `kbake image --preload` load, and the SBOM beside it
    #[arg(short, long, value_name = "FILE", group = "destination")]
    output: Option<PathBuf>,
    /// Create the ECR repositories if they are missing
    #[arg(long, requires = "push")]
    create_repositories: bool,
    /// Also replace tags that hold an image which `kbake hyperkube` did not build
    #[arg(long, requires = "push")]
    force: bool,
    /// Fetch the apt archive NAME from this mirror; the default NAME is Debian's main archive [env: KBAKE_MIRROR]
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
    // Check the registry's name and the output path before anything is downloaded.
    let architectures = architecture::distinct(&args.arch);
    names(registry, "v0", &architectures)?;
    args.output.as_deref().map(AtomicFile::create).transpose().invalid()?;
    let transfers = args.access.transfers(printer);
    let registries = Registries::new(&transfers, args.access.access(args.create_repositories))?;

    let mut plans = Vec::new();
    for &it in &architectures {
        let release = architecture::fill(&args.kubernetes, it);
        plans.push(Hyperkube::new(it, &release, &args.mirror, None, &transfers).await?);
    }
    let version = plans[0].version();
    let names = names(registry, &version, &architectures)?;
    if args.push.is_some() {
        check_replaceable(&registries, &names, &version, args.force).await?;
    }
    if args.dry_run {
        let lines: String = names.iter().map(|name| format!("Would build {name}\n")).collect();
        printer.result(&json!({ "names": names }), lines)?;
        return Ok(Outcome::Success);
    }

    let folder = Scratch::new()?;
    let built = build(&plans, Layout::create(folder.path())?).await?;
    let mut sbom_files = Vec::new();
    if let Some(path) = &args.output {
        built.save(&names, path)?;
        sbom_files = built.save_sboms_beside(path)?;
    }
    if args.push.is_some() {
        // The build has taken a while, in which someone else may have pushed.
        check_replaceable(&registries, &names, &version, args.force).await?;
        built.push(&registries, &names, printer).await?;
    }
    let named = built.named(&names);
    let lines: String =
        named.iter().map(|(name, image)| format!("{name}@{}\n", image.digest)).collect();
    printer.result(
        &json!({ "names": names, "digest": built.images.last().map(|it| it.digest), "archive": args.output, "sboms": sbom_files }),
        lines,
    )?;
    Ok(Outcome::Success)
}
