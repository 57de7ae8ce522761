//! Container image references, in the grammar that registries and container runtimes share.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::digest::Digest;

/// The registry of a reference that names none.
pub const DOCKER_HUB: &str = "docker.io";

const MAX_REPOSITORY: usize = 255;
const MAX_TAG: usize = 128;

/// A valid reference in its full form: `busybox` is `docker.io/library/busybox`.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    /// The registry's host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The tag, if one was written.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The digest, if one was written.
    pub fn digest(&self) -> Option<Digest> {
        self.digest
    }

    /// What a runtime asks the registry for: the digest, else the tag, else `latest`.
    pub fn version(&self) -> String {
        self.digest.map_or_else(|| self.tag().unwrap_or("latest").into(), |it| it.to_string())
    }

    /// Whether the tag is one under which a signature or an SBOM is attached to another image.
    pub fn is_attachment(&self) -> bool {
        let subject = self.tag().and_then(|tag| tag.split('.').next()?.strip_prefix("sha256-"));
        subject.is_some_and(|hex| Digest::from_hex(hex).is_ok())
    }

    /// The reference with `latest` spelled out, if it has neither a tag nor a digest.
    pub fn with_default_tag(self) -> Self {
        if self.tag.is_none() && self.digest.is_none() {
            self.with_only_tag("latest")
        } else {
            self
        }
    }

    /// The valid tag `tag` in this reference's repository, with no digest.
    pub fn with_only_tag(&self, tag: &str) -> Self {
        Self { tag: Some(tag.to_owned()), digest: None, ..self.clone() }
    }

    /// The same name and tag, pinned to `digest`.
    pub fn with_digest(self, digest: Digest) -> Self {
        Self { digest: Some(digest), ..self }
    }
}

/// Splits a name that has no tag or digest into its registry and repository, as Docker does.
pub fn split_name(name: &str) -> (String, String) {
    let (registry, repository) = match name.split_once('/') {
        Some((first, rest)) if names_a_registry(first) => (canonical_registry(first), rest),
        _ => (DOCKER_HUB.to_owned(), name),
    };
    let official = registry == DOCKER_HUB && !repository.contains('/');
    (registry, if official { format!("library/{repository}") } else { repository.to_owned() })
}

/// The canonical spelling of a registry's host: lower case, and `docker.io` for Docker Hub's aliases.
pub fn canonical_registry(host: &str) -> String {
    let lower = host.to_ascii_lowercase();
    match lower.as_str() {
        "index.docker.io" | "registry-1.docker.io" | "registry.hub.docker.com" => DOCKER_HUB.into(),
        // In lower case, `MyHost/app` would name an account on Docker Hub.
        _ if !names_a_registry(&lower) => host.to_owned(),
        _ => lower,
    }
}

/// Whether a runtime takes the first segment of a name for a host, and not for a Docker Hub user.
pub fn names_a_registry(segment: &str) -> bool {
    segment == "localhost" || segment.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase())
}

/// Whether `text` is a host name or a bracketed IPv6 address, with or without a port.
pub fn is_registry(text: &str) -> bool {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (text, "443"),
    };
    let is_label = |label: &str| {
        let plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        plain && !label.is_empty() && label.trim_matches('-') == label
    };
    let host_is_valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    host_is_valid && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

/// Whether `text` is a path of lower-case words, joined by `.`, `_`, `__` or dashes.
pub fn is_repository(text: &str) -> bool {
    let in_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator =
        |gap: &str| gap.trim_matches('-').is_empty() || matches!(gap, "." | "_" | "__");
    let is_segment = |segment: &str| {
        segment.starts_with(in_word)
            && segment.ends_with(in_word)
            && segment.split(in_word).all(is_separator)
    };
    text.len() <= MAX_REPOSITORY && text.split('/').all(is_segment)
}

/// Whether `text` is a tag.
pub fn is_tag(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    (1..=MAX_TAG).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.bytes().all(allowed)
}

fn parse(text: &str) -> Result<Reference> {
    ensure!(!text.contains("://"), "it has a scheme; start with the registry's host");
    let (named, digest) = match text.split_once('@') {
        Some((named, digest)) => (named, Some(digest.parse()?)),
        None => (text, None),
    };
    let (name, tag) = match named.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (named, None),
    };
    let (registry, repository) = split_name(name);
    ensure!(is_registry(&registry), "{registry:?} is not a host or host:port");
    ensure!(
        is_repository(&repository),
        "a repository is up to {MAX_REPOSITORY} lower-case letters and digits, joined by / . _ or -"
    );
    ensure!(
        tag.is_none_or(is_tag),
        "a tag is up to {MAX_TAG} letters, digits and _ . -, and starts with neither . nor -"
    );
    Ok(Reference { registry, repository, tag: tag.map(str::to_owned), digest })
}

impl FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // One message, because clap and serde print no causes.
        parse(text).map_err(|why| anyhow::anyhow!("{text:?} is not an image reference: {why}"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_take_their_full_form() {
        let cases = [
            ("busybox", "docker.io/library/busybox"),
            ("registry:2", "docker.io/library/registry:2"),
            ("calico/node:v3", "docker.io/calico/node:v3"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("localhost/app", "localhost/app"),
            ("LocalHost/app", "localhost/app"),
            ("MyHost/app", "MyHost/app"),
            ("Old.Example:8443/a__b/c--d.e", "old.example:8443/a__b/c--d.e"),
            ("[::1]:5000/app:V1_x", "[::1]:5000/app:V1_x"),
        ];
        for (text, full) in cases {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn a_digest_outranks_the_tag() {
        let digest = Digest::of("");
        let pinned: Reference = format!("q.io:1/a/b:2@{digest}").parse().unwrap();
        assert_eq!((pinned.registry(), pinned.repository()), ("q.io:1", "a/b"));
        assert_eq!((pinned.tag(), pinned.version()), (Some("2"), digest.to_string()));
        assert_eq!("a".parse::<Reference>().unwrap().version(), "latest");
    }

    #[test]
    fn a_refusal_names_the_part_at_fault() {
        let cases = [
            ("", "repository"),
            ("quay.io/App", "repository"),
            ("quay.io/a//b", "repository"),
            ("quay.io/a/../b", "repository"),
            ("quay.io/a___b", "repository"),
            ("a:", "tag"),
            ("a:-1", "tag"),
            ("a@sha256:00", "digest"),
            ("https://quay.io/a", "scheme"),
            ("quay.io:99999/a", "host"),
            ("-quay.io/a", "host"),
        ];
        for (text, part) in cases {
            let error = text.parse::<Reference>().unwrap_err().to_string();
            assert!(error.contains(part), "{text}: {error}");
        }
    }
}
