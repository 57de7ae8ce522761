//! Reads addon manifests, and edits them.

mod chart;
mod chart_files;
mod chart_source;
mod check;
mod context;
mod files;
mod input;
mod inputs;
mod kustomize;
mod other_overlays;
mod output_folder;
mod programs;
mod record;
mod tree;

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_manifests::chart::escape;
use kbake_manifests::{Edited, Findings, Mapping, ResourcePolicy, TextFile, Values};

pub(crate) use self::chart_source::{is_certainly_a_chart, is_chart, is_same_chart, without_login};
pub(crate) use self::context::{ChartPins, RenderContext, Usage};
pub(crate) use self::files::{OutputFile, write_all};
pub(crate) use self::input::{Input, refuse_same_output};
pub(crate) use self::inputs::is_manifest;
pub(crate) use self::kustomize::{has_helm_charts, refuse_kustomizations};
pub(crate) use self::output_folder::update_folder;
pub(crate) use self::programs::Program;
pub(crate) use self::record::recorded_origins;
use self::tree::Tree;
use crate::options::addons::{CheckOptions, EditOptions, TemplateOptions};

/// Manifests that have been read and rendered, and the rules for editing them.
pub(crate) struct Loaded {
    pub(crate) inputs: Vec<Input>,
    /// The rendered text of each input.
    pub(crate) sources: Vec<TextFile>,
    pub(crate) mapping: Mapping,
    policy: ResourcePolicy,
    tree: Tree,
    usage: Usage,
}

/// Reads and renders the manifests at `paths`, or the built-in addons if there is no path.
///
/// Folders are searched everywhere but in `skip`. The user's values override the `defaults`.
pub(crate) fn load(
    options: &EditOptions,
    paths: &[PathBuf],
    skip: &[&Path],
    defaults: Values,
    usage: Usage,
    context: &RenderContext,
) -> Result<Loaded> {
    let mapping = options.registry.mapping()?;
    let policy = options.resources.policy()?;
    let skip = [skip, options.resources.resources.as_deref().as_slice()].concat();
    let templates = &options.templates;
    let values = templates.values_over(defaults)?;
    let usage = if options.as_chart { Usage::Install } else { usage };
    let (inputs, sources) = templates.load(paths, &skip, &values, usage, context)?;
    values.check_all_read()?;
    context.check_used(&templates.charts)?;
    if options.as_chart {
        context.require_chart("as-chart")?;
    }
    // A run that only sets resources has no need of kustomize.
    let tree = if mapping.moves_any() || usage == Usage::ListImages {
        Tree::of(&inputs, context.kubernetes_for(&templates.charts), context)?
    } else {
        Tree::default()
    };
    Ok(Loaded { inputs, sources, mapping, policy, tree, usage })
}

impl Loaded {
    /// Whether the inputs are a tree of kustomizations whose files do not tell what it builds to.
    pub(crate) fn needs_building(&self) -> bool {
        !self.tree.is_empty()
    }

    pub(crate) fn edit(&self) -> Result<Edited> {
        if self.usage == Usage::ListImages && !self.tree.is_empty() {
            let findings = self.tree.findings(&self.sources, &self.mapping)?;
            return Ok(Edited { manifests: self.sources.clone(), findings });
        }
        let mut edited = kbake_manifests::edit(&self.sources, &self.mapping, &self.policy)?;
        self.tree.complete(&self.sources, &self.mapping, &mut edited)?;
        if self.usage == Usage::EditFiles && edited.findings.moved > 0 {
            other_overlays::refuse_to_break(&self.inputs, &self.sources, &edited.manifests)?;
        }
        for (input, manifest) in self.inputs.iter().zip(&mut edited.manifests) {
            if input
                .new_chart
                .as_ref()
                .is_some_and(|chart| input.output.starts_with(chart.join("templates")))
            {
                *manifest = escape(manifest);
            }
        }
        Ok(edited)
    }
}

/// Renders the manifests at `paths`, and returns what `kbake addons` would find in them.
pub(crate) fn find_images(
    paths: &[PathBuf],
    templates: &TemplateOptions,
    values: &Values,
    mapping: &Mapping,
    context: &RenderContext,
) -> Result<Findings> {
    let (inputs, sources) = templates.load(paths, &[], values, Usage::ListImages, context)?;
    Tree::of(&inputs, context.kubernetes_for(&templates.charts), context)?
        .findings(&sources, mapping)
}

/// The images to preload for the manifests at `path`, each with its new name if it moves.
///
/// What cannot be listed only gets a warning, since a node pulls any image that it does not hold.
pub(crate) fn images_to_preload(
    path: &Path,
    templates: &TemplateOptions,
    values: &Values,
    mapping: &Mapping,
    context: &RenderContext,
) -> Result<Vec<(Reference, Option<Reference>)>> {
    let mut findings = find_images(&[path.to_owned()], templates, values, mapping, context)?;
    CheckOptions::default().report_left_alone(&findings, &context.printer);
    findings.incomplete.iter().for_each(|entry| context.printer.warn(&entry.to_string()));
    findings.images.retain(|image| !image.is_artifact);
    Ok(references(&findings))
}

/// Each image that was found, once, with its new name if it moves.
fn references(findings: &Findings) -> Vec<(Reference, Option<Reference>)> {
    let images = findings.images.iter().filter_map(|image| image.references());
    // `busybox` and `docker.io/library/busybox` are one image.
    images.sorted().dedup().collect()
}
