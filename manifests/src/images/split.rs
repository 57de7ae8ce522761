//! Names that a chart or an operator puts together from several fields.

use kbake_common::reference::{canonical_registry, is_repository};

use super::candidate::Evidence;
use super::fields::version_fields;
use super::findings::{Reason, Severity};
use super::label::mentions;
use super::name::{RawReference, is_kubernetes_root, is_public, is_registry_host, spell_version};
use crate::yaml::Node;

/// Keys that can hold only the start of a name.
const REGISTRY_KEYS: [&str; 3] = ["hub", "imageRegistry", "registry"];
/// Every key that can hold a part of a name, in the order of the parts.
const PART_KEYS: [&str; 7] =
    ["hub", "imageRegistry", "registry", "repo", "repository", "image", "name"];

/// An image that one mapping spells as `HEAD/TAIL`.
pub(super) struct SplitName<'n> {
    pub(super) head_key: &'static str,
    pub(super) tail_key: &'static str,
    pub(super) head: &'n str,
    /// The rest of the path, without any tag.
    pub(super) tail: &'n str,
    /// The whole reference.
    pub(super) text: String,
    pub(super) evidence: Evidence,
}

impl<'n> SplitName<'n> {
    /// The image of `mapping`, which is the value of `parent`, if it is split over exactly two fields.
    pub(super) fn of(mapping: &'n Node<'_>, parent: &str) -> Option<Self> {
        let is_about_image = mentions(parent, "image");
        let part = |key: &'static str| {
            let value = mapping.get(key).filter(|node| !node.is_null())?.text()?;
            // `name` is part of an image only below a key such as `image`, not in a container.
            let counts = key != "name" || is_about_image && mapping.get("image").is_none();
            (counts && !value.is_empty()).then_some((key, value))
        };
        let [(head_key, head), (tail_key, tail)] =
            Vec::from_iter(PART_KEYS.into_iter().filter_map(part))[..]
        else {
            return None;
        };
        let (head, written) = (head.trim_end_matches('/'), RawReference::new(tail));
        let version = if written.version.is_empty() {
            // NVIDIA's operator keeps the tag in `version`, beside an `image`.
            let (tag, digest) = version_fields(mapping, tail_key == "image");
            spell_version(Some(tag), digest)
        } else {
            written.version.to_owned()
        };
        let text = format!("{head}/{}{version}", written.name);
        let is_image = match (head_key, tail_key) {
            // Istio takes an `image` with a slash as the whole name, and an outer `hub` for all images.
            ("hub", "image") => !tail.contains('/') && !matches!(parent, "" | "global" | "spec"),
            (_, tail_key) => matches!(tail_key, "image" | "name" | "repository"),
        };
        let host = host_of_prefix(head)?;
        if !is_image || written.host().is_some() || !is_repository(written.name) {
            return None;
        }

        // A `repo` on any other host can be a Git repository.
        let has_registry =
            REGISTRY_KEYS.contains(&head_key) || is_public(&canonical_registry(host));
        let is_unshared = |key| {
            mapping.entries().iter().any(|entry| entry.name() == key && !entry.value.is_shared())
        };
        let evidence = if !RawReference::new(&text).has_valid_version() {
            // The chart supplies the tag, so no mirror could be given the right image.
            let is_no_chart = is_about_image || tail_key == "image" || mapping.get("tag").is_some();
            Evidence::Stays(Severity::error_if(has_registry && is_no_chart), Reason::Split)
        } else if mapping.is_shared() || !is_unshared(head_key) || !is_unshared(tail_key) {
            // An edit to what an anchor shares could reach other images too.
            Evidence::Stays(Severity::error_if(has_registry), Reason::Shared)
        } else if has_registry {
            Evidence::Field
        } else {
            Evidence::Labelled
        };
        Some(Self { head_key, tail_key, head, tail: written.name, text, evidence })
    }
}

/// Whether the field `key` holds a prefix of image names: Istio's `hub`, or kubeadm's
/// `imageRepository`. Outside kubeadm's configuration, `imageRepository` is often a whole name.
pub(super) fn is_prefix(key: &str, value: &str, in_kubeadm_file: bool, parent: &str) -> bool {
    let is_kubeadms =
        || in_kubeadm_file || parent == "clusterConfiguration" || is_kubernetes_root(value);
    (key == "hub" || key == "imageRepository" && is_kubeadms()) && host_of_prefix(value).is_some()
}

/// The host of `HOST[/PATH]`, if `prefix` has that form.
pub(super) fn host_of_prefix(prefix: &str) -> Option<&str> {
    let (host, path) = prefix.split_once('/').map_or((prefix, None), |(it, path)| (it, Some(path)));
    (is_registry_host(host) && path.is_none_or(is_repository)).then_some(host)
}

/// The new head and tail of an image whose name becomes `name`. The tail stays if it can.
pub(super) fn divide<'a>(name: &'a str, tail: &str) -> (&'a str, &'a str) {
    let head = name.strip_suffix(tail).and_then(|head| head.strip_suffix('/'));
    let length = head.map(str::len).or(name.rfind('/')).unwrap_or_default();
    (&name[..length], &name[length + 1..])
}
