//! Walks a document, and collects everything in it that looks like an image reference.

use std::collections::HashSet;
use std::ops::Range;

use super::candidate::{Candidate, Evidence, Part, Reason};
use super::fields;
use super::label::{Label, mentions};
use super::name::Written;
use super::split::{self, Split};
use super::words;
use super::zone::Zone;
use crate::problem::{Found, Problem};
use crate::yaml::{self, Kind, Node, Offsets};

/// How many times YAML is looked for within a string of YAML.
const MAX_EMBEDDING: usize = 3;

/// The candidates in a text of YAML or JSON, in its order.
pub(super) fn candidates(text: &str) -> Found<Vec<Candidate>> {
    Walk::run(text, &yaml::parse(text)?, 0)
}

struct Walk<'t> {
    text: &'t str,
    embedding: usize,
    /// Whether the document at hand is kubeadm's configuration.
    in_kubeadm_file: bool,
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

impl<'t> Walk<'t> {
    fn run(text: &'t str, roots: &[Node<'_>], embedding: usize) -> Found<Vec<Candidate>> {
        let mut walk = Self {
            text,
            embedding,
            in_kubeadm_file: false,
            found: Vec::new(),
            other_uses: HashSet::new(),
        };
        for root in roots {
            walk.in_kubeadm_file = root.get_text("kind") == Some("ClusterConfiguration");
            walk.node(root, Place { key: "", label: "", zone: Zone::Data, aliased: false })?;
        }
        let Self { mut found, other_uses, .. } = walk;
        settle_words(&mut found);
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
        let is_data = place.zone == Zone::Data;
        let split = Split::of(mapping, place.key).filter(|_| is_data && !place.aliased);
        for entry in mapping.entries() {
            if entry.is_merge() {
                self.node(&entry.value, place)?;
                continue;
            }
            let key = entry.name();
            if is_data && key.contains(':') {
                self.key(&entry.key, key)?;
            }
            if let Some(split) =
                split.as_ref().filter(|it| [it.head_key, it.tail_key].contains(&key))
            {
                self.half(split, key, &entry.value)?;
                continue;
            }
            if is_data && self.field(mapping, key, &entry.value, place.key)? {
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

    /// Records the half of `split` that `node` holds.
    fn half(&mut self, split: &Split<'_>, key: &str, node: &Node<'_>) -> Found<()> {
        let tail = split.tail.to_owned();
        let (part, length) = match key == split.head_key {
            true => (Part::Head { tail }, split.head.len()),
            false => (Part::Tail { tail }, split.tail.len()),
        };
        self.record(node, [(split.text.clone(), 0..length, split.evidence, part)])
    }

    /// Records a field that holds one reference or one prefix, and says whether it was one.
    fn field(
        &mut self,
        mapping: &Node<'_>,
        key: &str,
        node: &Node<'_>,
        parent: &str,
    ) -> Found<bool> {
        let Some(written) = node.text().filter(|_| !node.is_null()) else { return Ok(false) };
        let value = written.trim();
        let (text, length, evidence) = if split::is_prefix(key, value, self.in_kubeadm_file, parent)
        {
            (value.to_owned(), value.len(), Evidence::Prefix)
        } else if fields::is_image_field(parent, key)
            && let Some(evidence) = fields::judge(value, key, mapping, parent)
        {
            (fields::whole(value, key, mapping), name_length(value), evidence)
        } else {
            return Ok(false);
        };
        let start = written.len() - written.trim_start().len();
        self.record(node, [(text, start..start + length, evidence, Part::Whole)])?;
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
        let found = words::references(value, label);
        let has_key = found.iter().any(|(range, _)| is_before_colon(&value[range.end..]));
        let Some(inner) = self.embedded(value, has_key, place) else {
            return self.words(node, value, found);
        };
        self.record(node, inner.into_iter().map(|it| (it.text, it.span, it.evidence, it.part)))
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
    /// `has_key` says that a reference in it may be a key.
    fn embedded(&self, value: &str, has_key: bool, place: Place<'_>) -> Option<Vec<Candidate>> {
        let structured = value.contains('\n') || value.starts_with(['{', '[']);
        // JSON may escape its slashes, which hides a reference from a search by words.
        let escaped = || value.trim_start().starts_with(['{', '[']) && value.contains("\\/");
        if !structured
            || place.aliased
            || self.embedding == MAX_EMBEDDING
            || !(has_key || mentions(value, "image") || escaped())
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
                (
                    text.to_owned(),
                    range.start..range.start + name_length(text),
                    evidence,
                    Part::Whole,
                )
            }),
        )
    }

    /// Records references, each with the range of its name in the value of `node`.
    fn record(
        &mut self,
        node: &Node<'_>,
        found: impl IntoIterator<Item = (String, Range<usize>, Evidence, Part)>,
    ) -> Found<()> {
        let (mut offsets, scalar) = (Offsets::new(self.text, node), node.resolved().span.start);
        for (text, name, evidence, part) in found {
            let span = offsets.find(name.clone()).ok_or_else(|| Problem::unconfirmed(scalar))?;
            self.found.push(Candidate { text, evidence, part, span, scalar, in_value: name });
        }
        Ok(())
    }
}

/// Where a document keeps registries apart from names, a bare word is the end of a name too.
fn settle_words(found: &mut [Candidate]) {
    let assembles = found.iter().any(|candidate| {
        candidate.part != Part::Whole
            || matches!(candidate.evidence, Evidence::Prefix | Evidence::Against(Reason::Split))
    });
    for candidate in found.iter_mut().filter(|candidate| candidate.evidence == Evidence::Word) {
        candidate.evidence =
            if assembles { Evidence::Against(Reason::Split) } else { Evidence::Field };
    }
}

/// Whether the text after a word makes that word a key.
fn is_before_colon(rest: &str) -> bool {
    match rest.as_bytes() {
        [b'"' | b'\'', b':', ..] | [b':'] => true,
        [b':', next, ..] => next.is_ascii_whitespace(),
        _ => false,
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
