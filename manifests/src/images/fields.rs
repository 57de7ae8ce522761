//! Judges the value of an `image` field by the mapping that holds it.

use kbake_common::digest::Digest;
use kbake_common::reference::canonical_registry;

use super::candidate::Evidence;
use super::findings::{Reason, Severity};
use super::label::mentions;
use super::name::{RawReference, is_public, is_registry_host, spell_version};
use crate::yaml::Node;

/// Keys beside which `image` is a container image, and not a machine image or a picture.
const CONTAINER_KEYS: &[&str] =
    &["args", "command", "imagePullPolicy", "imageTag", "script", "tag", "version"];
/// Keys that hold the registry, so that an `image` beside them is only the end of a name.
const REGISTRY_KEYS: &[&str] = &["hub", "imageRegistry", "registry", "repo", "repository"];
const FILE_EXTENSIONS: &[&str] =
    &[".gif", ".ico", ".img", ".iso", ".jpeg", ".jpg", ".png", ".qcow2", ".svg", ".webp"];

const PLACEHOLDER: Evidence = Evidence::Stays(Severity::Warning, Reason::Placeholder);

/// A field that by its name holds one image.
pub(super) struct ImageField<'n> {
    value: &'n str,
    key: &'n str,
    mapping: &'n Node<'n>,
    /// Whether `mapping` is a container, a build step or an image volume.
    in_container: bool,
}

impl<'n> ImageField<'n> {
    /// The field `key` of `mapping`, which is the value of `parent`, if that is an image field.
    pub(super) fn new(
        value: &'n str,
        key: &'n str,
        mapping: &'n Node<'n>,
        parent: &str,
    ) -> Option<Self> {
        let is_image_field = matches!(
            (parent, key),
            (_, "image" | "baseImage") | ("image", "name" | "reference" | "repository")
        );
        is_image_field.then(|| {
            let in_container = mentions(parent, "container")
                || matches!(parent, "steps" | "sidecars" | "stepTemplate")
                || key == "reference";
            Self { value, key, mapping, in_container }
        })
    }

    /// The value, with any tag and digest that an operator or a chart keeps in other fields.
    pub(super) fn reference(&self) -> String {
        let (tag, digest) = version_fields(self.mapping, self.key == "baseImage");
        let has_own_version = !RawReference::new(self.value).version.is_empty();
        let tag = (!has_own_version).then_some(tag);
        let digest = digest.filter(|_| !self.value.contains('@'));
        [self.value, &spell_version(tag, digest)].concat()
    }

    /// Whether the runtime gets the value as it is, and so pulls `latest` if it has no tag.
    pub(super) fn defaults_to_latest(&self) -> bool {
        self.in_container && !self.has_neighbour(&["imageTag", "tag", "version"])
    }

    /// What the value is, or `None` if it is no single reference and should be read as free text.
    pub(super) fn judge(&self) -> Option<Evidence> {
        let (value, image) = (self.value, RawReference::new(self.value));
        let is_prose = value.contains(' ') && !value.contains("{{") && !self.in_container;
        if value.is_empty() || value.contains('\n') || is_prose {
            return None;
        }
        if value.contains("://") {
            return value.starts_with("ko://").then_some(PLACEHOLDER);
        }
        if value.contains(['*', '?', '!']) || value.contains(" | ") && !value.contains("{{") {
            return Some(Evidence::Stays(Severity::Warning, Reason::Pattern));
        }
        if self.key == "repository"
            && image.version.is_empty()
            && self.has_neighbour(&["name", "image"])
        {
            return Some(Evidence::Stays(Severity::Error, Reason::Prefix));
        }
        match image.host() {
            Some(host) => Some(self.judge_with_host(image, host)),
            None => self.judge_without_host(image),
        }
    }

    fn judge_with_host(&self, image: RawReference<'_>, host: &str) -> Evidence {
        let path = image.path();
        // A variable can stand for a whole `user/name`, and then Docker Hub adds no `library`.
        let can_move = is_made_of(path, "._-/")
            || (is_made_of(path, "._-/${}()") && !image.full_name().contains("/library/"));
        if !is_registry_host(host) || !can_move || path.is_empty() || path.ends_with('/') {
            return PLACEHOLDER;
        }
        // kops writes an AMI as `kope.io/name`. Another field of the run may yet name the host.
        let is_certain = self.in_container
            || self.is_no_machine_image()
            || host.contains(':')
            || is_public(&canonical_registry(host));
        if is_certain { Evidence::Field } else { Evidence::Labelled }
    }

    fn judge_without_host(&self, image: RawReference<'_>) -> Option<Evidence> {
        let Self { value, key, mapping, in_container } = *self;
        let is_word = image.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && image.name.contains(|c: char| c.is_ascii_lowercase());
        // Istio's injector replaces the image `auto`.
        if !is_word || !is_made_of(image.path(), "._-/") || value == "auto" {
            return (in_container || value.contains(['$', '{'])).then_some(PLACEHOLDER);
        }
        let is_something_else = matches!(value, "true" | "false" | "null" | "none")
            || FILE_EXTENSIONS.iter().any(|extension| value.ends_with(extension));
        if is_something_else && !in_container {
            return None;
        }
        // An empty registry field stands for a global one, so Istio's `pilot` is not on Docker Hub.
        let has_global_registry = !value.contains(['/', ':'])
            && REGISTRY_KEYS.iter().any(|other| *other != key && mapping.get(other).is_some());
        if self.has_neighbour(REGISTRY_KEYS) || has_global_registry {
            let is_image = in_container || self.is_no_machine_image();
            return Some(Evidence::Stays(Severity::error_if(is_image), Reason::Split));
        }
        if in_container {
            return Some(Evidence::Field);
        }
        // Azure's `Publisher:Offer:Sku:Version` is not a name and a tag.
        let is_valid = image.has_valid_name()
            && (image.version.is_empty()
                || image.has_valid_version()
                || value.contains(['$', '{']));
        if matches!(key, "name" | "repository") {
            // A chart can put a registry of its own before these, so they cannot be rewritten.
            let is_image = is_valid && (key == "repository" || self.has_neighbour(&["tag"]));
            return Some(Evidence::Stays(Severity::error_if(is_image), Reason::NoHost));
        }
        // Docker Hub's names have two segments at most. An AMI's can have more, or an account's number.
        let is_on_docker_hub = match image.name.split('/').count() {
            1 => self.is_no_machine_image(),
            2 if !image.name.starts_with(|c: char| c.is_ascii_digit()) => {
                self.is_no_machine_image()
            }
            _ => !image.version.is_empty(),
        };
        Some(if !(is_valid && is_on_docker_hub) {
            Evidence::Stays(Severity::Warning, Reason::NoHost)
        } else if value.contains(['/', ':', '@']) {
            Evidence::Field
        } else {
            Evidence::BareWord
        })
    }

    /// A machine image is a plain `image`, with no tag and none of a container's keys beside it.
    fn is_no_machine_image(&self) -> bool {
        !RawReference::new(self.value).version.is_empty()
            || self.key != "image"
            || self.has_neighbour(CONTAINER_KEYS)
    }

    /// Whether the mapping has another field among `keys` that is not empty.
    fn has_neighbour(&self, keys: &[&str]) -> bool {
        let is_set = |key: &&str| self.mapping.get(key).is_some_and(|node| node.text() != Some(""));
        keys.iter().filter(|key| **key != self.key).any(is_set)
    }
}

/// The tag, not yet checked, and the digest that the fields of `mapping` give its image.
///
/// `version` counts only if `version_is_tag`, since elsewhere it can be that of a chart.
pub(super) fn version_fields<'n>(
    mapping: &'n Node<'_>,
    version_is_tag: bool,
) -> (&'n str, Option<Digest>) {
    let text = |key| mapping.get(key).filter(|node| !node.is_null()).and_then(Node::text);
    let version = text("version").filter(|_| version_is_tag);
    // The field holds a tag, a digest, or both as `TAG@DIGEST`.
    let given = text("tag").or(text("imageTag")).or(version).unwrap_or_default();
    let (tag, digest_in_tag) = given.split_once('@').unwrap_or((given, given));
    // Cilium's chart has a `digest` that counts only on request.
    let digest_field = text("digest").filter(|_| text("useDigest") != Some("false"));
    let digest = [Some(digest_in_tag), digest_field]
        .into_iter()
        .flatten()
        .find_map(|text| text.parse().ok());
    (tag, digest.or_else(|| Digest::from_hex(text("sha")?).ok()))
}

/// Whether `text` has only letters, digits and the characters of `punctuation`.
fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
