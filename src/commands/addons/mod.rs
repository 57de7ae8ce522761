//! `kbake addons`: renders manifests, moves their images and sets their resources.

mod files;
mod inputs;
mod output;
mod registry;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_manifests::{Edited, Findings, Mapping, Overrides, Quantity, ResourcePolicy, Source};

use self::inputs::Input;
pub(super) use self::inputs::{TemplateOptions, read_rendered};
use self::output::OutputOptions;
pub(super) use self::registry::RegistryOptions;
use super::Outcome;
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

/// All that decides what the manifests become.
#[derive(clap::Args)]
pub(super) struct EditOptions {
    #[command(flatten)]
    pub(super) registry: RegistryOptions,
    #[command(flatten)]
    templates: TemplateOptions,
    #[command(flatten)]
    resources: ResourceOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Resources (applied in this order)")]
struct ResourceOptions {
    /// Remove CPU limits; the limit becomes the request where there is none
    #[arg(long)]
    drop_cpu_limits: bool,
    /// Give containers with no memory limit this one, or their request if that is larger
    #[arg(long, value_name = "QUANTITY", value_parser = Quantity::memory)]
    memory_limit: Option<Quantity>,
    /// Set the request of each resource that has a limit to that limit
    #[arg(long)]
    requests_match_limits: bool,
    /// Take limits and requests by workload and container from this file
    #[arg(long, value_name = "FILE")]
    resources: Option<PathBuf>,
}

impl ResourceOptions {
    fn policy(&self) -> Result<ResourcePolicy> {
        Ok(ResourcePolicy {
            drop_cpu_limits: self.drop_cpu_limits,
            memory_limit: self.memory_limit.clone(),
            requests_match_limits: self.requests_match_limits,
            overrides: self
                .resources
                .as_ref()
                .map(|path| Overrides::new(Source::open(path)?))
                .transpose()?,
        })
    }
}

pub(super) fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let (inputs, sources, edited) = args.edits.apply(&args.paths, &[], &args.output, printer)?;
    args.output.deliver(&inputs, &sources, &edited, args.json, printer)
}

impl EditOptions {
    /// Writes what `--output` would into `folder`, and returns the images that moved.
    ///
    /// Folders are searched everywhere but in `skip`.
    pub(super) fn write_to(
        &self,
        paths: &[PathBuf],
        skip: &[&Path],
        folder: &Path,
        printer: &Printer,
    ) -> Result<Vec<(Reference, Reference)>> {
        let (inputs, _, edited) =
            self.apply(paths, skip, &OutputOptions::to_folder(folder), printer)?;
        let places = inputs.iter().map(|input| folder.join(&input.output));
        files::write_all(places.zip(&edited.manifests))?;
        Ok(moved(&edited.findings, printer))
    }

    /// The inputs, their rendered text, and what the edits make of it.
    fn apply(
        &self,
        paths: &[PathBuf],
        skip: &[&Path],
        output: &OutputOptions,
        printer: &Printer,
    ) -> Result<(Vec<Input>, Vec<Source>, Edited)> {
        let (mapping, policy) = (self.registry.mapping()?, self.resources.policy()?);
        let own = output.folder().into_iter().chain(self.resources.resources.as_deref());
        let skip: Vec<_> = own.chain(skip.iter().copied()).collect();
        let (inputs, sources) = self.templates.load(paths, &skip, printer)?;
        output.check(&inputs)?;
        let edited = kbake_manifests::edit(&sources, &mapping, &policy)?;
        if mapping.moves_any() || output.lists_images() {
            report(&edited.findings, printer);
        }
        Ok((inputs, sources, edited))
    }
}

/// The source and the new name of each image that `kbake addons` would move.
///
/// With no path, those of the built-in addons. For one image, see [`Mapping::apply`].
pub(super) fn moves(
    paths: &[PathBuf],
    templates: &TemplateOptions,
    mapping: &Mapping,
    printer: &Printer,
) -> Result<Vec<(Reference, Reference)>> {
    let (_, sources) = templates.load(paths, &[], printer)?;
    let findings = kbake_manifests::edit(&sources, mapping, &ResourcePolicy::default())?.findings;
    report(&findings, printer);
    Ok(moved(&findings, printer))
}

fn moved(findings: &Findings, printer: &Printer) -> Vec<(Reference, Reference)> {
    let mut moves = Vec::new();
    for image in &findings.images {
        match (image.source.parse(), image.destination.as_deref().map(str::parse)) {
            (_, None) => {}
            (Ok(source), Some(Ok(destination))) => moves.push((source, destination)),
            (Err(error), _) | (_, Some(Err(error))) => printer.warn(&format!("skipped: {error}")),
        }
    }
    // `busybox` and `docker.io/library/busybox` are one image.
    moves.sort();
    moves.dedup();
    moves
}

fn report(findings: &Findings, printer: &Printer) {
    for left in &findings.left_alone {
        let message =
            format!("{}:{}: left {} alone: {}", left.file, left.line, left.text, left.reason);
        if left.reason.needs_a_look() { printer.warn(&message) } else { printer.info(&message) }
    }
}
