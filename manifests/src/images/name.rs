//! An image reference as a manifest writes it, which may hold a build's placeholders.

use std::net::Ipv4Addr;

use kbake_common::digest::Digest;
use kbake_common::reference::{is_registry, is_repository, is_tag, names_a_registry, split_name};

/// Where Kubernetes has kept its own images.
const KUBERNETES_ROOTS: [&str; 4] =
    ["gcr.io/google_containers", "gcr.io/google-containers", "k8s.gcr.io", "registry.k8s.io"];

/// A reference cut into its name and its version, with no check that either is valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct RawReference<'a> {
    /// The part that a move replaces.
    pub(crate) name: &'a str,
    /// The tag and digest, with their `:` and `@`.
    pub(super) version: &'a str,
}

impl<'a> RawReference<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let path = host_of(text).map_or(0, str::len);
        let end = text[path..].find([':', '@']).map_or(text.len(), |end| path + end);
        Self { name: &text[..end], version: &text[end..] }
    }

    /// The registry, unless Docker Hub is implied.
    pub(super) fn host(&self) -> Option<&'a str> {
        host_of(self.name)
    }

    /// The name without its host.
    pub(super) fn path(&self) -> &'a str {
        &self.name[self.host().map_or(0, |host| host.len() + 1)..]
    }

    /// The name with its registry, and Docker Hub's `library`, spelled out.
    pub(super) fn full_name(&self) -> String {
        let (registry, repository) = split_name(self.name);
        format!("{registry}/{repository}")
    }

    /// The tag, which is `latest` by default. A reference with only a digest has none.
    pub(super) fn tag(&self) -> Option<&'a str> {
        match self.version.split('@').next()?.strip_prefix(':') {
            None if self.version.is_empty() => Some("latest"),
            tag => tag,
        }
    }

    pub(super) fn has_digest(&self) -> bool {
        self.version.contains('@') && self.has_valid_version()
    }

    /// Whether the tag starts like `1.2` or `v1.2`, which no port or IP address does.
    pub(super) fn has_release_tag(&self) -> bool {
        let tag = self.tag().unwrap_or_default();
        let numbers = tag.strip_prefix('v').unwrap_or(tag).split_once('.');
        tag.parse::<Ipv4Addr>().is_err()
            && numbers.is_some_and(|(major, rest)| {
                major.parse::<u32>().is_ok() && rest.starts_with(|c: char| c.is_ascii_digit())
            })
    }

    pub(super) fn has_valid_name(&self) -> bool {
        self.host().is_none_or(is_registry) && is_repository(self.path())
    }

    /// Whether there is a tag or a digest, and no placeholder in either.
    pub(super) fn has_valid_version(&self) -> bool {
        let is_digest = |digest: &str| {
            digest.split_once(':').is_some_and(|(_, hex)| {
                hex.len() >= 32 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
            })
        };
        let is_tag = |tag: &str| tag.strip_prefix(':').is_some_and(is_tag);
        match self.version.split_once('@') {
            Some((tag, digest)) => (tag.is_empty() || is_tag(tag)) && is_digest(digest),
            None => is_tag(self.version),
        }
    }
}

/// Spells a tag and a digest from separate fields as they follow a name. An invalid tag is left out.
pub(super) fn spell_version(tag: Option<&str>, digest: Option<Digest>) -> String {
    let tag = tag.filter(|tag| is_tag(tag)).map(|tag| format!(":{tag}"));
    tag.unwrap_or_default() + &digest.map(|digest| format!("@{digest}")).unwrap_or_default()
}

fn host_of(text: &str) -> Option<&str> {
    text.split_once('/').map(|(first, _)| first).filter(|first| names_a_registry(first))
}

/// Whether `text` is a host that cannot be mistaken for an account on Docker Hub.
pub(super) fn is_registry_host(text: &str) -> bool {
    is_registry(text) && (text.contains(['.', ':']) || text == "localhost")
}

/// What follows `prefix` in `name`, if it matches whole segments: nothing, or `/` and more.
pub(super) fn after<'n>(name: &'n str, prefix: &str) -> Option<&'n str> {
    name.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Splits one of Kubernetes' own images into its entry in [`KUBERNETES_ROOTS`] and the path below.
pub(super) fn kubernetes_root(full_name: &str) -> Option<(&'static str, &str)> {
    let regional = ["eu.", "us.", "asia."].iter().find_map(|region| full_name.strip_prefix(region));
    let name = regional.unwrap_or(full_name);
    KUBERNETES_ROOTS
        .into_iter()
        .find_map(|root| Some((root, after(name, root)?.strip_prefix('/')?)))
}

/// Whether Kubernetes' own images lie directly below `prefix`.
pub(super) fn is_kubernetes_root(prefix: &str) -> bool {
    kubernetes_root(&format!("{prefix}/x")).is_some_and(|(_, path)| path == "x")
}

/// Whether `host` is a well-known registry, which needs no mention elsewhere in the run.
pub(super) fn is_public(host: &str) -> bool {
    const HOSTS: &[&str] = &[
        "cgr.dev",
        "container-registry.oracle.com",
        "cr.fluentbit.io",
        "cr.l5d.io",
        "docker.elastic.co",
        "docker.io",
        "gcr.io",
        "ghcr.io",
        "icr.io",
        "mcr.microsoft.com",
        "nvcr.io",
        "public.ecr.aws",
        "quay.io",
        "registry.access.redhat.com",
        "registry.connect.redhat.com",
        "registry.gitlab.com",
        "registry.k8s.io",
        "registry.opensource.zalan.do",
        "registry.redhat.io",
        "registry.suse.com",
        "xpkg.crossplane.io",
        "xpkg.upbound.io",
    ];
    const SUFFIXES: &[&str] = &[".gcr.io", "-docker.pkg.dev", ".azurecr.io", ".icr.io", ".ocir.io"];
    let ecr = host.contains(".dkr.ecr") && host.contains(".amazonaws.com");
    let alibaba = host.starts_with("registry.") && host.ends_with(".aliyuncs.com");
    ecr || alibaba || HOSTS.contains(&host) || SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
}
