//! The entries of `images` in a kustomization, or in Flux's object of that name.
//!
//! Such an entry picks images by `name`, and gives them a `newName`, a `newTag` or a `digest`. Its
//! `name` must change exactly when those images are renamed, or it silently stops matching.

use super::candidate::{Candidate, Evidence};
use super::name::{RawReference, spell_version};
use crate::yaml::Node;

/// The candidates of `entry`, each with the scalar that spells it, if it is such an entry.
pub(super) fn find<'n, 'a>(
    entry: &'n Node<'a>,
    in_kustomization: bool,
) -> Option<Vec<(&'n Node<'a>, Candidate)>> {
    let (name, new_name) = (entry.get("name")?, entry.get("newName"));
    if new_name.is_none()
        && entry.get("newTag").is_none()
        && !(in_kustomization && entry.get("digest").is_some())
    {
        return None;
    }
    let digest = entry.get_text("digest").and_then(|digest| digest.parse().ok());
    let version = spell_version(entry.get_text("newTag"), digest);

    let candidate = |node: &'n Node<'a>, evidence| {
        let image = Some(RawReference::new(node.text()?)).filter(RawReference::has_valid_name)?;
        let version = if version.is_empty() { image.version } else { &version };
        Some((
            node,
            Candidate::new(&format!("{}{version}", image.name), 0..image.name.len(), evidence),
        ))
    };
    let selector = candidate(name, Evidence::Selector { has_new_name: new_name.is_some() });
    // `kustomize edit set image` repeats the name, which does not show that any file has that image.
    let is_repeated = new_name.is_some_and(|new_name| new_name.text() == name.text());
    let evidence = if is_repeated { Evidence::RepeatedName } else { Evidence::Field };
    Some(selector.into_iter().chain(new_name.and_then(|node| candidate(node, evidence))).collect())
}
