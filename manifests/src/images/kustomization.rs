//! Finds the entries of a kustomization that would put images past kbake.
//!
//! kbake edits files one by one and does not run kustomize. So it never sees a base outside its
//! inputs, and an `images` entry would stop matching an image that kbake has renamed.

use std::collections::HashSet;
use std::path::Path;

use super::findings::{LeftAlone, Reason, Severity};
use super::mapping::{Decision, Mapping};
use super::name::RawReference;
use crate::text_file::TextFile;
use crate::yaml::{self, Node};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Such entries in all the kustomizations among `files`.
pub(crate) fn unseen_images(files: &[TextFile], mapping: &Mapping) -> Vec<LeftAlone> {
    let mut kustomizations = files.iter().filter(|file| is_kustomization(file)).peekable();
    if kustomizations.peek().is_none() {
        return Vec::new();
    }
    let paths: Vec<_> = files.iter().filter_map(|file| file.path()?.canonicalize().ok()).collect();
    let inputs: HashSet<&Path> = paths.iter().flat_map(|path| path.ancestors()).collect();
    kustomizations.flat_map(|file| check(file, &inputs, mapping)).collect()
}

fn is_kustomization(file: &TextFile) -> bool {
    file.path().is_some_and(|path| FILE_NAMES.iter().any(|name| path.ends_with(name)))
}

/// `inputs` holds the run's files and the folders above them.
fn check(file: &TextFile, inputs: &HashSet<&Path>, mapping: &Mapping) -> Vec<LeftAlone> {
    let roots = yaml::parse(file.text()).unwrap_or_default();
    let list = |key| roots.iter().filter_map(move |root| root.get(key)).flat_map(Node::items);
    let folder = file.path().and_then(Path::parent).unwrap_or(Path::new(""));

    let is_outside = |entry: &&Node<'_>| {
        let path = folder.join(entry.text().unwrap_or_default()).canonicalize();
        !path.is_ok_and(|path| inputs.contains(path.as_path()))
    };
    let would_move = |name: &&Node<'_>| {
        let image = RawReference::new(name.text().unwrap_or_default());
        !mapping.moves_any() || matches!(mapping.decide(image), Decision::MoveTo(_))
    };
    let bases = ["resources", "bases", "components"].into_iter().flat_map(list).filter(is_outside);
    let charts = list("helmCharts").filter_map(|chart| chart.get("name"));
    let images = list("images").filter_map(|image| {
        [image.get("name"), image.get("newName")].into_iter().flatten().find(would_move)
    });
    let report = |entry: &Node<'_>| LeftAlone {
        file: file.name().to_owned(),
        line: file.line(entry.span.start),
        text: entry.text().unwrap_or_default().to_owned(),
        reason: Reason::Kustomization,
        severity: Severity::Error,
    };
    bases.chain(charts).chain(images).map(report).collect()
}
