//! What a key, a flag or a variable's name says about its value.

/// Endings of names whose value is a prefix of image names.
const PREFIXES: &[&str] =
    &["registry", "registries", "hub", "prefix", "repos", "mirror", "mirrors"];
/// Endings of names whose value is a setting, even one that is about images.
const SETTINGS: &[&str] = &[
    "addr", "address", "digest", "dir", "endpoint", "features", "file", "format", "host", "mode",
    "path", "policy", "secret", "secrets", "tag", "type", "version",
];

/// The kind of value that a key, a flag or a variable holds, going by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    /// An image, as under `--sidecar-image`.
    Image,
    /// The name mentions images, but the value can be a service for them, as under `IMAGE_CACHE`.
    AboutImages,
    /// Certainly a prefix of image names, as under `hub` or `imageRegistry`.
    ImagePrefix,
    /// A registry that may be a prefix of image names, as under `--default-registry`.
    Registry,
    Other,
}

impl Label {
    pub(super) fn of(name: &str) -> Self {
        let ends_with = |word: &&str| {
            let start = name.len().checked_sub(word.len());
            start
                .is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(word.as_bytes()))
        };
        // An operator's `RELATED_IMAGE_` is followed by a component's name, which can be any word.
        if name.starts_with("RELATED_IMAGE_") || ["image", "images", "img"].iter().any(ends_with) {
            Self::Image
        } else if PREFIXES.iter().any(ends_with) {
            let is_for_images =
                mentions(name, "image") || name.trim_start_matches('-').eq_ignore_ascii_case("hub");
            if is_for_images { Self::ImagePrefix } else { Self::Registry }
        } else if mentions(name, "image") && !SETTINGS.iter().any(ends_with) {
            Self::AboutImages
        } else {
            Self::Other
        }
    }

    pub(super) fn says_image(self) -> bool {
        matches!(self, Self::Image | Self::AboutImages)
    }

    pub(super) fn says_prefix(self) -> bool {
        matches!(self, Self::ImagePrefix | Self::Registry)
    }

    /// Resolves [`Self::AboutImages`] for one word of the value.
    pub(super) fn for_word(self, word: &str) -> Self {
        match self {
            Self::AboutImages if is_address(word) => Self::Other,
            Self::AboutImages => Self::Image,
            _ => self,
        }
    }
}

/// Whether `word` reads as `host:port`. A number below HTTP's port is likelier a major version.
pub(super) fn is_address(word: &str) -> bool {
    word.split_once(':').is_some_and(|(host, port)| {
        !host.contains('/') && port.parse::<u16>().is_ok_and(|port| port >= 80)
    })
}

/// Whether `text` holds `word`, in any case.
pub(super) fn mentions(text: &str, word: &str) -> bool {
    text.as_bytes().windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
