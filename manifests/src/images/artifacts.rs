//! The OCI charts and artifacts that Flux's and Argo CD's objects name. They move as images do.
//!
//! A chart's name is in two halves: its repository's URL, and its own name. Flux keeps them in two
//! objects, so [`find`] records each half, and [`link`] joins them once all documents are read.

use std::collections::{HashMap, HashSet};

use kbake_common::digest::Digest;
use kbake_common::reference::{is_repository, is_tag};

use super::candidate::{Artifact, Candidate, Evidence, ObjectName, Part};
use super::findings::{Reason, Severity};
use super::mapping::{Decision, Mapping};
use super::name::{RawReference, spell_version};
use super::split::{divide, host_of_prefix};
use crate::yaml::Node;

const SCHEME: &str = "oci://";

/// A candidate, and the scalar that spells it.
type Found<'n, 'a> = (&'n Node<'a>, Candidate);

/// The artifacts, and the halves of charts' names, in one Kubernetes object.
pub(super) fn find<'n, 'a>(object: &'n Node<'a>) -> Vec<Found<'n, 'a>> {
    let Some(spec) = object.get("spec") else {
        return object.get_items("items").iter().flat_map(find).collect();
    };
    let group = object.get_text("apiVersion").and_then(|api| api.split('/').next());
    let metadata = |key| object.get("metadata")?.get_text(key).map(str::to_owned);
    let found = match (group.unwrap_or_default(), object.get_text("kind").unwrap_or_default()) {
        ("source.toolkit.fluxcd.io", "OCIRepository") => flux_artifact(spec),
        ("source.toolkit.fluxcd.io", "HelmRepository") => metadata("name").and_then(|name| {
            flux_repository(spec, ObjectName { name, namespace: metadata("namespace") })
        }),
        ("source.toolkit.fluxcd.io", "HelmChart") => flux_chart(spec, metadata("namespace")),
        ("helm.toolkit.fluxcd.io", "HelmRelease") => spec
            .get("chart")
            .and_then(|chart| flux_chart(chart.get("spec")?, metadata("namespace"))),
        ("argoproj.io", "Application" | "ApplicationSet") => {
            let spec =
                spec.get("template").and_then(|template| template.get("spec")).unwrap_or(spec);
            let sources = spec.get("source").into_iter().chain(spec.get_items("sources"));
            return sources.filter_map(argo_source).flatten().collect();
        }
        _ => None,
    };
    Vec::from_iter(found)
}

/// A candidate for the `HOST/PATH` in `url`, with `version` after it.
fn address<'n, 'a>(url: &'n Node<'a>, version: &str, artifact: Artifact) -> Option<Found<'n, 'a>> {
    let text = url.text()?;
    let start = if text.starts_with(SCHEME) { SCHEME.len() } else { 0 };
    let name = text[start..].trim_end_matches('/');
    host_of_prefix(name)?;
    let candidate =
        Candidate::new(&format!("{name}{version}"), start..start + name.len(), Evidence::Field);
    Some((url, Candidate { artifact: Some(artifact), ..candidate }))
}

/// A candidate for the name of a chart in `repository`.
fn chart<'n, 'a>(
    node: &'n Node<'a>,
    version: Option<&str>,
    repository: ObjectName,
) -> Option<Found<'n, 'a>> {
    let name = node.text().filter(|name| !name.is_empty() && name.trim() == *name)?;
    let text = format!("{name}{}", version.and_then(tag_of_version).unwrap_or_default());
    let artifact = Some(Artifact::Chart { repository, is_shared: node.is_shared() });
    Some((node, Candidate { artifact, ..Candidate::new(&text, 0..name.len(), Evidence::Field) }))
}

fn oci_url<'n, 'a>(spec: &'n Node<'a>) -> Option<&'n Node<'a>> {
    spec.get("url").filter(|url| url.text().is_some_and(|text| text.starts_with(SCHEME)))
}

/// Flux takes the `digest`, else the `semver` range, else the `tag`, else `latest`.
fn flux_artifact<'n, 'a>(spec: &'n Node<'a>) -> Option<Found<'n, 'a>> {
    let field = |key| spec.get("ref")?.get_text(key);
    let tag = field("tag");
    let version = match (field("digest"), field("semver")) {
        (Some(digest), _) => digest.parse().ok().map(|digest| spell_version(tag, Some(digest))),
        (None, Some(range)) => tag_of_version(range),
        // A patch has no `interval`, and leaves the `ref` to the object that it patches.
        _ if tag.is_none() && spec.get("interval").is_some() => Some(":latest".into()),
        _ => Some(spell_version(tag, None)),
    };
    address(oci_url(spec)?, &version.unwrap_or_default(), Artifact::Whole)
}

fn flux_repository<'n, 'a>(spec: &'n Node<'a>, name: ObjectName) -> Option<Found<'n, 'a>> {
    let (url, mut candidate) = address(oci_url(spec)?, "", Artifact::Repository(name))?;
    if spec.get("secretRef").is_some() {
        // That Secret can hold a bare password, which Flux would send to the new registry.
        candidate.artifact = None;
        candidate.evidence = Evidence::Stays(Severity::Warning, Reason::Login);
    }
    Some((url, candidate))
}

fn flux_chart<'n, 'a>(spec: &'n Node<'a>, namespace: Option<String>) -> Option<Found<'n, 'a>> {
    let source =
        spec.get("sourceRef").filter(|it| it.get_text("kind") == Some("HelmRepository"))?;
    let namespace = source.get_text("namespace").map(str::to_owned).or(namespace);
    let repository = ObjectName { name: source.get_text("name")?.to_owned(), namespace };
    chart(spec.get("chart")?, spec.get_text("version"), repository)
}

/// Argo CD writes a whole artifact with `oci://`, and a repository of OCI charts with no scheme.
fn argo_source<'n, 'a>(source: &'n Node<'a>) -> Option<Vec<Found<'n, 'a>>> {
    let (url, revision) = (source.get("repoURL")?, source.get_text("targetRevision"));
    if url.text()?.starts_with(SCHEME) {
        let revision = revision.unwrap_or_default().replace('+', "_");
        let is_range = revision.split('.').any(|part| part.eq_ignore_ascii_case("x"));
        let version = match revision.parse::<Digest>() {
            Ok(digest) => format!("@{digest}"),
            Err(_) if is_tag(&revision) && revision != "HEAD" && !is_range => {
                format!(":{revision}")
            }
            Err(_) => String::new(),
        };
        return Some(vec![address(url, &version, Artifact::Whole)?]);
    }
    // No object has such a name, so it joins just these two halves.
    let name = format!("{}/{}", url.text()?, source.get_text("chart")?);
    let repository = ObjectName { name, namespace: None };
    let tail = chart(source.get("chart")?, revision, repository.clone())?;
    Some(vec![address(url, "", Artifact::Repository(repository))?, tail])
}

/// The `:TAG` that Helm stores a chart's `version` under. A range such as `1.x` has none.
fn tag_of_version(version: &str) -> Option<String> {
    let numbers = version.trim_start_matches('v').split(['-', '+']).next()?.split('.');
    let is_exact = numbers.map(str::parse::<u64>).map(|number| number.is_ok()).eq([true; 3]);
    let tag = version.replace('+', "_");
    (is_exact && is_tag(&tag)).then(|| format!(":{tag}"))
}

/// Makes a split name of each chart and its repository, and drops the charts of other repositories.
pub(super) fn link(documents: &mut [Vec<Candidate>], mapping: &Mapping) {
    let mut repositories = HashMap::<String, HashSet<(Option<String>, String)>>::new();
    for candidate in documents.iter().flatten() {
        if let Some(Artifact::Repository(ObjectName { name, namespace })) = &candidate.artifact {
            let same_name = repositories.entry(name.clone()).or_default();
            same_name.insert((namespace.clone(), candidate.text.clone()));
        }
    }
    // kustomize or kubectl can supply a namespace later, so a missing one matches any.
    let urls_of = |wanted: &ObjectName| {
        let matches = |namespace: &Option<String>| {
            namespace.is_none() || wanted.namespace.is_none() || *namespace == wanted.namespace
        };
        let found = repositories.get(&wanted.name).into_iter().flatten();
        let mut urls =
            Vec::from_iter(found.filter(|(namespace, _)| matches(namespace)).map(|(_, url)| url));
        urls.sort();
        urls
    };

    let mut uses = HashMap::<(String, String), RepositoryUse>::new();
    for candidate in documents.iter().flatten() {
        let Some(Artifact::Chart { repository, is_shared }) = &candidate.artifact else { continue };
        for url in urls_of(repository) {
            let entry = uses.entry((repository.name.clone(), url.clone())).or_default();
            entry.add(url, &candidate.text, *is_shared, mapping);
        }
    }

    let join = |candidate: Candidate| match &candidate.artifact {
        Some(Artifact::Repository(repository)) => {
            let url = &candidate.text;
            vec![match uses.get(&(repository.name.clone(), url.clone())) {
                Some(used) => used.half(&candidate, url, &used.any_chart, Part::Head),
                None => {
                    let evidence = Evidence::Stays(Severity::Warning, Reason::UnusedRepository);
                    Candidate { evidence, ..candidate }
                }
            }]
        }
        Some(Artifact::Chart { repository, .. }) => {
            let in_repository = |url: &String| {
                let used = &uses[&(repository.name.clone(), url.clone())];
                used.half(&candidate, url, &candidate.text, Part::Tail)
            };
            urls_of(repository).into_iter().map(in_repository).collect()
        }
        _ => vec![candidate],
    };
    for candidates in documents.iter_mut().filter(|all| all.iter().any(|it| it.artifact.is_some()))
    {
        *candidates = std::mem::take(candidates).into_iter().flat_map(join).collect();
    }
}

/// The charts that are taken from one repository. It has one URL, so they move together or not at all.
#[derive(Default)]
struct RepositoryUse {
    /// One of the charts, with its tag.
    any_chart: String,
    /// The URL that each chart needs, or `None` for one that stays.
    new_urls: HashSet<Option<String>>,
    /// Whether a chart would get another name, which an anchor would give to other values too.
    renames_anchor: bool,
    /// Whether another tool fills in the name of a chart, which so cannot be copied.
    has_placeholder: bool,
}

impl RepositoryUse {
    fn add(&mut self, url: &str, chart: &str, is_shared: bool, mapping: &Mapping) {
        self.any_chart = chart.to_owned();
        self.has_placeholder |= !is_repository(name_of(chart));
        let Decision::MoveTo(moved) = mapping.decide(RawReference::new(&format!("{url}/{chart}")))
        else {
            self.new_urls.insert(None);
            return;
        };
        let name = name_of(chart);
        let (new_url, new_name) = divide(&moved, name);
        self.new_urls.insert(Some(new_url.to_owned()));
        self.renames_anchor |= is_shared && new_name != name;
    }

    /// `candidate` as one half of the name of `chart` at `url`.
    fn half(
        &self,
        candidate: &Candidate,
        url: &str,
        chart: &str,
        part: fn(String) -> Part,
    ) -> Candidate {
        let evidence = if self.has_placeholder || self.new_urls.len() > 1 {
            Evidence::Stays(Severity::Error, Reason::SharedRepository)
        } else if self.renames_anchor {
            Evidence::Stays(Severity::Error, Reason::Shared)
        } else {
            Evidence::Field
        };
        let part = part(name_of(chart).to_owned());
        Candidate { text: format!("{url}/{chart}"), evidence, part, ..candidate.clone() }
    }
}

/// A chart's name without its tag.
fn name_of(chart: &str) -> &str {
    chart.split_once(':').map_or(chart, |(name, _)| name)
}
