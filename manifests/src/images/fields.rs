//! Judges the value of an `image` field by the mapping that holds it.

use kbake_common::digest::Digest;
use kbake_common::reference::{canonical_registry, is_registry, is_tag};

use super::candidate::{Evidence, Reason};
use super::label::mentions;
use super::name::{Written, is_public};
use crate::yaml::Node;

/// Keys beside which `image` is a container's, and not a machine's or a picture.
const COMPANIONS: &[&str] = &["args", "command", "imagePullPolicy", "script", "tag", "version"];
/// Keys beside which `image` is only the end of a name.
const REGISTRY_KEYS: &[&str] = &["hub", "imageRegistry", "registry", "repo", "repository"];
const PICTURES: &[&str] =
    &[".gif", ".ico", ".img", ".iso", ".jpeg", ".jpg", ".png", ".qcow2", ".svg", ".webp"];

/// Whether `key`, in a mapping that is the value of `parent`, holds one image.
pub(super) fn is_image_field(parent: &str, key: &str) -> bool {
    matches!(
        (parent, key),
        (_, "image" | "baseImage") | ("image", "name" | "reference" | "repository")
    )
}

/// The whole reference. An operator or a chart can have its tag and digest in other fields.
pub(super) fn whole(value: &str, key: &str, mapping: &Node<'_>) -> String {
    let version = mapping.get_text("version").filter(|_| key == "baseImage");
    let tag = mapping.get_text("tag").or(version).filter(|tag| is_tag(tag));
    let digest = mapping.get_text("digest").filter(|digest| digest.parse::<Digest>().is_ok());
    let mut whole = value.to_owned();
    if let Some(tag) = tag.filter(|_| Written::new(value).version.is_empty()) {
        whole.extend([":", tag]);
    }
    // Cilium's chart has a digest that counts only on request.
    let is_unused = mapping.get_text("useDigest") == Some("false");
    if let Some(digest) = digest.filter(|_| !value.contains('@') && !is_unused) {
        whole.extend(["@", digest]);
    }
    whole
}

/// What `value` is, or `None` if it is no single reference and should be read as free text.
pub(super) fn judge(value: &str, key: &str, mapping: &Node<'_>, parent: &str) -> Option<Evidence> {
    let image = Written::new(value);
    let against = |reason| Some(Evidence::Against(reason));
    let consists_of =
        |extra: &str| image.path().chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c));
    let has_any = |keys: &[&str]| {
        keys.iter().any(|other| {
            *other != key && mapping.get(other).is_some_and(|node| node.text() != Some(""))
        })
    };
    let in_container = mentions(parent, "container")
        || matches!(parent, "steps" | "sidecars" | "stepTemplate")
        || key == "reference";
    // A machine's image has no tag, and none of a container's keys around it.
    let vouched = || !image.version.is_empty() || key != "image" || has_any(COMPANIONS);

    if value.is_empty()
        || value.contains('\n')
        || (value.contains(' ') && !value.contains("{{") && !in_container)
    {
        return None;
    }
    if value.contains("://") {
        return against(Reason::Placeholder).filter(|_| value.starts_with("ko://"));
    }
    if value.contains(['*', '?', '!']) || value.contains(" | ") && !value.contains("{{") {
        return against(Reason::Pattern);
    }
    if key == "repository" && image.version.is_empty() && has_any(&["name", "image"]) {
        return against(Reason::Prefix);
    }
    if let Some(host) = image.host() {
        let real = is_registry(host) && (host.contains(['.', ':']) || host == "localhost");
        // A variable can stand for a whole `user/name`, and then Docker Hub adds no `library`.
        let movable = consists_of("._-/")
            || (consists_of("._-/${}()") && !image.full_name().contains("/library/"));
        let whole = !image.path().is_empty() && !image.path().ends_with('/');
        if !(real && movable && whole) {
            return against(Reason::Placeholder);
        }
        // kops writes an AMI as `kope.io/name`. The rest of the run may yet know the host.
        let certain =
            in_container || vouched() || host.contains(':') || is_public(&canonical_registry(host));
        return Some(if certain { Evidence::Field } else { Evidence::Labelled });
    }
    let is_word = image.name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && image.name.contains(|c: char| c.is_ascii_lowercase());
    // Istio's injector replaces `auto`, and only that.
    if !is_word || !consists_of("._-/") || value == "auto" {
        return against(Reason::Placeholder).filter(|_| in_container || value.contains(['$', '{']));
    }
    let is_something_else = matches!(value, "true" | "false" | "null" | "none")
        || PICTURES.iter().any(|end| value.ends_with(end));
    if is_something_else && !in_container {
        return None;
    }
    // An empty one defers to a global one, as in Istio, where `image: pilot` is not Docker Hub's.
    let defers = !value.contains(['/', ':'])
        && REGISTRY_KEYS.iter().any(|other| *other != key && mapping.get(other).is_some());
    if has_any(REGISTRY_KEYS) || defers {
        return against(Reason::Split);
    }
    if in_container {
        return Some(Evidence::Field);
    }
    // Azure's `Publisher:Offer:Sku:Version` is no name and tag.
    let valid = image.has_valid_name()
        && (image.version.is_empty() || image.has_valid_version() || value.contains(['$', '{']));
    // Docker Hub's names have two segments at most; an AMI's or a disk's can have more.
    let certain = match image.name.split('/').count() {
        // A chart can put a registry of its own before its `repository` or `name`.
        _ if !valid || matches!(key, "name" | "repository") => false,
        1 => vouched(),
        2 if !image.name.starts_with(|c: char| c.is_ascii_digit()) => vouched(),
        _ => !image.version.is_empty(),
    };
    match (certain, value.contains(['/', ':', '@'])) {
        (true, true) => Some(Evidence::Field),
        (true, false) => Some(Evidence::Word),
        (false, _) => against(Reason::NoHost),
    }
}
