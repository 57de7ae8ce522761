//! Reads addon manifests, and edits them.

mod check;
mod files;
mod inputs;
mod output_folder;
mod record;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_manifests::{Edited, Findings, Mapping, ResourcePolicy, TextFile, Values};

pub(crate) use self::files::{OutputFile, write_all};
pub(crate) use self::inputs::{Input, is_manifest, read_rendered, refuse_same_output};
pub(crate) use self::output_folder::update_folder;
pub(crate) use self::record::recorded_origins;
use crate::options::addons::{CheckOptions, EditOptions, TemplateOptions};
use crate::printer::Printer;

/// Manifests that have been read and rendered, and the rules for editing them.
pub(crate) struct Loaded {
    pub(crate) inputs: Vec<Input>,
    /// The rendered text of each input.
    pub(crate) sources: Vec<TextFile>,
    pub(crate) mapping: Mapping,
    policy: ResourcePolicy,
}

/// Reads and renders the manifests at `paths`, or the built-in addons if there is no path.
///
/// Folders are searched everywhere but in `skip`. The user's values override the `defaults`.
pub(crate) fn load(
    options: &EditOptions,
    paths: &[PathBuf],
    skip: &[&Path],
    defaults: Values,
    printer: &Printer,
) -> Result<Loaded> {
    let mapping = options.registry.mapping()?;
    let policy = options.resources.policy()?;
    let skip = [skip, options.resources.resources.as_deref().as_slice()].concat();
    let values = options.templates.values_over(defaults)?;
    let (inputs, sources) = options.templates.load(paths, &skip, &values, printer)?;
    values.check_all_read()?;
    Ok(Loaded { inputs, sources, mapping, policy })
}

impl Loaded {
    pub(crate) fn edit(&self) -> Result<Edited> {
        kbake_manifests::edit(&self.sources, &self.mapping, &self.policy)
    }
}

/// Renders the manifests at `paths`, and returns what `kbake addons` would find in them.
pub(crate) fn find_images(
    paths: &[PathBuf],
    templates: &TemplateOptions,
    values: &Values,
    mapping: &Mapping,
    printer: &Printer,
) -> Result<Findings> {
    let (_, sources) = templates.load(paths, &[], values, printer)?;
    Ok(kbake_manifests::edit(&sources, mapping, &ResourcePolicy::default())?.findings)
}

/// The images to preload for the manifests at `path`, each with its new name if it moves.
///
/// What cannot be listed only gets a warning, since a node pulls any image that it does not hold.
pub(crate) fn images_to_preload(
    path: &Path,
    templates: &TemplateOptions,
    values: &Values,
    mapping: &Mapping,
    printer: &Printer,
) -> Result<Vec<(Reference, Option<Reference>)>> {
    let findings = find_images(&[path.to_owned()], templates, values, mapping, printer)?;
    CheckOptions::default().report_left_alone(&findings, printer);
    findings.incomplete.iter().for_each(|entry| printer.warn(&entry.to_string()));
    Ok(references(&findings))
}

/// Each image that was found, once, with its new name if it moves.
fn references(findings: &Findings) -> Vec<(Reference, Option<Reference>)> {
    let mut images: Vec<_> =
        findings.images.iter().filter_map(|image| image.references()).collect();
    // `busybox` and `docker.io/library/busybox` are one image.
    images.sort();
    images.dedup();
    images
}
