//! `kbake addons`: renders manifests, moves their images and sets their resources.

mod output;

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reject;
use kbake_manifests::Values;

use self::output::OutputOptions;
use super::Outcome;
use crate::operations::addons::{self, RenderContext};
use crate::options::addons::EditOptions;
use crate::options::transfers::RegistryAccessOptions;
use crate::printer::Printer;

/// Render addon manifests, move their images and set their limits, changing no other byte
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake addons --registry registry.example/k8s --output addons
  kbake addons deploy/ --registry registry.example --diff")]
pub(crate) struct Args {
    /// Files, folders, charts, kustomizations, or - for standard input [default: the built-in DNS, logging and storage addons]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// With --output, also replace files that kbake did not write or that have been edited
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    edits: EditOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    access: RegistryAccessOptions,
    #[arg(from_global)]
    json: bool,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let Args { paths, force, edits, output, access, json } = args;
    if edits.as_chart && output.folder().is_none() {
        reject!("--as-chart writes a folder"; "name one with --output");
    }
    let context = RenderContext::new(None, access.access(), printer);
    let skip = output.folder();
    let loaded =
        addons::load(&edits, &paths, skip.as_slice(), Values::default(), output.usage(), &context)?;
    output.refuse_losses(&loaded.inputs)?;
    if output.streams() && loaded.needs_building() {
        addons::refuse_kustomizations(&loaded.inputs)?;
    }
    let edited = loaded.edit()?;

    let mut checked = Ok(());
    if loaded.mapping.moves_any() || output.list_images {
        checked = edits.checks.check_left_alone(&edited.findings, printer);
    }
    if output.list_images {
        checked = checked.and(edits.checks.check_complete(&edited.findings.incomplete, printer));
    }
    // A report is printed even if the check fails, since it helps to find out why.
    if !output.is_report()
        && let Err(error) = checked
    {
        return Err(error);
    }

    match output.folder() {
        Some(folder) => {
            addons::update_folder(folder, &paths, &loaded, &edited, force, printer).await?
        }
        None => output.replace_inputs(&loaded, &edited).await?,
    }
    let outcome = output.print(&loaded, &edited, json, printer)?;
    checked.map(|()| outcome)
}
