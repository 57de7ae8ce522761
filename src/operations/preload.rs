//! Turns the manifests and image lists that are to be preloaded into their images.

use std::path::Path;

use anyhow::Result;
use kbake_bake::Request;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_manifests::{Mapping, Values};

use super::{addons, image_list};
use crate::options::addons::TemplateOptions;
use crate::printer::Printer;

/// How `kbake addons` renders manifests, and what it then calls their images.
pub(crate) struct Naming<'a> {
    pub(crate) templates: &'a TemplateOptions,
    pub(crate) mapping: Mapping,
}

/// Whether a value of `--preload` is manifests or a list of images, which [`expand`] must turn into
/// images.
pub(crate) fn names_images(preload: &str) -> bool {
    let path = Path::new(preload);
    let is_folder_of_manifests = path.is_dir() && !path.join("oci-layout").exists();
    let is_manifest = path.is_file() && addons::is_manifest(path);
    preload != "kubeadm"
        && (is_folder_of_manifests || is_manifest || image_list::is_named_like_one(path))
}

/// Replaces the manifests and lists in `request.preload` by the images that they name. Each image
/// is pulled by its original name, and is also tagged with the name that each of `namings` gives
/// it.
///
/// Returns the template values of each naming, which know whether the manifests have read them.
pub(crate) fn expand(
    request: &mut Request,
    namings: &[Naming],
    printer: &Printer,
) -> Result<Vec<Values>> {
    let mut all_values = Vec::new();
    let files = Vec::from_iter(request.preload.extract_if(.., |preload| names_images(preload)));
    for naming in namings.iter().filter(|_| !files.is_empty()) {
        let values = naming.templates.values_over(Values::default())?;
        for path in files.iter().map(Path::new) {
            let images = images_in(path, naming, &values, printer)?;
            if images.is_empty() {
                printer.warn(&format!("{} has no image to preload", path.display()));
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

fn images_in(
    path: &Path,
    Naming { templates, mapping }: &Naming,
    values: &Values,
    printer: &Printer,
) -> Result<Vec<(Reference, Option<Reference>)>> {
    if !image_list::is_named_like_one(path) {
        return addons::images_to_preload(path, templates, values, mapping, printer);
    }
    let images = image_list::read(path)?;
    images.iter().map(|image| Ok((image.parse()?, mapping.apply(image)?))).collect()
}
