//! A node of a parsed document. Its accessors see through anchors, aliases and merge keys.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

#[derive(Debug)]
pub(crate) struct Node<'a> {
    /// The node's bytes, without its anchor and tag. For a block scalar, also without its header.
    pub(crate) span: Range<usize>,
    pub(crate) kind: Kind<'a>,
}

#[derive(Debug)]
pub(crate) enum Kind<'a> {
    Scalar(Cow<'a, str>, Style),
    Sequence(Vec<Node<'a>>),
    Mapping {
        entries: Vec<Entry<'a>>,
        flow: bool,
    },
    /// A node with an anchor, as in `&name value`.
    Anchor(Rc<Node<'a>>),
    /// A use of an anchored node, as in `*name`.
    Alias(Rc<Node<'a>>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    /// A block scalar, or a plain one tagged `!!str`: a string, written with no escapes.
    Verbatim,
}

#[derive(Debug)]
pub(crate) struct Entry<'a> {
    pub(crate) key: Node<'a>,
    pub(crate) value: Node<'a>,
}

impl<'a> Node<'a> {
    /// The node that an anchor or alias stands for, and otherwise this one.
    pub(crate) fn resolved(&self) -> &Self {
        match &self.kind {
            Kind::Anchor(node) | Kind::Alias(node) => node,
            _ => self,
        }
    }

    pub(crate) fn is_alias(&self) -> bool {
        matches!(self.kind, Kind::Alias(_))
    }

    /// Whether this is an anchor or an alias.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Anchor(_) | Kind::Alias(_))
    }

    pub(crate) fn is_mapping(&self) -> bool {
        matches!(self.resolved().kind, Kind::Mapping { .. })
    }

    pub(crate) fn is_flow_mapping(&self) -> bool {
        matches!(self.resolved().kind, Kind::Mapping { flow: true, .. })
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.scalar(), Some(("" | "~" | "null" | "Null" | "NULL", Style::Plain)))
    }

    pub(crate) fn scalar(&self) -> Option<(&str, Style)> {
        match &self.resolved().kind {
            Kind::Scalar(value, style) => Some((value, *style)),
            _ => None,
        }
    }

    /// A scalar's value, whatever its type.
    pub(crate) fn text(&self) -> Option<&str> {
        self.scalar().map(|(value, _)| value)
    }

    /// A sequence's items. Other nodes have none.
    pub(crate) fn items(&self) -> &[Self] {
        match &self.resolved().kind {
            Kind::Sequence(items) => items,
            _ => &[],
        }
    }

    /// A mapping's entries as they are written. Other nodes have none.
    pub(crate) fn entries(&self) -> &[Entry<'a>] {
        match &self.resolved().kind {
            Kind::Mapping { entries, .. } => entries,
            _ => &[],
        }
    }

    /// A mapping's entries with its merge keys expanded.
    pub(crate) fn merged_entries(&self) -> Vec<&Entry<'a>> {
        let mut entries: Vec<_> = self.entries().iter().filter(|entry| !entry.is_merge()).collect();
        if entries.len() < self.entries().len() {
            let mut seen: HashSet<_> = entries.iter().map(|entry| entry.name()).collect();
            let inherited = self.merged().flat_map(Self::merged_entries);
            entries.extend(inherited.filter(|entry| seen.insert(entry.name())));
        }
        entries
    }

    /// The entry for `key`, and the mapping in which it is written.
    pub(crate) fn find(&self, key: &str) -> Option<(&Self, &Entry<'a>)> {
        // Of two equal keys, Kubernetes reads the last.
        let own = self.entries().iter().rfind(|entry| entry.name() == key);
        own.map(|entry| (self.resolved(), entry))
            .or_else(|| self.merged().find_map(|base| base.find(key)))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        self.find(key).map(|(_, entry)| &entry.value)
    }

    pub(crate) fn get_text(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }

    /// The items of the sequence under `key`, if there is one.
    pub(crate) fn get_items(&self, key: &str) -> &[Self] {
        self.get(key).map(Self::items).unwrap_or_default()
    }

    /// The first node, from this one down, for which `wanted` holds. Aliases are not followed.
    pub(crate) fn search(&self, wanted: &impl Fn(&Self) -> bool) -> Option<&Self> {
        if wanted(self) {
            return Some(self);
        }
        if self.is_alias() {
            return None;
        }
        let pairs = self.entries().iter().flat_map(|entry| [&entry.key, &entry.value]);
        self.items().iter().chain(pairs).find_map(|child| child.search(wanted))
    }

    /// The mappings that this one's merge keys name.
    fn merged(&self) -> impl Iterator<Item = &Self> {
        self.entries().iter().filter(|entry| entry.is_merge()).flat_map(
            |Entry { value, .. }| {
                if value.is_mapping() { std::slice::from_ref(value) } else { value.items() }
            },
        )
    }
}

impl Entry<'_> {
    /// The key's text. A key that is a collection has none.
    pub(crate) fn name(&self) -> &str {
        self.key.text().unwrap_or_default()
    }

    pub(crate) fn is_merge(&self) -> bool {
        self.key.scalar() == Some(("<<", Style::Plain))
    }
}
