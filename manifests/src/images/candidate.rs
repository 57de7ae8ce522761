//! What looks like an image reference, and whether it is one.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use kbake_common::reference::canonical_registry;
use serde::Serialize;

use super::mapping::Mapping;
use super::name::{Written, is_public};
use crate::setting_names::{KEEP, MAP};

#[derive(Debug)]
pub(super) struct Candidate {
    /// The whole reference.
    pub(super) text: String,
    pub(super) evidence: Evidence,
    pub(super) part: Part,
    /// Where the name, which is the part that moves, is spelled in the text.
    pub(super) span: Range<usize>,
    /// Where the scalar that holds it starts in the text.
    pub(super) scalar: usize,
    /// Where the name is in that scalar's value.
    pub(super) in_value: Range<usize>,
}

/// How much of a name a candidate's span holds. A split name gives a candidate for each half.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    /// The registry, and any path up to `tail`.
    Head {
        tail: String,
    },
    Tail {
        tail: String,
    },
}

/// What its surroundings say about a reference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// It is the value of an image field.
    Field,
    /// It is an image field with a bare word, which is Docker Hub's unless other fields have a registry.
    Word,
    /// It is a field that is known to hold the start of names.
    Prefix,
    /// Its flag, variable or key speaks of an image.
    Labelled,
    Unlabelled,
    /// It has the form of `redis:7`, but so have `redis:6379` and `system:node`.
    Faint,
    Against(Reason),
}

/// Why something that looks like an image reference did not move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    UnknownHost,
    NoHost,
    LabelKey,
    MappingKey,
    Split,
    Shared,
    Prefix,
    Placeholder,
    Pattern,
    Url,
    Documentation,
    Kept,
    NoRule,
}

impl Reason {
    /// Whether a cluster might still pull it from the old place, against the user's wish.
    pub fn needs_a_look(self) -> bool {
        !matches!(self, Self::Url | Self::Documentation | Self::Kept | Self::NoRule)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownHost => {
                return write!(
                    f,
                    "its host is not a known registry; if it is one, name it in {MAP}"
                );
            }
            Self::NoHost => "it names no registry; if it is an image, write docker.io/NAME:TAG",
            Self::LabelKey => {
                "it could be a label key or an API version; if it is an image, give it a tag"
            }
            Self::MappingKey => "it is a key, and only values move",
            Self::Split => "its registry or its tag is not beside it",
            Self::Shared => "an anchor shares it with a value that is no image",
            Self::Prefix => "it is only the start of image names, so those cannot be listed",
            Self::Placeholder => "it is a placeholder that another tool fills in",
            Self::Pattern => "it is a pattern that matches images",
            Self::Url => "it is a URL",
            Self::Documentation => "it is in documentation or a comment",
            Self::Kept => return write!(f, "{KEEP} covers it"),
            Self::NoRule => "no option covers it",
        })
    }
}

/// What the run as a whole says about registries and images.
pub(super) struct Known {
    hosts: HashSet<String>,
    names: HashSet<String>,
    /// The same names, each with its tag and digest.
    versions: HashSet<String>,
}

pub(super) enum Verdict {
    Image,
    Doubtful(Reason),
    Unrelated,
}

impl Known {
    pub(super) fn new<'s>(
        mapping: &Mapping,
        candidates: impl Iterator<Item = &'s Candidate>,
    ) -> Self {
        let fields = candidates.filter(|candidate| candidate.evidence == Evidence::Field);
        let texts: HashSet<_> = fields.map(|field| field.text.as_str()).collect();
        let images = || texts.iter().map(|text| Written::new(text));
        let names: HashSet<_> = images().map(|image| image.full_name()).collect();
        let versions = images().map(|image| image.full_name() + image.version).collect();
        let hosts = names.iter().filter_map(|name| name.split('/').next()).chain(mapping.hosts());
        Self { hosts: hosts.map(str::to_owned).collect(), names, versions }
    }

    pub(super) fn judge(&self, candidate: &Candidate) -> Verdict {
        let image = Written::new(&candidate.text);
        let labelled = match candidate.evidence {
            Evidence::Field => return Verdict::Image,
            Evidence::Prefix => return Verdict::Doubtful(Reason::Prefix),
            Evidence::Against(reason) => return Verdict::Doubtful(reason),
            evidence => evidence == Evidence::Labelled,
        };
        let versioned = !image.version.is_empty();
        let in_a_field = || self.names.contains(&image.full_name());
        let Some(host) = image.host().map(canonical_registry) else {
            let certain = match (versioned, image.name.contains('/')) {
                (true, true) => labelled || in_a_field(),
                // A service is often named as its image is, so the name alone proves nothing.
                (true, false) => {
                    labelled || self.versions.contains(&(image.full_name() + image.version))
                }
                (false, has_user) => labelled && has_user && in_a_field(),
            };
            return match candidate.evidence {
                _ if certain => Verdict::Image,
                Evidence::Faint => Verdict::Unrelated,
                _ => Verdict::Doubtful(Reason::NoHost),
            };
        };
        // A company's domain can be its registry, and the prefix of its label keys too.
        let like_a_key = !versioned && !host.contains(':') && !image.path().contains('/');
        match (is_public(&host), self.hosts.contains(&host)) {
            (false, true) if like_a_key && !labelled && !in_a_field() => {
                Verdict::Doubtful(Reason::LabelKey)
            }
            (true, _) | (_, true) => Verdict::Image,
            _ if versioned || labelled => Verdict::Doubtful(Reason::UnknownHost),
            _ => Verdict::Unrelated,
        }
    }
}
