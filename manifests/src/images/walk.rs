//! Walks a document, and collects everything in it that looks like an image reference.

use std::collections::HashSet;
use std::ops::Range;

use super::candidate::{Candidate, Evidence, Reason};
use super::fields;
use super::label::{Label, mentions};
use super::name::Written;
use super::words;
use crate::problem::{Found, Problem};
use crate::yaml::{self, Kind, Node, Offsets};

/// How many times YAML is looked for within a string of YAML.
const MAX_EMBEDDING: usize = 3;

/// The last words of keys that hold text for people.
const PROSE: &[&str] = &[
    "README",
    "_example",
    "alm-examples",
    "description",
    "documentation",
    "help",
    "md",
    "message",
    "note",
    "notes",
    "summary",
];

/// The candidates in a text of YAML or JSON, in its order.
pub(super) fn candidates(text: &str) -> Found<Vec<Candidate>> {
    Walk::run(text, &yaml::parse(text)?, 0)
}

struct Walk<'t> {
    text: &'t str,
    embedding: usize,
    found: Vec<Candidate>,
    /// Anchored scalars that are used as something other than an image.
    other_uses: HashSet<usize>,
}

/// Where in a document a node is.
#[derive(Clone, Copy)]
struct Place<'n> {
    /// The nearest key above it.
    key: &'n str,
    /// The name that introduces it: its key, its flag or its variable.
    label: &'n str,
    zone: Zone,
    aliased: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Zone {
    Data,
    /// Keys are the user's own here, so `image` is no field.
    Labels,
    /// A CRD's schema, where only a default takes effect.
    Schema,
    Documentation,
}

impl Zone {
    fn below(self, key: &str) -> Self {
        let last_word = || key.rsplit(['/', '.']).next().unwrap_or(key);
        match (self, key) {
            (Self::Schema, "default") => Self::Data,
            (Self::Schema | Self::Documentation, _) => self,
            (_, "openAPIV3Schema") => Self::Schema,
            _ if PROSE.contains(&last_word()) => Self::Documentation,
            (_, "labels" | "matchLabels" | "nodeSelector" | "selector") => Self::Labels,
            _ => self,
        }
    }
}

impl<'t> Walk<'t> {
    fn run(text: &'t str, roots: &[Node<'_>], embedding: usize) -> Found<Vec<Candidate>> {
        let mut walk = Self { text, embedding, found: Vec::new(), other_uses: HashSet::new() };
        for root in roots {
            walk.node(root, Place { key: "", label: "", zone: Zone::Data, aliased: false })?;
        }
        let Self { mut found, other_uses, .. } = walk;
        // An anchored scalar is seen once for each use, and the best evidence counts.
        found.sort_by_key(|candidate| (candidate.span.start, candidate.evidence));
        found.dedup_by_key(|candidate| candidate.span.start);
        for candidate in found.iter_mut().filter(|candidate| !candidate.text.contains(['/', ':'])) {
            // In `name: &n nginx` and `image: *n`, a new image would be a new name too.
            if other_uses.contains(&candidate.scalar) {
                candidate.evidence = Evidence::Against(Reason::Shared);
            }
        }
        Ok(found)
    }

    fn node(&mut self, node: &Node<'_>, place: Place<'_>) -> Found<()> {
        let place = Place { aliased: place.aliased || node.is_alias(), ..place };
        match &node.resolved().kind {
            Kind::Scalar(value, _) => self.scalar(node, value, place),
            Kind::Sequence(items) => {
                let mut label = place.label;
                for item in items {
                    self.node(item, Place { label, ..place })?;
                    let flag = item
                        .text()
                        .filter(|word| word.starts_with('-') && !word.contains(['=', ' ']));
                    label = flag.unwrap_or(place.label);
                }
                Ok(())
            }
            _ => self.mapping(node, place),
        }
    }

    fn mapping(&mut self, mapping: &Node<'_>, place: Place<'_>) -> Found<()> {
        for entry in mapping.entries() {
            if entry.is_merge() {
                self.node(&entry.value, place)?;
                continue;
            }
            let key = entry.name();
            if place.zone == Zone::Data && key.contains(':') {
                self.key(&entry.key, key)?;
            }
            if place.zone == Zone::Data
                && fields::is_image_field(place.key, key)
                && self.field(mapping, key, &entry.value, place.key)?
            {
                continue;
            }
            let label = match key {
                _ if place.zone == Zone::Labels => "",
                "value" | "default" => mapping.get_text("name").unwrap_or(place.key),
                // Beside an `image`, a `repository` is the start of its name.
                "repository" | "repo" if mapping.get("image").is_some() => "prefix",
                _ => key,
            };
            // A ConfigMap's keys are its author's, and a single word is no prose under any of them.
            let is_setting = place.key == "data"
                && entry.value.text().is_some_and(|text| !text.trim().contains([' ', '\n']));
            let zone = if is_setting { place.zone } else { place.zone.below(key) };
            self.node(&entry.value, Place { key, label, zone, ..place })?;
        }
        Ok(())
    }

    /// Records a key that is a reference with a tag. Moving it could make two keys one.
    fn key(&mut self, node: &Node<'_>, key: &str) -> Found<()> {
        let whole = 0..key.len();
        let is_reference = Written::new(key).has_valid_version()
            && words::references(key, Label::Other) == [(whole.clone(), Evidence::Unlabelled)];
        let found = is_reference.then_some((whole, Evidence::Against(Reason::MappingKey)));
        self.words(node, key, found.into_iter().collect())
    }

    /// Records an image field, and says whether its value was one reference.
    fn field(
        &mut self,
        mapping: &Node<'_>,
        key: &str,
        node: &Node<'_>,
        parent: &str,
    ) -> Found<bool> {
        let Some(value) = node.text().filter(|_| !node.is_null()) else { return Ok(false) };
        let Some(evidence) = fields::judge(value.trim(), key, mapping, parent) else {
            return Ok(false);
        };
        let start = value.len() - value.trim_start().len();
        self.record(
            node,
            [(
                fields::whole(value.trim(), key, mapping),
                start..start + name_length(value.trim()),
                evidence,
            )],
        )?;
        Ok(true)
    }

    fn scalar(&mut self, node: &Node<'_>, value: &str, place: Place<'_>) -> Found<()> {
        if matches!(place.zone, Zone::Schema | Zone::Documentation) {
            return self.prose(node, value);
        }
        let label = Label::of(place.label);
        if node.is_shared() && !label.says_image() {
            self.other_uses.insert(node.resolved().span.start);
        }
        if let Some(inner) = self.embedded(value, place) {
            return self.record(
                node,
                inner.into_iter().map(|inner| (inner.text, inner.span, inner.evidence)),
            );
        }
        self.words(node, value, words::references(value, label))
    }

    fn prose(&mut self, node: &Node<'_>, value: &str) -> Found<()> {
        // Most of a large manifest is the prose of schemas, so look closely only where a tag can be.
        let may_be_tag =
            |at: usize| value.as_bytes().get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
        if !memchr::memchr_iter(b':', value.as_bytes()).any(may_be_tag) {
            return Ok(());
        }
        let found = words::references(value, Label::Other).into_iter().map(|(range, _)| range);
        let found = found.filter(|range| words::is_unmistakable(&value[range.clone()]));
        self.words(
            node,
            value,
            found.map(|range| (range, Evidence::Against(Reason::Documentation))).collect(),
        )
    }

    /// The candidates in a string that is itself a manifest or a configuration with images.
    fn embedded(&self, value: &str, place: Place<'_>) -> Option<Vec<Candidate>> {
        let structured = value.contains('\n') || value.starts_with(['{', '[']);
        // JSON may escape its slashes, which hides a reference from a search by words.
        let escaped = || value.trim_start().starts_with(['{', '[']) && value.contains("\\/");
        if !structured
            || place.aliased
            || self.embedding == MAX_EMBEDDING
            || !(mentions(value, "image") || escaped())
        {
            return None;
        }
        let roots = yaml::parse(value).ok().filter(|roots| roots.iter().all(is_data))?;
        Walk::run(value, &roots, self.embedding + 1).ok()
    }

    fn words(
        &mut self,
        node: &Node<'_>,
        value: &str,
        found: Vec<(Range<usize>, Evidence)>,
    ) -> Found<()> {
        self.record(
            node,
            found.into_iter().map(|(range, evidence)| {
                let text = &value[range.clone()];
                (text.to_owned(), range.start..range.start + name_length(text), evidence)
            }),
        )
    }

    /// Records references, each with the range of its name in the value of `node`.
    fn record(
        &mut self,
        node: &Node<'_>,
        found: impl IntoIterator<Item = (String, Range<usize>, Evidence)>,
    ) -> Found<()> {
        let (mut offsets, scalar) = (Offsets::new(self.text, node), node.resolved().span.start);
        for (text, name, evidence) in found {
            let span = offsets.find(name.clone()).ok_or_else(|| Problem::unconfirmed(scalar))?;
            self.found.push(Candidate { text, evidence, span, scalar, in_value: name });
        }
        Ok(())
    }
}

/// The length of the part that can move. Something with no name is still reported, and whole.
fn name_length(text: &str) -> usize {
    Some(Written::new(text).name.len()).filter(|&length| length > 0).unwrap_or(text.len())
}

/// Whether a tree is data, and not a script or a template that happens to parse.
fn is_data(root: &Node<'_>) -> bool {
    let is_odd =
        |entry: &yaml::Entry<'_>| entry.key.text().is_none_or(|key| key.contains([' ', '=']));
    root.is_null()
        || (root.text().is_none()
            && root.search(&|node| node.entries().iter().any(is_odd)).is_none())
}
