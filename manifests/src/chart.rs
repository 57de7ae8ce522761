//! Works on what `helm template` prints. Running Helm is the caller's part.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};

use crate::text_file::TextFile;
use crate::yaml::{self, Node, Splice};

/// The line that Helm puts before what each of a chart's files has given.
const SOURCE: &str = "---\n# Source: ";

/// Kubernetes' own kinds that have no namespace. The API server ignores the namespace of any other such kind.
const CLUSTER_SCOPED: &[&str] = &[
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

/// The part of `Chart.yaml` that identifies a chart.
#[derive(Debug)]
pub struct ChartMetadata {
    /// The chart's name.
    pub name: String,
    /// The chart's version.
    pub version: String,
    /// The version of what it installs.
    pub app_version: Option<String>,
}

impl ChartMetadata {
    /// Reads what `helm show chart` prints.
    pub fn parse(text: &str) -> Result<Self> {
        let roots = yaml::parse(text).unwrap_or_default();
        let get = |key: &str| roots.first()?.get_text(key).map(str::to_owned);
        let (name, version) =
            get("name").zip(get("version")).context("the chart has no name and version")?;
        Ok(Self { name, version, app_version: get("appVersion") })
    }
}

/// The manifests that one run of Helm or kustomize has given.
#[derive(Debug)]
pub struct Rendering {
    documents: Vec<Document>,
}

#[derive(Debug)]
struct Document {
    text: String,
    /// `KIND/NAME`
    title: String,
    /// The events on which Helm creates the object, if it is a hook.
    hooks: Vec<String>,
}

impl Document {
    fn new(text: &str) -> Self {
        let roots = yaml::parse(text).unwrap_or_default();
        let root = roots.first();
        let metadata = root.and_then(|root| root.get("metadata"));
        let kind = root.and_then(|root| root.get_text("kind")).unwrap_or_default();
        let name = metadata.and_then(|metadata| metadata.get_text("name")).unwrap_or_default();
        let hooks =
            metadata.and_then(|metadata| metadata.get("annotations")?.get_text("helm.sh/hook"));
        let hooks = hooks.into_iter().flat_map(|list| list.split(','));
        let hooks = hooks.map(|hook| hook.trim().to_lowercase()).collect();
        Self { text: text.to_owned(), title: format!("{kind}/{name}"), hooks }
    }

    fn is_hook_only_for(&self, events: &[&str]) -> bool {
        let is_listed = |hook: &String| events.iter().any(|event| hook.contains(event));
        !self.hooks.is_empty() && self.hooks.iter().all(is_listed)
    }
}

impl Rendering {
    /// Cuts `text` into its documents.
    pub fn new(text: &str) -> Self {
        Self {
            documents: yaml::pieces(text)
                .into_iter()
                .map(|range| Document::new(&text[range]))
                .collect(),
        }
    }

    /// The manifests as one stream.
    pub fn text(&self) -> String {
        self.documents.iter().map(|document| &*document.text).collect()
    }

    /// Removes the tests that differ in the second rendering `again`, as one with a random name does.
    /// Returns their titles, and then those of the other objects that differ.
    pub fn compare(&mut self, again: &str) -> (Vec<String>, Vec<String>) {
        let again: HashSet<_> =
            yaml::pieces(again).into_iter().map(|range| &again[range]).collect();
        let differs = |document: &Document| !again.contains(&*document.text);
        let tests =
            self.remove(|document| differs(document) && document.is_hook_only_for(&["test"]));
        let others = self.documents.iter().filter(|document| differs(document));
        (tests, others.map(|document| document.title.clone()).collect())
    }

    /// Removes the hooks that no install or upgrade runs, but `kubectl apply` would. Returns their titles.
    pub fn remove_other_hooks(&mut self) -> Vec<String> {
        self.remove(|document| document.is_hook_only_for(&["delete", "rollback", "test"]))
    }

    fn remove(&mut self, unwanted: impl Fn(&Document) -> bool) -> Vec<String> {
        self.documents
            .extract_if(.., |document| unwanted(document))
            .map(|document| document.title)
            .collect()
    }

    /// Gives `namespace` to the objects that have none. Helm leaves that to the install.
    pub fn set_namespace(&mut self, namespace: &str) {
        let value = format!("{namespace:?}");
        for document in &mut self.documents {
            let text = &document.text;
            let roots = yaml::parse(text).unwrap_or_default();
            let items = roots.iter().flat_map(|root| root.get_items("items"));
            let splices =
                roots.iter().chain(items).filter_map(|object| namespace_for(text, object, &value));
            let splices = splices.collect();
            drop(roots);
            if let Ok(edited) = yaml::splice(text, splices) {
                document.text = edited;
            }
        }
    }

    /// The manifests as the files of a new chart, by their paths in it. Those under `templates` still need [`escape`].
    pub fn chart_files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::<_, String>::new();
        let mut path = "templates/manifests.yaml".to_owned();
        for Document { text, .. } in &self.documents {
            // A file of CRDs can hold several documents, of which only the first has the line.
            if let Some(source) = text.strip_prefix(SOURCE).and_then(|rest| rest.lines().next()) {
                path = path_in_new_chart(source);
            }
            *files.entry(path.clone()).or_default() += text;
        }
        files
    }
}

/// The edit that gives `object` the namespace `value`, if it needs one. An empty one is none.
fn namespace_for(text: &str, object: &Node<'_>, value: &str) -> Option<Splice> {
    let kind = object.get_text("kind")?;
    let metadata = object.get("metadata").filter(|_| !CLUSTER_SCOPED.contains(&kind))?;
    let Some((_, entry)) = metadata.find("namespace") else {
        return yaml::insert_entry(text, metadata, "namespace", value);
    };
    if entry.value.span.is_empty() {
        let after_colon = entry.key.span.end + text[entry.key.span.end..].find(':')? + 1;
        return Some((after_colon..after_colon, format!(" {value}")));
    }
    let is_empty = entry.value.is_null() || entry.value.text() == Some("");
    is_empty.then(|| (entry.value.span.clone(), value.to_owned()))
}

/// Where the new chart keeps what came from `source`, such as `app/charts/db/crds/a.yaml`.
fn path_in_new_chart(source: &str) -> String {
    // A chart's name is followed by `crds`, `templates`, or `charts` and another chart's name.
    let is_crd =
        source.split('/').skip(1).step_by(2).find(|folder| *folder != "charts") == Some("crds");
    let name = source.trim_end_matches(".yaml").replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("{}/{name}.yaml", if is_crd { "crds" } else { "templates" })
}

/// A template that Helm renders to exactly `file`, whose own `{{` is meant for another program.
///
/// Backticks end no YAML string, so the template is still YAML, and can be edited again.
pub fn escape(file: &TextFile) -> TextFile {
    file.with_text(file.text().replace("{{", "{{`{{`}}"))
}
