//! Reads what a kustomization refers to, and adds entries to its `images`.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use crate::images::{FoundImage, RawReference};
use crate::problem::Problem;
use crate::text_file::TextFile;
use crate::yaml::{self, Node, Splice};

/// The keys by which the images of a build can differ from those in its files.
const CHANGING_KEYS: [&str; 8] = [
    "helmCharts",
    "imageTags",
    "images",
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "replacements",
    "transformers",
];

/// What kbake needs to know of a `kustomization.yaml`.
#[derive(Debug)]
pub struct Kustomization {
    /// Its resources, bases and components: paths relative to its folder, or URLs.
    pub resources: Vec<String>,
    /// Every text in it that may be the path of a file, wherever it stands.
    pub possible_files: Vec<String>,
    /// Those of them from which it makes Secrets.
    pub secret_files: Vec<String>,
    /// Whether only a build can tell which images it gives.
    pub changes_images: bool,
    /// The names by which its `images` pick images.
    pub picked_images: Vec<String>,
    /// The folder of its charts, if it renders any.
    pub chart_home: Option<String>,
    /// Whether it is a component, which cannot be built by itself.
    pub is_component: bool,
}

impl Kustomization {
    /// The names that kustomize looks for in a folder.
    pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

    /// Reads `file`.
    pub fn parse(file: &TextFile) -> Result<Self> {
        let roots = yaml::parse(file.text()).map_err(|problem| file.error_for(problem))?;
        let get = |key: &str| roots.first()?.get(key);
        let lists = ["resources", "bases", "components"].into_iter().filter_map(get);
        let images = get("images").map(Node::items).unwrap_or_default();
        let chart_home = get("helmGlobals").and_then(|globals| globals.get_text("chartHome"));
        Ok(Self {
            resources: lists
                .flat_map(Node::items)
                .filter_map(Node::text)
                .map(str::to_owned)
                .collect(),
            possible_files: roots.iter().flat_map(paths_in).collect(),
            secret_files: get("secretGenerator").map(paths_in).unwrap_or_default(),
            changes_images: CHANGING_KEYS.into_iter().any(|key| get(key).is_some()),
            picked_images: images
                .iter()
                .filter_map(|entry| entry.get_text("name"))
                .map(str::to_owned)
                .collect(),
            chart_home: get("helmCharts").map(|_| chart_home.unwrap_or("charts").to_owned()),
            is_component: get("kind").and_then(Node::text) == Some("Component"),
        })
    }

    /// `file` with a `newName` for each of `images` that moves, so that kustomize renames what kbake cannot edit.
    pub fn rename<'i>(
        file: &TextFile,
        images: impl IntoIterator<Item = &'i FoundImage>,
    ) -> Result<TextFile> {
        let names = |image: &'i FoundImage| {
            let destination = image.destination.as_deref().filter(|_| !image.is_artifact)?;
            Some((RawReference::new(&image.source).name, RawReference::new(destination).name))
        };
        let mut renames: BTreeMap<_, _> = images.into_iter().filter_map(names).collect();
        let text = file.text();
        let roots = yaml::parse(text).map_err(|problem| file.error_for(problem))?;
        let Some(root) = roots.first().filter(|_| !renames.is_empty()) else {
            return Ok(file.clone());
        };

        let mut splices = Vec::new();
        for entry in root.get_items("images") {
            let new_name = entry.get_text("name").and_then(|name| renames.remove(name));
            if let Some(new_name) = new_name.filter(|_| entry.get("newName").is_none()) {
                splices.extend(yaml::insert_entry(text, entry, "newName", new_name));
            }
        }
        if !renames.is_empty() {
            splices.extend(append(text, root, &renames));
        }
        let edited = yaml::splice(text, splices).ok().filter(|edited| yaml::parse(edited).is_ok());
        let edited = edited.ok_or_else(|| file.error_for(Problem::unconfirmed(root.span.start)))?;
        Ok(file.with_text(edited))
    }
}

/// Each scalar below `node`. A generator's file can be written as `KEY=PATH`.
fn paths_in(node: &Node<'_>) -> Vec<String> {
    let own =
        node.text().filter(|text| !text.contains('\n')).and_then(|text| text.rsplit('=').next());
    let children = node.items().iter().chain(node.entries().iter().map(|entry| &entry.value));
    own.map(str::to_owned).into_iter().chain(children.flat_map(paths_in)).collect()
}

/// Adds an entry for each of `renames` at the end of `images`, where it sees what the others have done.
fn append(text: &str, root: &Node<'_>, renames: &BTreeMap<&str, &str>) -> Option<Splice> {
    let line_break = yaml::line_break(text);
    let in_flow = |(name, new_name)| format!(r#"{{"name": "{name}", "newName": "{new_name}"}}"#);
    let flow = renames.iter().map(in_flow).join(", ");
    let block = |indent: &str| {
        let entry = |(name, new_name)| {
            format!("{line_break}{indent}- name: {name}{line_break}{indent}  newName: {new_name}")
        };
        String::from_iter(renames.iter().map(entry))
    };
    let after_line = |at: usize, new: String| {
        let end = yaml::line_end(text, text[..at].trim_end().len());
        Some((end..end, new))
    };
    let Some((_, list)) = root.find("images") else {
        if root.is_flow_mapping() {
            return yaml::insert_entry(text, root, "images", &format!("[{flow}]"));
        }
        return after_line(root.span.end, format!("{line_break}images:{}", block("")));
    };
    let span = list.value.span.clone();
    match list.value.items().last() {
        None if span.is_empty() => after_line(list.key.span.end, block("")),
        None => Some((span, format!("[{flow}]"))),
        Some(last) if text[span.start..].starts_with('[') => {
            Some((last.span.end..last.span.end, format!(", {flow}")))
        }
        Some(last) => {
            let dash = text[..last.span.start].rfind('-')?;
            after_line(last.span.end, block(&text[yaml::line_start(text, dash)..dash]))
        }
    }
}
