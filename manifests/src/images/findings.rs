//! What a run reports: the images that it found, and the references that it could not move.

use std::collections::BTreeSet;
use std::fmt;

use derive_more::Display;
use kbake_common::reference::Reference;
use serde::Serialize;

use crate::setting_names::{KEEP, MAP};

/// What a run found in its manifests.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Findings {
    /// Each image once, in order of name.
    pub images: BTreeSet<FoundImage>,
    /// How many references moved.
    pub moved: usize,
    /// The references that did not move, in the order of the files.
    pub left_alone: Vec<LeftAlone>,
    /// The references whose images are missing from `images`, as the manifests do not spell them out.
    pub incomplete: Vec<Incomplete>,
}

/// An image that the manifests name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct FoundImage {
    /// The reference as the manifests write it.
    pub source: String,
    /// Its new name, if it moves.
    pub destination: Option<String>,
    /// Whether `source` is already in the registry that the rules move images to.
    #[serde(skip)]
    pub already_moved: bool,
    /// Whether it is a chart or another artifact, which no node pulls.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_artifact: bool,
}

impl FoundImage {
    /// The reference as the edited manifests write it.
    pub fn after_edit(&self) -> &str {
        self.destination.as_deref().unwrap_or(&self.source)
    }

    /// The source and the destination, parsed. `None` if either is not a valid reference.
    pub fn references(&self) -> Option<(Reference, Option<Reference>)> {
        let destination = self.destination.as_deref().map(str::parse).transpose();
        Some((self.source.parse().ok()?, destination.ok()?))
    }
}

/// Something that looks like an image reference, and did not move.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LeftAlone {
    pub file: String,
    pub line: usize,
    pub text: String,
    pub reason: Reason,
    pub severity: Severity,
}

/// A prefix of image names, or a name whose tag another program supplies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Incomplete {
    pub file: String,
    pub line: usize,
    pub text: String,
    /// The registry and path that the edited manifest has in its place.
    pub new_name: String,
    pub is_prefix: bool,
}

impl fmt::Display for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, text, is_prefix, .. } = self;
        let why = if *is_prefix {
            "is a prefix, and another program names the images below it"
        } else {
            "has no tag that kbake can read, so another program may supply one"
        };
        write!(f, "{file}:{line}: {text} {why}")
    }
}

/// How much it matters that a reference did not move. The most serious sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It is certainly an image, so the cluster would still pull from the old registry.
    Error,
    /// It may be an image.
    Warning,
    /// Nothing pulls it, or the user's rules do not ask for it to move.
    Note,
}

impl Severity {
    /// An error if `is_certain` that the reference is an image, and otherwise a warning.
    pub(super) fn error_if(is_certain: bool) -> Self {
        if is_certain { Self::Error } else { Self::Warning }
    }
}

/// Why something that looks like an image reference did not move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    #[display("its host is not a known registry; if it is one, name it in {MAP}")]
    UnknownHost,
    #[display("it names no registry; if it is an image, write docker.io/NAME:TAG")]
    NoHost,
    #[display("it could be a label key or an API version; if it is an image, give it a tag")]
    LabelKey,
    #[display("it is a key of a mapping, and kbake changes only values")]
    MappingKey,
    #[display(
        "a YAML anchor shares it with other values, which would change too; write it without the anchor"
    )]
    Shared,
    #[display(
        "the name is split over several fields, and kbake cannot find its registry and tag; write all of them in one mapping"
    )]
    Split,
    #[display("it is only a prefix of image names; a {MAP} rule for it moves it")]
    Prefix,
    #[display("it is a placeholder that another tool fills in")]
    Placeholder,
    #[display("it is a pattern that matches images")]
    Pattern,
    #[display(
        "a kustomization takes it from files that kbake was not given; name those too, or the kustomization alone to have it built"
    )]
    Kustomization,
    #[display("no input takes a chart from this repository; name its HelmReleases too")]
    UnusedRepository,
    #[display(
        "the charts of its repository move only together; write out the name of each, and give all of them one rule"
    )]
    SharedRepository,
    #[display("it looks like the place that a build pushes to")]
    Pushed,
    #[display("a policy compares images with it; check that the rule still fits")]
    Policy,
    #[display("it stands beside a login, which would be sent to the new registry")]
    Login,
    #[display("it is a URL or the address of a chart")]
    Url,
    #[display("it is in documentation or a comment")]
    Documentation,
    #[display("{KEEP} covers it")]
    Kept,
    #[display("no option asks for it to move")]
    NoRule,
}
