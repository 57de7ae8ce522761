//! Names that a chart or an operator puts together from several fields.

use kbake_common::digest::Digest;
use kbake_common::reference::{canonical_registry, is_registry, is_repository, is_tag};

use super::candidate::Evidence;
use super::label::mentions;
use super::name::{Written, is_public, kubernetes_root};
use crate::yaml::Node;

/// Keys that can hold only the start of a name.
const REGISTRY_KEYS: [&str; 3] = ["hub", "imageRegistry", "registry"];
/// Every key that can hold a part of a name, in the order of the parts.
const PART_KEYS: [&str; 7] =
    ["hub", "imageRegistry", "registry", "repo", "repository", "image", "name"];

/// An image that one mapping spells as `HEAD/TAIL`.
pub(super) struct Split<'n> {
    pub(super) head_key: &'static str,
    pub(super) tail_key: &'static str,
    pub(super) head: &'n str,
    /// Without any tag.
    pub(super) tail: &'n str,
    /// The whole reference.
    pub(super) text: String,
    pub(super) evidence: Evidence,
}

impl<'n> Split<'n> {
    /// The image of `mapping`, which is the value of `parent`, if both of its halves can be edited.
    pub(super) fn of(mapping: &'n Node<'_>, parent: &str) -> Option<Self> {
        let is_about_image = mentions(parent, "image");
        let part = |key: &'static str| {
            let value = mapping.get(key).filter(|node| !node.is_null())?.text()?;
            // A container has a name too.
            let counts = key != "name" || is_about_image && mapping.get("image").is_none();
            (counts && !value.is_empty()).then_some((key, value))
        };
        let [(head_key, head), (tail_key, tail)] =
            Vec::from_iter(PART_KEYS.into_iter().filter_map(part))[..]
        else {
            return None;
        };
        let (head, written) = (head.trim_end_matches('/'), Written::new(tail));
        let version = match written.version {
            "" => version(mapping, tail_key),
            own => own.to_owned(),
        };
        let text = format!("{head}/{}{version}", written.name);
        let is_image = match (head_key, tail_key) {
            // Istio takes an `image` with a slash as the whole name, and an outer `hub` for all images.
            ("hub", "image") => !tail.contains('/') && !matches!(parent, "" | "global" | "spec"),
            (_, tail_key) => matches!(tail_key, "image" | "name" | "repository"),
        };
        // With a tag that the chart supplies, no mirror could be given the right image.
        let is_image = is_image && Written::new(&text).has_valid_version();
        // An edit to what an anchor shares would reach other images too.
        let is_own =
            |key| mapping.entries().iter().any(|it| it.name() == key && !it.value.is_shared());
        let is_editable = !mapping.is_shared() && is_own(head_key) && is_own(tail_key);
        let host = host_of_prefix(head)?;
        if !(is_image && is_editable && written.host().is_none() && is_repository(written.name)) {
            return None;
        }
        // A `repo` can be one of git's.
        let is_certain = REGISTRY_KEYS.contains(&head_key) || is_public(&canonical_registry(host));
        Some(Self {
            head_key,
            tail_key,
            head,
            tail: written.name,
            text,
            evidence: if is_certain { Evidence::Field } else { Evidence::Labelled },
        })
    }
}

/// The tag and the digest that other fields of `mapping` give, with their `:` and `@`.
fn version(mapping: &Node<'_>, tail_key: &str) -> String {
    let text = |key| mapping.get(key).filter(|node| !node.is_null()).and_then(Node::text);
    // NVIDIA's `version` is a tag or a digest. Beside a `repository` alone, it can be a chart's.
    let given = text("tag").or(text("version").filter(|_| tail_key == "image")).unwrap_or_default();
    let (tag, pinned) = given.split_once('@').unwrap_or((given, given));
    let own = text("digest").filter(|_| text("useDigest") != Some("false"));
    let digest = [Some(pinned), own].into_iter().flatten().find_map(|it| it.parse().ok());
    let digest = digest.or_else(|| Digest::from_hex(text("sha")?).ok());
    let tag = if is_tag(tag) { format!(":{tag}") } else { String::new() };
    tag + &digest.map(|digest| format!("@{digest}")).unwrap_or_default()
}

/// Whether `value` is the start of names that the manifest does not spell out: Istio's `hub`, or
/// kubeadm's `imageRepository`. In a chart, the second is often one image.
pub(super) fn is_prefix(key: &str, value: &str, in_kubeadm_file: bool, parent: &str) -> bool {
    let is_kubeadms = || {
        in_kubeadm_file
            || parent == "clusterConfiguration"
            || kubernetes_root(&format!("{value}/x")).is_some_and(|(_, path)| path == "x")
    };
    (key == "hub" || key == "imageRepository" && is_kubeadms()) && host_of_prefix(value).is_some()
}

/// The host of `HOST[/PATH]`, if `prefix` has that form.
fn host_of_prefix(prefix: &str) -> Option<&str> {
    let (host, path) = prefix.split_once('/').map_or((prefix, None), |(it, path)| (it, Some(path)));
    let is_real = is_registry(host) && (host.contains(['.', ':']) || host == "localhost");
    (is_real && path.is_none_or(is_repository)).then_some(host)
}

/// The new head and tail of an image whose name becomes `name`. The tail stays if it can.
pub(super) fn divide<'a>(name: &'a str, tail: &str) -> (&'a str, &'a str) {
    let head = name.strip_suffix(tail).and_then(|head| head.strip_suffix('/'));
    let length = head.map(str::len).or(name.rfind('/')).unwrap_or_default();
    (&name[..length], &name[length + 1..])
}
