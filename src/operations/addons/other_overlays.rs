//! Protects the overlays that share a base with an edited tree, and are not part of the run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::fail;
use kbake_manifests::TextFile;

use super::input::Input;
use super::kustomize::{file_in, overlays_below};

/// Fails if replacing the `sources` by the `edited` texts would rename an image that such an overlay
/// picks by its old name. It would then silently build to the base's own tag.
pub(super) fn refuse_to_break(
    inputs: &[Input],
    sources: &[TextFile],
    edited: &[TextFile],
) -> Result<()> {
    let (mut given, mut changed) = (HashSet::new(), HashMap::new());
    for ((input, old), new) in inputs.iter().zip(sources).zip(edited) {
        let Some(path) = input.canonical_path() else { continue };
        if old.text() != new.text() {
            changed.insert(path.clone(), old.text());
        }
        given.insert(path);
    }
    let folders: BTreeSet<_> = changed.keys().filter_map(|file| file.parent()).collect();
    let roots: BTreeSet<_> = folders.into_iter().filter_map(search_root).collect();
    for overlay in roots.iter().flat_map(|root| overlays_below(root)) {
        let own_file = file_in(&overlay.folder).and_then(|file| file.canonicalize().ok());
        if own_file.is_some_and(|file| given.contains(&file)) {
            continue;
        }
        let old_texts =
            Vec::from_iter(overlay.resources.iter().filter_map(|file| changed.get(file)));
        let is_renamed = |name: &&String| old_texts.iter().any(|text| text.contains(name.as_str()));
        if let Some(name) = overlay.picked_images.iter().find(is_renamed) {
            fail!("{} picks {name} from a base that would be edited, and would lose its tag", overlay.name.display();
                "name that overlay too, or a folder that holds all of them");
        }
    }
    Ok(())
}

/// Where to look for the overlays of a base in `folder`: in its checkout, or else beside it.
fn search_root(folder: &Path) -> Option<PathBuf> {
    let base = folder.ancestors().find(|folder| file_in(folder).is_some())?;
    let checkout = base.ancestors().find(|folder| folder.join(".git").exists());
    let beside = base.parent().filter(|folder| *folder != Path::new("/"));
    Some(checkout.or(beside).unwrap_or(base).to_owned())
}
