//! Tells a document's data from its labels, schemas and documentation, where `image` is no image field.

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    Data,
    /// Labels and selectors, where a key called `image` is only a label.
    Labels,
    /// A CRD's schema, where only a default takes effect.
    Schema,
    Documentation,
}

impl Zone {
    /// The zone of the value of `key`, in a mapping of this zone.
    pub(super) fn below(self, key: &str) -> Self {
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
