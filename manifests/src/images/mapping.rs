//! Decides an image's new name.

use std::fmt::Display;

use anyhow::Result;
use kbake_common::reference::{
    DOCKER_HUB, Reference, canonical_registry, is_registry, is_repository, names_a_registry,
};
use kbake_common::reject;

use super::name::{RawReference, after, is_kubernetes_root, kubernetes_root};
use crate::setting_names::{GCE_ZONE, KEEP, MAP, REGION, REGISTRY};

const REGION_PLACEHOLDER: &str = "{region}";

/// The user's registry options, unchecked. The first five fields are in order of precedence.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Prefixes whose images stay where they are.
    pub keep: Vec<String>,
    /// `FROM=TO` pairs of prefixes.
    pub map: Vec<String>,
    /// The registry that every other image moves to.
    pub registry: Option<String>,
    /// The registry that Kubernetes' own images move to.
    pub kubernetes_registry: Option<String>,
    /// Picks the nearest copy of Kubernetes' own images on gcr.io.
    pub gce_zone: Option<String>,
    /// Fills `{region}` in `registry` and `map`.
    pub region: Option<String>,
    pub layout: Layout,
}

/// What an image is called below its new registry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Layout {
    /// `quay.io/a/b` is `a/b`.
    #[default]
    Path,
    /// `quay.io/a/b` is `quay.io/a/b`.
    Host,
    /// `quay.io/a/b` is `quay.io-a-b`, as in kops.
    Flat,
}

/// Checked [`Rules`]. The default moves nothing.
#[derive(Debug, Clone, Default)]
pub struct Mapping {
    /// The rules for prefixes, the longest prefix first.
    prefixes: Vec<(String, Decision)>,
    registry: Option<String>,
    kubernetes_registry: Option<String>,
    gcr_host: Option<&'static str>,
    layout: Layout,
}

/// What becomes of a name, or of the names below a prefix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Decision {
    Keep,
    MoveTo(String),
    /// It is where a rule would put it, so a second run changes nothing.
    AlreadyMoved,
    NoRule,
}

impl Mapping {
    pub fn new(rules: &Rules) -> Result<Self> {
        let fill = |text: &str| match &rules.region {
            Some(region) => Ok(text.replace(REGION_PLACEHOLDER, region)),
            None if text.contains(REGION_PLACEHOLDER) => {
                reject!("{text} contains {REGION_PLACEHOLDER}, and no region is given"; "name the region with {REGION}")
            }
            None => anyhow::Ok(text.to_owned()),
        };
        let takes_region =
            rules.registry.iter().chain(&rules.map).any(|text| text.contains(REGION_PLACEHOLDER));
        if let Some(region) = rules.region.as_ref().filter(|_| !takes_region) {
            reject!(
                "{REGION} {region} has no effect, since no option contains {REGION_PLACEHOLDER}";
                "put it in {REGISTRY} or {MAP}, as in 123456789012.dkr.ecr.{REGION_PLACEHOLDER}.amazonaws.com"
            );
        }

        let mut prefixes = Vec::new();
        for keep in &rules.keep {
            prefixes
                .extend(sources(&KEEP, keep)?.into_iter().map(|prefix| (prefix, Decision::Keep)));
        }
        for pair in &rules.map {
            let pair = fill(pair)?;
            let Some((from, to)) = pair.split_once('=') else {
                reject!("{MAP} {pair} has no ="; "write it as FROM=TO, as in quay.io=registry.example/quay");
            };
            let to = destination(&MAP, to)?;
            prefixes.extend(
                sources(&MAP, from)?.into_iter().map(|from| (from, Decision::MoveTo(to.clone()))),
            );
            prefixes.push((to, Decision::AlreadyMoved));
        }
        prefixes.sort_by(|(a, a_decision), (b, b_decision)| {
            (b.len(), a, a_decision).cmp(&(a.len(), b, b_decision))
        });
        prefixes.dedup();
        prefixes.windows(2).try_for_each(|pair| check_agreement(&pair[0], &pair[1]))?;

        let registry = rules.registry.as_deref().map(|text| destination(&REGISTRY, &fill(text)?));
        let variable = rules.kubernetes_registry.as_deref();
        Ok(Self {
            prefixes,
            registry: registry.transpose()?,
            kubernetes_registry: variable
                .map(|text| destination(&"KUBE_ADDON_REGISTRY", text))
                .transpose()?,
            gcr_host: rules.gce_zone.as_deref().map(gcr_host).transpose()?.flatten(),
            layout: rules.layout,
        })
    }

    /// Whether any image could move.
    pub fn moves_any(&self) -> bool {
        let is_mapped = self.prefixes.iter().any(|(_, rule)| *rule == Decision::AlreadyMoved);
        is_mapped || self.registries().next().is_some()
    }

    /// Where one image goes, or `None` if it stays.
    ///
    /// It takes the image as it is written, because [`Layout::Flat`] tells `a` from `docker.io/a`.
    pub fn apply(&self, image: &str) -> Result<Option<Reference>> {
        image.parse::<Reference>()?;
        let written = RawReference::new(image);
        match self.decide(written) {
            Decision::MoveTo(name) => Ok(Some(format!("{name}{}", written.version).parse()?)),
            _ => Ok(None),
        }
    }

    /// Whether `image` is already in a registry that the rules move images to.
    pub fn has_moved(&self, image: &str) -> bool {
        self.decide(RawReference::new(image)) == Decision::AlreadyMoved
    }

    /// The registries that the rules name.
    pub(super) fn hosts(&self) -> impl Iterator<Item = &str> {
        let prefixes = self.prefixes.iter().map(|(prefix, _)| prefix.as_str());
        prefixes.chain(self.registries()).filter_map(|prefix| prefix.split('/').next())
    }

    /// The destinations of the images that have no rule for their prefix.
    fn registries(&self) -> impl Iterator<Item = &str> {
        let named = self.registry.iter().chain(&self.kubernetes_registry);
        named.map(String::as_str).chain(self.gcr_host)
    }

    pub(super) fn decide(&self, image: RawReference<'_>) -> Decision {
        let name = image.full_name();
        let rule = self
            .prefixes
            .iter()
            .find_map(|(prefix, decision)| Some((prefix, decision, after(&name, prefix)?)));
        let root = kubernetes_root(&name);
        let registry = self.registry.as_ref().or(root.and(self.kubernetes_registry.as_ref()));
        let destination = self.registry.as_ref().or(self.kubernetes_registry.as_ref());
        let is_at_destination = destination.is_some_and(|destination| {
            // A rule for a shorter prefix must not move an image out of the destination again.
            let has_closer_rule =
                rule.is_some_and(|(prefix, ..)| prefix.len() >= destination.len());
            after(&name, destination).is_some() && !has_closer_rule
        });
        if is_at_destination {
            return Decision::AlreadyMoved;
        }
        let new = match (rule, registry, root.zip(self.gcr_host)) {
            (Some((_, Decision::MoveTo(to), rest)), ..) => format!("{to}{rest}"),
            (Some((_, decision, _)), ..) => return decision.clone(),
            (None, Some(registry), _) => format!("{registry}/{}", self.layout.path(image, &name)),
            (None, None, Some(((root, path), host))) => match root.strip_prefix("gcr.io/") {
                Some(project) => format!("{host}/{project}/{path}"),
                None => return Decision::NoRule,
            },
            (None, None, None) => return Decision::NoRule,
        };
        if new == name { Decision::AlreadyMoved } else { Decision::MoveTo(new) }
    }

    /// The new text of `prefix`, below which another program names images, if it moves.
    ///
    /// kbake cannot list those images for a mirror, so a prefix moves only if a rule names it. The
    /// exception is Kubernetes' own registry where it `is_kubeadms`, since kubeadm lists its images.
    pub(super) fn move_prefix(&self, prefix: &str, is_kubeadms: bool) -> Option<String> {
        // The prefix goes where an image called `x` below it would.
        let example = format!("{prefix}/x");
        let name = RawReference::new(&example).full_name();
        let prefix = name.strip_suffix("/x")?;
        let has_rule = self.prefixes.iter().any(|(rule, _)| after(&name, rule).is_some());
        let has_exception = self.prefixes.iter().any(|(rule, decision)| {
            let is_below = after(rule, prefix).is_some_and(|rest| !rest.is_empty());
            is_below && *decision != Decision::AlreadyMoved
        });
        // Below a bare `docker.io`, `nginx` gains `library/` and `user/app` does not.
        let is_docker_hub = prefix == "docker.io/library" && !example.contains("/library/");
        let may_move = has_rule || is_kubeadms && is_kubernetes_root(prefix);
        match self.decide(RawReference::new(&example)) {
            Decision::MoveTo(new) if may_move && !has_exception && !is_docker_hub => {
                new.strip_suffix("/x").map(str::to_owned)
            }
            _ => None,
        }
    }
}

impl Layout {
    fn path(self, image: RawReference<'_>, full_name: &str) -> String {
        let (host, path) = full_name.split_once('/').unwrap_or_default();
        let own = kubernetes_root(full_name).map(|(_, path)| path);
        // A path cannot hold a port's colon.
        let segment =
            |host: &str| host.replace(['[', ']'], "").replace(':', "-").to_ascii_lowercase();
        match (self, own, image.host()) {
            (Self::Path, own, _) => own.unwrap_or(path).to_owned(),
            (Self::Host, ..) => format!("{}/{path}", segment(host)),
            (Self::Flat, Some(path), _) => path.replace('/', "-"),
            (Self::Flat, None, None) => image.path().replace('/', "-"),
            (Self::Flat, None, Some(host)) => {
                format!("{}-{}", segment(host), image.path().replace('/', "-"))
            }
        }
    }
}

/// Refuses two rules for one prefix that contradict each other.
fn check_agreement(
    (prefix, first): &(String, Decision),
    (other, second): &(String, Decision),
) -> Result<()> {
    match (first, second) {
        _ if prefix != other => Ok(()),
        (Decision::MoveTo(one), Decision::MoveTo(two)) => {
            reject!("{MAP} sends {prefix} to both {one} and {two}"; "drop one of the two")
        }
        (Decision::MoveTo(to), Decision::AlreadyMoved) if to != prefix => reject!(
            "{MAP} sends images to {prefix}, and from there to {to}";
            "map each source straight to where it ends up"
        ),
        _ => Ok(()),
    }
}

/// Checks that `text` is `HOST[/PATH]`, and returns it with the host's canonical spelling.
fn destination(option: &dyn Display, text: &str) -> Result<String> {
    let trimmed = text.trim().trim_end_matches('/');
    let (host, path) = trimmed.split_at(trimmed.find('/').unwrap_or(trimmed.len()));
    let remedy = if let Some((_, bare)) = trimmed.split_once("://") {
        format!("leave out the scheme: {bare}")
    } else if host.starts_with('[') {
        // In an unquoted image field, an IPv6 address's bracket would start a YAML list.
        "name the registry by a host name, not by an IPv6 address".into()
    } else if !is_registry(host) {
        "write it as HOST[:PORT][/PATH], as in registry.example:5000/mirror".into()
    } else if !names_a_registry(&host.to_ascii_lowercase()) {
        format!(
            "start with a host that has a dot or a port; for Docker Hub write docker.io/{trimmed}"
        )
    } else if !path.is_empty() && !is_repository(&path[1..]) {
        "a path has lower-case letters and digits, joined by / . _ or -, and no tag".into()
    } else {
        return Ok(canonical_registry(host) + path);
    };
    reject!("{option}: {text:?} is not a registry, or a path in one"; "{remedy}")
}

/// The full prefixes that `text` can mean. On Docker Hub, one word is a user or an official image.
fn sources(option: &dyn Display, text: &str) -> Result<Vec<String>> {
    let first = text.trim().split('/').next().unwrap_or_default();
    let on_hub = !first.is_empty() && !names_a_registry(first);
    let prefix = destination(
        option,
        &if on_hub { format!("{DOCKER_HUB}/{}", text.trim()) } else { text.into() },
    )?;
    let word = prefix.strip_prefix("docker.io/").filter(|path| !path.contains('/'));
    let official = word.map(|word| format!("{DOCKER_HUB}/library/{word}"));
    Ok(official.into_iter().chain([prefix]).collect())
}

/// The regional host of gcr.io that is nearest to `zone`, or `None` if that is gcr.io itself.
fn gcr_host(zone: &str) -> Result<Option<&'static str>> {
    let is_region = |part: &str| {
        let direction = part.trim_end_matches(|c: char| c.is_ascii_digit());
        (1..part.len()).contains(&direction.len())
            && direction.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let area = match zone.split('-').collect::<Vec<_>>()[..] {
        [area, region, letter]
            if is_region(region) && matches!(letter.as_bytes(), [b'a'..=b'z']) =>
        {
            area
        }
        _ => "",
    };
    match area {
        "asia" => Ok(Some("asia.gcr.io")),
        "europe" => Ok(Some("eu.gcr.io")),
        "africa" | "australia" | "me" | "northamerica" | "southamerica" | "us" => Ok(None),
        _ => {
            reject!("{GCE_ZONE}: {zone:?} is not a zone of Google Compute Engine"; "a zone reads like europe-west1-b")
        }
    }
}
