//! Decides an image's new name.

use std::fmt::Display;

use anyhow::Result;
use kbake_common::reference::{
    DOCKER_HUB, Reference, canonical_registry, is_registry, is_repository, names_a_registry,
};
use kbake_common::reject;

use super::name::{Written, after, kubernetes_root};
use crate::setting_names::{GCE_ZONE, KEEP, MAP, REGION, REGISTRY};

const REGION_BLANK: &str = "{region}";

/// Where images go, as the user said it. The first five fields are in order of precedence.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Prefixes that stay.
    pub keep: Vec<String>,
    /// `FROM=TO` pairs of prefixes.
    pub map: Vec<String>,
    /// Takes every image.
    pub registry: Option<String>,
    /// Takes Kubernetes' own images.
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
    /// The longest comes first.
    prefixes: Vec<(String, Fate)>,
    registry: Option<String>,
    kubernetes_registry: Option<String>,
    gcr_host: Option<&'static str>,
    layout: Layout,
}

/// What becomes of a name, or of the names below a prefix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Kept,
    MovesTo(String),
    /// It is where a rule would put it, so a second run changes nothing.
    Arrived,
    Unmatched,
}

impl Mapping {
    pub fn new(rules: &Rules) -> Result<Self> {
        let fill = |text: &str| match &rules.region {
            Some(region) => Ok(text.replace(REGION_BLANK, region)),
            None if text.contains(REGION_BLANK) => {
                reject!("{text} has a {REGION_BLANK} to fill"; "name the region with {REGION}")
            }
            None => anyhow::Ok(text.to_owned()),
        };
        let takes_region =
            rules.registry.iter().chain(&rules.map).any(|text| text.contains(REGION_BLANK));
        if let Some(region) = rules.region.as_ref().filter(|_| !takes_region) {
            reject!(
                "{REGION} {region} has no {REGION_BLANK} to fill";
                "put it in {REGISTRY} or {MAP}, as in 123456789012.dkr.ecr.{REGION_BLANK}.amazonaws.com"
            );
        }

        let mut prefixes = Vec::new();
        for keep in &rules.keep {
            prefixes.extend(sources(&KEEP, keep)?.into_iter().map(|prefix| (prefix, Fate::Kept)));
        }
        for pair in &rules.map {
            let pair = fill(pair)?;
            let Some((from, to)) = pair.split_once('=') else {
                reject!("{MAP} {pair} has no ="; "write it as FROM=TO, as in quay.io=registry.example/quay");
            };
            let to = destination(&MAP, to)?;
            prefixes.extend(
                sources(&MAP, from)?.into_iter().map(|from| (from, Fate::MovesTo(to.clone()))),
            );
            prefixes.push((to, Fate::Arrived));
        }
        prefixes
            .sort_by(|(a, a_fate), (b, b_fate)| (b.len(), a, a_fate).cmp(&(a.len(), b, b_fate)));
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
        self.destinations().next().is_some()
    }

    /// Where one image goes, or `None` if it stays.
    ///
    /// It takes the image as it is written, because [`Layout::Flat`] tells `a` from `docker.io/a`.
    pub fn apply(&self, image: &str) -> Result<Option<Reference>> {
        image.parse::<Reference>()?;
        let written = Written::new(image);
        match self.fate(written) {
            Fate::MovesTo(name) => Ok(Some(format!("{name}{}", written.version).parse()?)),
            _ => Ok(None),
        }
    }

    /// The registries that the rules name.
    pub(super) fn hosts(&self) -> impl Iterator<Item = &str> {
        let prefixes = self.prefixes.iter().map(|(prefix, _)| prefix.as_str());
        prefixes.chain(self.destinations()).filter_map(|prefix| prefix.split('/').next())
    }

    fn destinations(&self) -> impl Iterator<Item = &str> {
        let mapped =
            self.prefixes.iter().filter(|(_, fate)| *fate == Fate::Arrived).map(|(to, _)| to);
        let named = mapped.chain(&self.registry).chain(&self.kubernetes_registry);
        named.map(String::as_str).chain(self.gcr_host)
    }

    pub(super) fn fate(&self, image: Written<'_>) -> Fate {
        let name = image.full_name();
        let rule = self
            .prefixes
            .iter()
            .find_map(|(prefix, fate)| Some((prefix, fate, after(&name, prefix)?)));
        let root = kubernetes_root(&name);
        let registry = self.registry.as_ref().or(root.and(self.kubernetes_registry.as_ref()));
        let home = self.registry.as_ref().or(self.kubernetes_registry.as_ref());
        let home = home.filter(|home| after(&name, home).is_some());
        let new = match (rule, registry, root.zip(self.gcr_host)) {
            // A rule for a wider prefix must not move what the registry has taken in.
            _ if home
                .is_some_and(|home| rule.is_none_or(|(prefix, ..)| prefix.len() < home.len())) =>
            {
                return Fate::Arrived;
            }
            (Some((_, Fate::MovesTo(to), rest)), ..) => format!("{to}{rest}"),
            (Some((_, fate, _)), ..) => return fate.clone(),
            (None, Some(registry), _) => format!("{registry}/{}", self.layout.path(image, &name)),
            (None, None, Some(((root, path), host))) => match root.strip_prefix("gcr.io/") {
                Some(project) => format!("{host}/{project}/{path}"),
                None => return Fate::Unmatched,
            },
            (None, None, None) => return Fate::Unmatched,
        };
        if new == name { Fate::Arrived } else { Fate::MovesTo(new) }
    }

    /// What becomes of `prefix`, below which something else names images.
    ///
    /// Those cannot be listed for a mirror. So it moves only by a rule that names it, unless it is
    /// Kubernetes' root and `is_kubeadms`, whose images kubeadm lists.
    pub(super) fn fate_of_prefix(&self, prefix: &str, is_kubeadms: bool) -> Fate {
        let example = format!("{prefix}/x");
        let name = Written::new(&example).full_name();
        let has_rule = self.prefixes.iter().any(|(rule, _)| after(&name, rule).is_some());
        let is_root = is_kubeadms && kubernetes_root(&name).is_some_and(|(_, path)| path == "x");
        let prefix = name.strip_suffix("/x").unwrap_or(&name);
        let has_exception = self.prefixes.iter().any(|(rule, fate)| {
            let is_below = after(rule, prefix).is_some_and(|rest| !rest.is_empty());
            is_below && *fate != Fate::Arrived
        });
        // Below Docker Hub itself, one word and two go to different places.
        let is_docker_hub = prefix == "docker.io/library" && !example.contains("/library/");
        match self.fate(Written::new(&example)) {
            Fate::MovesTo(new) if (has_rule || is_root) && !has_exception && !is_docker_hub => {
                new.strip_suffix("/x").map_or(Fate::Unmatched, |new| Fate::MovesTo(new.into()))
            }
            Fate::MovesTo(_) => Fate::Unmatched,
            other => other,
        }
    }
}

impl Layout {
    fn path(self, image: Written<'_>, full_name: &str) -> String {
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

fn check_agreement(
    (prefix, first): &(String, Fate),
    (other, second): &(String, Fate),
) -> Result<()> {
    match (first, second) {
        _ if prefix != other => Ok(()),
        (Fate::MovesTo(one), Fate::MovesTo(two)) => {
            reject!("{MAP} sends {prefix} to both {one} and {two}"; "drop one of the two")
        }
        (Fate::MovesTo(to), Fate::Arrived) if to != prefix => reject!(
            "{MAP} sends images to {prefix}, and from there to {to}";
            "map each source straight to where it ends up"
        ),
        _ => Ok(()),
    }
}

/// A prefix that starts with a host, in its one spelling.
fn destination(option: &dyn Display, text: &str) -> Result<String> {
    let trimmed = text.trim().trim_end_matches('/');
    let (host, path) = trimmed.split_at(trimmed.find('/').unwrap_or(trimmed.len()));
    let remedy = if let Some((_, bare)) = trimmed.split_once("://") {
        format!("leave out the scheme: {bare}")
    } else if host.starts_with('[') {
        // Unquoted, the bracket would open a YAML list.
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

/// The copy of gcr.io that serves a zone, unless that is gcr.io itself.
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
