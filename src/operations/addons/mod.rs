//! Reads addon manifests, and edits them.

mod files;
mod inputs;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::fail;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::setting::Setting;
use kbake_manifests::{Edited, Findings, Mapping, ResourcePolicy, Source};

pub(crate) use self::files::{Placed, write_all};
pub(crate) use self::inputs::{Input, is_manifest, read_rendered, refuse_twins};
use crate::options::addons::{EditOptions, TemplateOptions};
use crate::printer::{Printer, count};

const ALLOW: Setting = Setting::new("allow");
const STRICT: Setting = Setting::new("strict");

/// Manifests that have been read and rendered, and the rules for editing them.
pub(crate) struct Loaded {
    pub(crate) inputs: Vec<Input>,
    /// The rendered text of each input.
    pub(crate) sources: Vec<Source>,
    mapping: Mapping,
    policy: ResourcePolicy,
    strict: bool,
    allowed: Vec<String>,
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
    Ok(Loaded {
        inputs,
        sources,
        mapping,
        policy,
        strict: options.strict,
        allowed: options.allow.clone(),
    })
}

impl Loaded {
    /// Reports the references that were left alone, if any could move or the caller `lists_images`.
    pub(crate) fn edit(&self, lists_images: bool, printer: &Printer) -> Result<Edited> {
        let edited = kbake_manifests::edit(&self.sources, &self.mapping, &self.policy)?;
        if self.mapping.moves_any() || lists_images {
            let warnings = report(&edited.findings, &self.allowed, printer);
            if self.strict && warnings > 0 {
                fail!("{STRICT} allows no warning, and there is one for {}", count(warnings, "reference");
                    "change each so that it moves, or accept that it stays with {ALLOW}");
            }
        }
        Ok(edited)
    }

    /// Writes the edited manifests into the empty `folder`, and returns the images that moved.
    pub(crate) async fn write_to(
        &self,
        folder: &Path,
        printer: &Printer,
    ) -> Result<Vec<(Reference, Reference)>> {
        refuse_twins(&self.inputs, |input| input.output.clone())?;
        let edited = self.edit(false, printer)?;
        let results = self.inputs.iter().zip(&edited.manifests);
        let files =
            results.map(|(it, new)| Placed { path: folder.join(&it.output), new, old: None });
        write_all(files.collect()).await?;
        let mut findings = edited.findings;
        findings.images.retain(|image| image.destination.is_some());
        Ok(moved(named(&findings, printer)))
    }
}

/// Each image of the manifests, with its new name if `kbake addons` would move it.
///
/// With no path, those of the built-in addons. For one image, see [`Mapping::apply`].
pub(crate) fn images(
    paths: &[PathBuf],
    templates: &TemplateOptions,
    mapping: &Mapping,
    printer: &Printer,
) -> Result<Vec<(Reference, Option<Reference>)>> {
    let (_, sources) = templates.load(paths, &[], printer)?;
    let findings = kbake_manifests::edit(&sources, mapping, &ResourcePolicy::default())?.findings;
    report(&findings, &[], printer);
    Ok(named(&findings, printer))
}

/// Those of `images` that have a new name.
pub(crate) fn moved(images: Vec<(Reference, Option<Reference>)>) -> Vec<(Reference, Reference)> {
    images.into_iter().filter_map(|(source, new_name)| Some((source, new_name?))).collect()
}

fn named(findings: &Findings, printer: &Printer) -> Vec<(Reference, Option<Reference>)> {
    let mut images = Vec::new();
    for image in &findings.images {
        match (image.source.parse(), image.destination.as_deref().map(str::parse).transpose()) {
            (Ok(source), Ok(destination)) => images.push((source, destination)),
            (Err(error), _) | (_, Err(error)) => printer.warn(&format!("skipped: {error}")),
        }
    }
    // `busybox` and `docker.io/library/busybox` are one image.
    images.sort();
    images.dedup();
    images
}

/// Returns how many warnings it gave.
fn report(findings: &Findings, allowed: &[String], printer: &Printer) -> usize {
    let mut warnings = 0;
    for left in &findings.left_alone {
        let message =
            format!("{}:{}: left {} alone: {}", left.file, left.line, left.text, left.reason);
        if left.reason.needs_a_look() && !allowed.contains(&left.text) {
            printer.warn(&message);
            warnings += 1;
        } else {
            printer.info(&message);
        }
    }
    warnings
}
