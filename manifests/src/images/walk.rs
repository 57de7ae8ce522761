//! Walks a document, and collects everything in it that looks like an image reference.

use std::collections::HashSet;
use std::ops::Range;

use super::candidate::{Candidate, Evidence, Part};
use super::fields::ImageField;
use super::findings::{Reason, Severity};
use super::label::{Label, mentions};
use super::name::RawReference;
use super::purpose::Purpose;
use super::split::{self, SplitName};
use super::zone::Zone;
use super::{artifacts, overrides, words};
use crate::problem::{Problem, TextResult};
use crate::yaml::{self, Kind, Node, Offsets};

/// How many levels of YAML inside a YAML string are searched.
const MAX_EMBEDDING: usize = 3;

/// The candidates in a text of YAML or JSON, in its order.
pub(super) fn candidates(text: &str) -> TextResult<Vec<Candidate>> {
    Walk::run(text, &yaml::parse(text)?, 0)
}

#[derive(Default)]
struct Walk<'t> {
    text: &'t str,
    /// How many YAML strings enclose `text`.
    embedding: usize,
    /// Whether the current document is kubeadm's configuration.
    in_kubeadm_file: bool,
    /// Whether the current document can be a kustomization, which need not have a `kind`.
    in_kustomization: bool,
    found: Vec<Candidate>,
    /// The offsets of anchored scalars that are used as something other than an image.
    other_uses: HashSet<usize>,
}

/// What encloses a node.
#[derive(Clone, Copy)]
struct Surroundings<'n> {
    /// The nearest key above the node.
    key: &'n str,
    /// The name that introduces the node: its key, its flag or its variable.
    label: &'n str,
    zone: Zone,
    /// Whether the walk reached the node through an alias, and not where it is written.
    aliased: bool,
}

impl<'t> Walk<'t> {
    fn run(text: &'t str, roots: &[Node<'_>], embedding: usize) -> TextResult<Vec<Candidate>> {
        let mut walk = Self { text, embedding, ..Self::default() };
        for root in roots {
            let kind = root.get_text("kind");
            walk.in_kubeadm_file = kind == Some("ClusterConfiguration");
            walk.in_kustomization = matches!(kind, None | Some("Kustomization" | "Component"));
            let first = walk.found.len();
            walk.node(root, Surroundings { key: "", label: "", zone: Zone::Data, aliased: false })?;
            walk.replace_found(first, artifacts::find(root))?;
        }
        let Self { mut found, other_uses, .. } = walk;
        resolve_bare_words(&mut found);
        // In `name: &n nginx` and `image: *n`, an edit of the anchor would change the name too.
        let is_also_a_name = |candidate: &Candidate| {
            let rest = text.get(candidate.span.end..).unwrap_or_default();
            other_uses.contains(&candidate.scalar)
                && !candidate.text.contains('/')
                && !rest.starts_with([':', '@'])
        };
        for candidate in found.iter_mut().filter(|candidate| is_also_a_name(candidate)) {
            if let Some(alias) = candidate.alias.clone() {
                (candidate.scalar, candidate.span) = (alias.start, alias);
            }
        }
        keep_strongest_uses(&mut found);
        for candidate in &mut found {
            if is_also_a_name(candidate) {
                let severity = Severity::error_if(candidate.evidence == Evidence::Field);
                candidate.evidence = Evidence::Stays(severity, Reason::Shared);
            }
        }
        Ok(found)
    }

    /// Records `exact` candidates, in place of those since `first` that the same scalars gave as free text.
    fn replace_found(
        &mut self,
        first: usize,
        exact: Vec<(&Node<'_>, Candidate)>,
    ) -> TextResult<()> {
        if exact.is_empty() {
            return Ok(());
        }
        let scalars: HashSet<_> =
            exact.iter().map(|(node, _)| node.resolved().span.start).collect();
        self.found.extract_if(first.., |found| scalars.contains(&found.scalar)).for_each(drop);
        exact.into_iter().try_for_each(|(node, candidate)| self.record(node, [candidate]))
    }

    fn node(&mut self, node: &Node<'_>, around: Surroundings<'_>) -> TextResult<()> {
        let around = Surroundings { aliased: around.aliased || node.is_alias(), ..around };
        let first = self.found.len();
        match &node.resolved().kind {
            Kind::Scalar(value, _) => self.scalar(node, value, around)?,
            Kind::Sequence(items) => self.sequence(items, around)?,
            _ => self.mapping(node, around)?,
        }
        // Most nodes hold no reference, so the purpose is worked out only for those that do.
        if self.found.len() > first {
            let purposes = [Purpose::of_collection(node), Purpose::of_name(around.label)];
            let push_targets = Purpose::of_build_fields(node);
            for candidate in &mut self.found[first..] {
                candidate.purpose =
                    push_targets.get(&candidate.scalar).copied().or(candidate.purpose);
                purposes.into_iter().for_each(|purpose| set_purpose(candidate, purpose));
            }
        }
        Ok(())
    }

    fn sequence(&mut self, items: &[Node<'_>], around: Surroundings<'_>) -> TextResult<()> {
        let mut label = around.label;
        for item in items {
            self.node(item, Surroundings { label, ..around })?;
            // In a list of arguments, a flag with no `=` labels the next item.
            let flag =
                item.text().filter(|word| word.starts_with('-') && !word.contains(['=', ' ']));
            label = flag.unwrap_or(around.label);
        }
        Ok(())
    }

    fn mapping(&mut self, mapping: &Node<'_>, around: Surroundings<'_>) -> TextResult<()> {
        let is_data = around.zone == Zone::Data;
        if is_data
            && around.key == "images"
            && let Some(found) = overrides::find(mapping, self.in_kustomization)
        {
            return found
                .into_iter()
                .try_for_each(|(node, candidate)| self.record(node, [candidate]));
        }
        let split = SplitName::of(mapping, around.key).filter(|_| is_data && !around.aliased);
        // With merge keys expanded, so that an inherited name gets this mapping's own tag.
        for entry in mapping.merged_entries() {
            let (key, value) = (entry.name(), &entry.value);
            if is_data && key.contains(':') {
                self.key(&entry.key, key)?;
            }
            if let Some(split) = &split
                && [split.head_key, split.tail_key].contains(&key)
            {
                self.half(split, key, value)?;
                continue;
            }
            if is_data && self.field(mapping, key, value, around.key)? {
                continue;
            }
            let label = match key {
                _ if around.zone == Zone::Labels => "",
                "value" | "default" => mapping.get_text("name").unwrap_or(around.key),
                // Beside an `image`, a `repository` is the start of its name.
                "repository" | "repo" if mapping.get("image").is_some() => "prefix",
                _ => key,
            };
            // One word in a ConfigMap is a setting, even under a key such as `description`.
            let is_setting = around.key == "data"
                && value.text().is_some_and(|text| !text.trim().contains([' ', '\n']));
            let zone = if is_setting { around.zone } else { around.zone.below(key) };
            let is_inherited = entry.key.span.start < mapping.resolved().span.start;
            let aliased = around.aliased || is_inherited;
            self.node(value, Surroundings { key, label, zone, aliased })?;
        }
        Ok(())
    }

    /// Records a key that is a reference with a tag. It stays, since a move could make two keys equal.
    fn key(&mut self, node: &Node<'_>, key: &str) -> TextResult<()> {
        let whole = 0..key.len();
        let is_reference = RawReference::new(key).has_valid_version()
            && words::references(key, Label::Other) == [(whole.clone(), Evidence::Unlabelled)];
        let evidence = Evidence::Stays(Severity::Warning, Reason::MappingKey);
        self.words(node, key, is_reference.then_some((whole, evidence)))
    }

    /// Records the half of `split` that `node` holds.
    fn half(&mut self, split: &SplitName<'_>, key: &str, node: &Node<'_>) -> TextResult<()> {
        let tail = split.tail.to_owned();
        let (part, length) = if key == split.head_key {
            (Part::Head(tail), split.head.len())
        } else {
            (Part::Tail(tail), split.tail.len())
        };
        self.record(
            node,
            [Candidate { part, ..Candidate::new(&split.text, 0..length, split.evidence) }],
        )
    }

    /// Records a field that holds one reference or one prefix, and returns whether it was one.
    fn field(
        &mut self,
        mapping: &Node<'_>,
        key: &str,
        node: &Node<'_>,
        parent: &str,
    ) -> TextResult<bool> {
        let Some(written) = node.text().filter(|_| !node.is_null()) else { return Ok(false) };
        let value = written.trim();
        let start = written.len() - written.trim_start().len();
        let candidate = if split::is_prefix(key, value, self.in_kubeadm_file, parent) {
            Candidate::new(value, start..start + value.len(), Evidence::PrefixField)
        } else if let Some(field) = ImageField::new(value, key, mapping, parent)
            && let Some(evidence) = field.judge()
        {
            let name = start..start + name_length(value);
            let defaults_to_latest = field.defaults_to_latest();
            let alias = node.is_alias().then(|| node.span.clone());
            Candidate {
                defaults_to_latest,
                alias,
                ..Candidate::new(&field.reference(), name, evidence)
            }
        } else {
            return Ok(false);
        };
        self.record(node, [candidate]).map(|()| true)
    }

    fn scalar(&mut self, node: &Node<'_>, value: &str, around: Surroundings<'_>) -> TextResult<()> {
        if matches!(around.zone, Zone::Schema | Zone::Documentation) {
            return self.prose(node, value);
        }
        let label = Label::of(around.label);
        if node.is_shared() && !label.says_image() {
            self.other_uses.insert(node.resolved().span.start);
        }
        let found = words::references(value, label);
        let has_key = found.iter().any(|(range, _)| is_before_colon(&value[range.end..]));
        match self.embedded(value, has_key, around) {
            // The embedded document is this scalar's value, so its spans are ranges of that value.
            Some(inner) => self.record(
                node,
                inner.into_iter().map(|found| Candidate { in_value: found.span.clone(), ..found }),
            ),
            None => self.words(node, value, found),
        }
    }

    /// Records the unmistakable references in a text for people, so that they get a note.
    fn prose(&mut self, node: &Node<'_>, value: &str) -> TextResult<()> {
        // Most of a large manifest is the prose of schemas, so look closely only where a tag can be.
        let may_be_tag =
            |at: usize| value.as_bytes().get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
        if !memchr::memchr_iter(b':', value.as_bytes()).any(may_be_tag) {
            return Ok(());
        }
        let ranges = words::references(value, Label::Other).into_iter().map(|(range, _)| range);
        let ranges = ranges.filter(|range| words::is_unmistakable(&value[range.clone()]));
        self.words(node, value, ranges.map(|range| (range, words::DOCUMENTATION)))
    }

    /// The candidates in `value`, if that is itself a YAML or JSON document that may name images.
    ///
    /// `has_key` says that a reference in it may be a key.
    fn embedded(
        &self,
        value: &str,
        has_key: bool,
        around: Surroundings<'_>,
    ) -> Option<Vec<Candidate>> {
        let is_structured = value.contains('\n') || value.starts_with(['{', '[']);
        // JSON may escape its slashes, which hides a reference from a search by words.
        let has_escapes = || value.trim_start().starts_with(['{', '[']) && value.contains("\\/");
        if !is_structured
            || around.aliased
            || self.embedding == MAX_EMBEDDING
            || !(has_key || mentions(value, "image") || has_escapes())
        {
            return None;
        }
        let roots = yaml::parse(value).ok().filter(|roots| roots.iter().all(is_data))?;
        Walk::run(value, &roots, self.embedding + 1).ok()
    }

    /// Records references that were found in `value`, the free text of `node`.
    fn words(
        &mut self,
        node: &Node<'_>,
        value: &str,
        found: impl IntoIterator<Item = (Range<usize>, Evidence)>,
    ) -> TextResult<()> {
        let candidate = |(range, evidence): (Range<usize>, Evidence)| {
            let text = &value[range.clone()];
            let is_host = evidence == Evidence::RegistrySetting;
            let length = if is_host { text.len() } else { name_length(text) };
            let mut candidate = Candidate::new(text, range.start..range.start + length, evidence);
            set_purpose(&mut candidate, Purpose::of_preceding_text(&value[..range.start]));
            candidate
        };
        self.record(node, found.into_iter().map(candidate))
    }

    /// Finds where in the document each candidate in the scalar `node` is spelled, and keeps it.
    fn record(
        &mut self,
        node: &Node<'_>,
        found: impl IntoIterator<Item = Candidate>,
    ) -> TextResult<()> {
        let (mut offsets, scalar) = (Offsets::new(self.text, node), node.resolved().span.start);
        let mut previous = (0..0, 0..0);
        for candidate in found {
            // `offsets` only goes forward, and an embedded anchor can give one name twice.
            if candidate.in_value != previous.0 {
                let span = offsets.find(candidate.in_value.clone());
                previous =
                    (candidate.in_value.clone(), span.ok_or_else(|| Problem::unconfirmed(scalar))?);
            }
            self.found.push(Candidate { span: previous.1.clone(), scalar, ..candidate });
        }
        Ok(())
    }
}

/// Gives `candidate` the `purpose`, unless something nearer to it has given it one.
fn set_purpose(candidate: &mut Candidate, purpose: Option<Purpose>) {
    let is_field =
        matches!(candidate.evidence, Evidence::Field | Evidence::BareWord | Evidence::PrefixField)
            || candidate.part != Part::Whole;
    let has_version = candidate.evidence != Evidence::RegistrySetting
        && RawReference::new(&candidate.text).has_valid_version();
    let purpose = purpose.filter(|purpose| purpose.applies_to(is_field, has_version));
    candidate.purpose = candidate.purpose.or(purpose);
}

/// Decides whether the bare words in image fields are Docker Hub images.
///
/// In a document that keeps registries in fields of their own, they are likely the ends of names.
fn resolve_bare_words(found: &mut [Candidate]) {
    let has_split_names = found.iter().any(|candidate| {
        candidate.part != Part::Whole
            || matches!(
                candidate.evidence,
                Evidence::PrefixField | Evidence::Stays(_, Reason::Split)
            )
    });
    for candidate in found.iter_mut().filter(|candidate| candidate.evidence == Evidence::BareWord) {
        candidate.evidence = if has_split_names {
            Evidence::Stays(Severity::Warning, Reason::Split)
        } else {
            Evidence::Field
        };
    }
}

/// An anchored scalar is found once for each use. This keeps the use with the strongest evidence,
/// and equally strong uses that give the name another tag.
fn keep_strongest_uses(found: &mut Vec<Candidate>) {
    fn strength(candidate: &Candidate) -> (bool, Evidence) {
        (matches!(candidate.purpose, Some(Purpose::NotPulled(..))), candidate.evidence)
    }
    found.sort_by(|a, b| {
        let order =
            |found: &Candidate| (found.span.start, strength(found), !found.defaults_to_latest);
        order(a).cmp(&order(b)).then_with(|| a.text.cmp(&b.text))
    });
    found.dedup_by(|next, kept| {
        let is_other_image = strength(next) == (false, Evidence::Field) && next.text != kept.text;
        next.span.start == kept.span.start && !is_other_image
    });
}

/// Whether the text after a word makes that word a key.
fn is_before_colon(rest: &str) -> bool {
    match rest.as_bytes() {
        [b'"' | b'\'', b':', ..] | [b':'] => true,
        [b':', next, ..] => next.is_ascii_whitespace(),
        _ => false,
    }
}

/// The length of a reference without its tag. A text with no name counts whole, to be reported.
fn name_length(text: &str) -> usize {
    Some(RawReference::new(text).name.len()).filter(|&length| length > 0).unwrap_or(text.len())
}

/// Whether a tree is data, and not a script or a template that happens to parse as YAML.
fn is_data(root: &Node<'_>) -> bool {
    let is_odd =
        |entry: &yaml::Entry<'_>| entry.key.text().is_none_or(|key| key.contains([' ', '=']));
    root.is_null()
        || (root.text().is_none()
            && root.search(&|node| node.entries().iter().any(is_odd)).is_none())
}
