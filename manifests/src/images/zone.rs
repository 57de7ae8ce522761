//! The parts of a document in which a reference means something else.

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
    /// Keys are the user's own here, so `image` is no field.
    Labels,
    /// A CRD's schema, where only a default takes effect.
    Schema,
    Documentation,
}

impl Zone {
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
