//! Decides whether a text that looks like an image reference is one.

use std::collections::HashSet;
use std::ops::Range;

use kbake_common::reference::canonical_registry;

use super::findings::{Reason, Severity};
use super::mapping::Mapping;
use super::name::{RawReference, is_public};
use super::purpose::Purpose;

/// A text in a manifest that looks like an image reference.
#[derive(Debug, Clone)]
pub(super) struct Candidate {
    /// The whole reference, with any tag and digest from neighbouring fields.
    pub(super) text: String,
    pub(super) evidence: Evidence,
    pub(super) part: Part,
    /// What the manifest uses the reference for, if its surroundings say so.
    pub(super) purpose: Option<Purpose>,
    /// Whether a missing tag means `latest`. Outside a container, a chart or an operator adds its own.
    pub(super) defaults_to_latest: bool,
    /// The bytes of the document that spell the name, which is the part that a move replaces.
    pub(super) span: Range<usize>,
    /// The offset in the document of the scalar that holds the reference.
    pub(super) scalar: usize,
    /// The range of the name in that scalar's parsed value.
    pub(super) in_value: Range<usize>,
    /// The bytes of the alias, if an image field gets its value through one.
    pub(super) alias: Option<Range<usize>>,
    /// What it is, if it is no container image.
    pub(super) artifact: Option<Artifact>,
}

impl Candidate {
    /// A candidate whose name is at `in_value`. The walk fills in its place in the document.
    pub(super) fn new(text: &str, in_value: Range<usize>, evidence: Evidence) -> Self {
        Self {
            text: text.to_owned(),
            evidence,
            part: Part::Whole,
            purpose: None,
            defaults_to_latest: false,
            span: 0..0,
            scalar: 0,
            in_value,
            alias: None,
            artifact: None,
        }
    }
}

/// Something in a registry that Flux or Argo CD pulls.
#[derive(Debug, Clone)]
pub(super) enum Artifact {
    /// An artifact or a chart whose whole name is in one URL.
    Whole,
    /// The URL of the chart repository with this name.
    Repository(ObjectName),
    /// The name of a chart. `is_shared` says that it is an anchor or an alias.
    Chart { repository: ObjectName, is_shared: bool },
}

#[derive(Debug, Clone)]
pub(super) struct ObjectName {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
}

/// How much of a name a candidate's span holds. A split name gives a candidate for each half.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    /// The registry, and any path that comes before the tail, whose text it holds.
    Head(String),
    /// The rest of the path, whose text it holds.
    Tail(String),
}

/// What the text around a candidate says about it. The strongest evidence sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// It is the value of an image field.
    Field,
    /// It is one word in an image field: a Docker Hub image, unless another field has its registry.
    BareWord,
    /// It is the `name` by which a kustomization picks images, and so follows the image fields.
    Selector { has_new_name: bool },
    /// It is a `newName` that is the same as its selector.
    RepeatedName,
    /// It is the value of a field that holds a prefix of image names, such as Istio's `hub`.
    PrefixField,
    /// The name of its flag, variable or key mentions an image.
    Labelled,
    /// It has a tag, and is on a line of a script that pulls images.
    Pulled,
    /// It has the form of a reference, and nothing around it says more.
    Unlabelled,
    /// It has the form of `redis:7`, but so have `redis:6379` and `system:node`.
    Faint,
    /// It is the value of a setting such as `REGISTRY`, and a prefix if its host is a known registry.
    RegistrySetting,
    /// It cannot be moved, whatever the rest of the run says.
    Stays(Severity, Reason),
}

/// The decision on a candidate.
pub(super) enum Verdict {
    Image,
    Stays(Severity, Reason),
    /// It is no image reference, and is not reported.
    Unrelated,
}

/// The registries and images that the image fields and the rules of a whole run name.
pub(super) struct KnownImages {
    hosts: HashSet<String>,
    names: HashSet<String>,
    /// The same names, each with its tag and digest.
    references: HashSet<String>,
}

impl KnownImages {
    pub(super) fn new<'s>(
        mapping: &Mapping,
        candidates: impl Iterator<Item = &'s Candidate>,
    ) -> Self {
        let fields = candidates.filter(|candidate| candidate.evidence == Evidence::Field);
        let texts: HashSet<_> = fields.map(|field| field.text.as_str()).collect();
        let images = || texts.iter().map(|text| RawReference::new(text));
        let names: HashSet<_> = images().map(|image| image.full_name()).collect();
        let references = images().map(|image| image.full_name() + image.version).collect();
        let hosts = names.iter().filter_map(|name| name.split('/').next()).chain(mapping.hosts());
        Self { hosts: hosts.map(str::to_owned).collect(), names, references }
    }

    pub(super) fn judge(&self, candidate: &Candidate) -> Verdict {
        let verdict = self.judge_by_form(candidate);
        let could_move = matches!(
            verdict,
            Verdict::Image | Verdict::Stays(Severity::Error, _) | Verdict::Stays(_, Reason::Prefix)
        );
        match candidate.purpose {
            Some(Purpose::NotPulled(severity, reason)) if could_move => {
                Verdict::Stays(severity, reason)
            }
            _ => verdict,
        }
    }

    fn judge_by_form(&self, candidate: &Candidate) -> Verdict {
        let image = RawReference::new(&candidate.text);
        match (candidate.evidence, image.host()) {
            (Evidence::Field | Evidence::RepeatedName, _) => Verdict::Image,
            (Evidence::Selector { .. }, _) if self.names.contains(&image.full_name()) => {
                Verdict::Image
            }
            (Evidence::Selector { has_new_name: true }, _) => Verdict::Unrelated,
            (Evidence::Selector { .. }, _) => {
                Verdict::Stays(Severity::Error, Reason::Kustomization)
            }
            (Evidence::PrefixField, _) => Verdict::Stays(Severity::Error, Reason::Prefix),
            (Evidence::Stays(severity, reason), _) => Verdict::Stays(severity, reason),
            (Evidence::RegistrySetting, host) => {
                if self.hosts.contains(&canonical_registry(host.unwrap_or(&candidate.text))) {
                    Verdict::Stays(Severity::Warning, Reason::Prefix)
                } else {
                    Verdict::Unrelated
                }
            }
            (evidence, Some(host)) => self.judge_with_host(image, host, evidence),
            (evidence, None) => self.judge_docker_hub_name(image, evidence),
        }
    }

    fn judge_docker_hub_name(&self, image: RawReference<'_>, evidence: Evidence) -> Verdict {
        let is_labelled = evidence == Evidence::Labelled;
        let is_in_a_field = self.names.contains(&image.full_name());
        let has_user = image.name.contains('/');
        let is_image = if image.version.is_empty() {
            is_labelled && has_user && is_in_a_field
        } else if has_user {
            is_labelled || is_in_a_field
        } else {
            // A service often has the name of its image, so the tag must match too.
            is_labelled || self.references.contains(&(image.full_name() + image.version))
        };
        if is_image {
            Verdict::Image
        } else if evidence == Evidence::Faint {
            Verdict::Unrelated
        } else {
            let is_pulled = evidence == Evidence::Pulled && (has_user || image.has_release_tag());
            Verdict::Stays(Severity::error_if(is_pulled || image.has_digest()), Reason::NoHost)
        }
    }

    fn judge_with_host(&self, image: RawReference<'_>, host: &str, evidence: Evidence) -> Verdict {
        let host = canonical_registry(host);
        let is_labelled = evidence == Evidence::Labelled;
        if is_public(&host) {
            return Verdict::Image;
        }
        if self.hosts.contains(&host) {
            // A company's domain can be its registry, and the prefix of its label keys too.
            let is_like_a_key =
                image.version.is_empty() && !host.contains(':') && !image.path().contains('/');
            if is_like_a_key && !is_labelled && !self.names.contains(&image.full_name()) {
                return Verdict::Stays(Severity::Warning, Reason::LabelKey);
            }
            return Verdict::Image;
        }
        if image.version.is_empty() && !is_labelled {
            return Verdict::Unrelated;
        }
        let is_certain =
            image.has_valid_version() && (is_labelled || can_only_be_an_image(image, &host));
        Verdict::Stays(Severity::error_if(is_certain), Reason::UnknownHost)
    }
}

/// Tells `corp.example/team/app:3` from a taint, a label selector and a Git repository with a branch.
fn can_only_be_an_image(image: RawReference<'_>, host: &str) -> bool {
    let is_no_registry = ["bitbucket.org", "github.com", "gitlab.com"].contains(&host)
        || host.ends_with("kubernetes.io")
        || host.ends_with("k8s.io");
    let tag = image.tag().unwrap_or_default();
    let is_version = tag == "latest" || tag.contains(|c: char| c.is_ascii_digit());
    // A label key has one segment after its domain, and no port.
    let is_no_label_key = image.path().contains('/') || host.contains(':');
    image.has_digest()
        || !is_no_registry && (image.has_release_tag() || is_version && is_no_label_key)
}
