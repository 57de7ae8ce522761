//! Reads addon manifests, and edits them.

mod files;
mod inputs;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_manifests::{Edited, Findings, Mapping, ResourcePolicy, Source};

pub(crate) use self::files::write_all;
pub(crate) use self::inputs::{Input, read_rendered, refuse_twins};
use crate::options::addons::{EditOptions, TemplateOptions};
use crate::printer::Printer;

/// Manifests that have been read and rendered, and the rules for editing them.
pub(crate) struct Loaded {
    pub(crate) inputs: Vec<Input>,
    /// The rendered text of each input.
    pub(crate) sources: Vec<Source>,
    mapping: Mapping,
    policy: ResourcePolicy,
}

/// With no path, the built-in addons. Folders are searched everywhere but in `skip`.
pub(crate) fn load(
    options: &EditOptions,
    paths: &[PathBuf],
    skip: &[&Path],
    printer: &Printer,
) -> Result<Loaded> {
    let (mapping, policy) = (options.registry.mapping()?, options.resources.policy()?);
    let skip = [skip, options.resources.resources.as_deref().as_slice()].concat();
    let (inputs, sources) = options.templates.load(paths, &skip, printer)?;
    Ok(Loaded { inputs, sources, mapping, policy })
}

impl Loaded {
    /// Reports the references that were left alone, if any could move or the caller `lists_images`.
    pub(crate) fn edit(&self, lists_images: bool, printer: &Printer) -> Result<Edited> {
        let edited = kbake_manifests::edit(&self.sources, &self.mapping, &self.policy)?;
        if self.mapping.moves_any() || lists_images {
            report(&edited.findings, printer);
        }
        Ok(edited)
    }

    /// Writes the edited manifests into the empty `folder`, and returns the images that moved.
    pub(crate) fn write_to(
        &self,
        folder: &Path,
        printer: &Printer,
    ) -> Result<Vec<(Reference, Reference)>> {
        refuse_twins(&self.inputs, |input| input.output.clone())?;
        let edited = self.edit(false, printer)?;
        let places = self.inputs.iter().map(|input| folder.join(&input.output));
        write_all(places.zip(&edited.manifests))?;
        Ok(moved(&edited.findings, printer))
    }
}

/// The source and the new name of each image that `kbake addons` would move.
///
/// With no path, those of the built-in addons. For one image, see [`Mapping::apply`].
pub(crate) fn moves(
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
