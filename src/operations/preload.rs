//! Turns the manifests and image lists that are to be preloaded into their images.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_bake::{Plan, Request};
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;
use kbake_manifests::{Mapping, Values};

use super::addons::{self, RenderContext};
use super::image_list;
use crate::options::addons::TemplateOptions;

/// How `kbake addons` renders manifests, and what it then calls their images.
pub(crate) struct Naming<'a> {
    pub(crate) templates: &'a TemplateOptions,
    pub(crate) mapping: Mapping,
    /// In a release, the paths of the table. Its version and values are for no other chart.
    pub(crate) own_paths: Option<&'a [PathBuf]>,
}

/// Whether a value of `--preload` is manifests, a chart or a list of images, which [`expand`] must turn into
/// images.
pub(crate) fn names_images(preload: &str) -> bool {
    let path = Path::new(preload);
    let is_folder_of_manifests = path.is_dir() && !path.join("oci-layout").exists();
    let is_manifest = path.is_file() && addons::is_manifest(path);
    preload != "kubeadm"
        && (is_folder_of_manifests
            || is_manifest
            || addons::is_certainly_a_chart(path)
            || image_list::is_named_like_one(path))
}

/// The version of Kubernetes that `request` would bake, if it preloads a chart, which must be told.
pub(crate) async fn kubernetes_for_charts(
    request: &Request,
    transfers: &Transfers,
) -> Result<Option<String>> {
    let has_chart =
        |path: &Path| addons::is_certainly_a_chart(path) || addons::has_helm_charts(path);
    if !request.preload.iter().any(|preload| has_chart(Path::new(preload))) {
        return Ok(None);
    }
    if let Some(lock) = &request.lock {
        return Ok(Some(lock.kubernetes()));
    }
    let mut request = request.clone();
    request.preload.retain(|preload| !names_images(preload));
    request.dry_run = true;
    Ok(Some(Plan::new(&request, transfers).await?.kubernetes()))
}

/// Replaces the manifests and lists in `request.preload` by the images that they name. Each image
/// is pulled by its original name, and is also tagged with the name that each of `namings` gives
/// it.
///
/// Returns the template values of each naming, which know whether the manifests have read them.
pub(crate) fn expand(
    request: &mut Request,
    namings: &[Naming],
    context: &RenderContext,
) -> Result<Vec<Values>> {
    let mut all_values = Vec::new();
    let files = Vec::from_iter(request.preload.extract_if(.., |preload| names_images(preload)));
    for naming in namings.iter().filter(|_| !files.is_empty()) {
        let Naming { templates, mapping, .. } = naming;
        let values = templates.values_over(Values::default())?;
        for path in files.iter().map(Path::new) {
            let owns = |naming: &Naming| {
                naming
                    .own_paths
                    .is_none_or(|own| own.iter().any(|own| addons::is_same_chart(own, path)))
            };
            let images = if image_list::is_named_like_one(path) {
                listed_images(path, mapping)?
            } else if !addons::is_certainly_a_chart(path) || owns(naming) {
                addons::images_to_preload(path, templates, &values, mapping, context)?
            } else if namings.iter().any(owns) {
                continue;
            } else {
                let (no_options, no_values) = (TemplateOptions::default(), Values::default());
                addons::images_to_preload(path, &no_options, &no_values, mapping, context)?
            };
            if images.is_empty() {
                context.printer.warn(&format!("{} has no image to preload", path.display()));
            }
            for (source, new_name) in images {
                // With no tag, an image called `app.tar` would be taken for a file.
                request.preload.push(source.clone().with_default_tag().to_string());
                request.preload_aliases.extend(new_name.map(|name| (source, name)));
            }
        }
        all_values.push(values);
    }
    Ok(all_values)
}

/// The images in the list at `path`, each with its new name if it moves.
fn listed_images(path: &Path, mapping: &Mapping) -> Result<Vec<(Reference, Option<Reference>)>> {
    let images = image_list::read(path)?;
    images.iter().map(|image| Ok((image.parse()?, mapping.apply(image)?))).collect()
}
