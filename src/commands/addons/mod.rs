//! `kbake addons`: renders manifests, moves their images and sets their resources.

mod output;

use std::path::PathBuf;

use anyhow::Result;

use self::output::OutputOptions;
use super::Outcome;
use crate::operations::addons;
use crate::options::addons::EditOptions;
use crate::printer::Printer;

/// Render addon manifests, move their images and set their limits, changing no other byte
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake addons --registry registry.example/k8s --output addons
  kbake addons deploy/ --registry registry.example --diff")]
pub(crate) struct Args {
    /// Files, folders, or - for standard input [default: the built-in DNS, logging and storage addons]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    edits: EditOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[arg(from_global)]
    json: bool,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let manifests =
        addons::load(&args.edits, &args.paths, args.output.folder().as_slice(), printer)?;
    args.output.check(&manifests.inputs)?;
    let edited = manifests.edit(args.output.lists_images(), printer)?;
    args.output.deliver(&manifests.inputs, &manifests.sources, &edited, args.json, printer).await
}
