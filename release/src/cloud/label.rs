//! The tags that kbake puts on its images. A later run, on any machine, knows an image only by these.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::image::Image;
use kbake_common::size::GIB;
use semver::Version;
use serde::{Deserialize, Serialize};

pub(crate) type Tags = BTreeMap<String, String>;

/// The digest of the raw disk.
pub(crate) const DIGEST: &str = "kbake:digest";
/// The name that kbake gave the image. On a snapshot, the name of the image that it is for.
pub(crate) const NAME: &str = "kbake:name";
/// The image's features and its name in a release. `prune` counts each variant separately.
pub(crate) const VARIANT: &str = "kbake:variant";
/// `true` once the image has passed a trial. It has no colon, since GCE allows none in a label.
pub(crate) const TESTED: &str = "kbake-tested";
/// `pending`, `failed` or `passed`, on an image for which a trial has been requested.
const TRIAL_STATE: &str = "kbake-trial-state";
/// The name in `image.json`.
const IMAGE: &str = "kbake:image";
const FORMAT: &str = "kbake:format";
const THIS_FORMAT: &str = "1";
const KUBERNETES: &str = "kbake:kubernetes";
const DISTRO: &str = "kbake:distro";
const ARCHITECTURE: &str = "kbake:architecture";
const CREATED: &str = "kbake:created";
const GIBIBYTES: &str = "kbake:gibibytes";
const SECURE_BOOT: &str = "kbake:secure-boot";

/// How the name of an image starts while it waits for its trial, in a cloud that cannot hide it.
pub(crate) const TEMPORARY_PREFIX: &str = "untested-";

/// The facts from `image.json` that every one of kbake's images has in its tags.
#[derive(Debug, Clone, Serialize)]
pub struct Label {
    /// The version of Kubernetes in the image.
    pub kubernetes: String,
    /// The name of the distro's recipe.
    pub distro: String,
    /// The processor architecture, such as `amd64`.
    pub architecture: String,
    /// The date in `image.json`.
    pub created: Timestamp,
    /// The digest of the raw disk.
    pub digest: Digest,
}

impl Label {
    /// Returns `None` if the tags were not written by kbake, or were written in a newer format.
    pub(crate) fn read(tags: &Tags) -> Option<Self> {
        tags.get(FORMAT).filter(|format| *format == THIS_FORMAT)?;
        Some(Self {
            digest: tags.get(DIGEST)?.parse().ok()?,
            kubernetes: tags.get(KUBERNETES)?.clone(),
            distro: tags.get(DISTRO)?.clone(),
            architecture: tags.get(ARCHITECTURE)?.clone(),
            created: tags.get(CREATED)?.parse().ok()?,
        })
    }
}

/// How far an image has got with its trial.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TrialState {
    NotRequested,
    /// The image was imported for a trial, which has not reached a verdict.
    Pending,
    Failed,
    Passed,
}

impl TrialState {
    pub(crate) fn read(tags: &Tags) -> Self {
        let value = |key| tags.get(key).map(String::as_str);
        match (value(TRIAL_STATE), value(TESTED)) {
            (Some("failed"), _) => Self::Failed,
            (_, Some("true")) => Self::Passed,
            (Some("pending"), _) => Self::Pending,
            _ => Self::NotRequested,
        }
    }

    /// The tags that put an image in this state.
    pub(crate) fn tags(self) -> Tags {
        match self {
            Self::NotRequested => Tags::new(),
            Self::Pending => owned([(TRIAL_STATE, "pending")]),
            Self::Failed => owned([(TRIAL_STATE, "failed")]),
            Self::Passed => owned([(TRIAL_STATE, "passed"), (TESTED, "true")]),
        }
    }

    /// Why the image must not be shared or pointed at yet, worded to follow the image's id.
    pub(crate) fn objection(self) -> Option<&'static str> {
        match self {
            Self::Pending => Some("has not yet passed the trial that an earlier run asked for"),
            Self::Failed => Some("has failed its trial"),
            Self::NotRequested | Self::Passed => None,
        }
    }
}

/// kbake's tags for `image` under `name`. `release_name` is the name of its `[[image]]` in a release.
pub(crate) fn tags(image: &Image, name: &str, release_name: Option<&str>) -> Tags {
    let features = image.features;
    let variant = [
        release_name.or(image.custom_name()),
        Some(if features.hardened { "hardened" } else { "plain" }),
        features.secure_boot.then_some("secure-boot"),
        features.nvidia.then_some("nvidia"),
    ];
    let mut variant = Vec::from_iter(variant.into_iter().flatten());
    for provider in features.providers.iter() {
        variant.push(provider.into_str());
    }
    let mut tags = owned([
        (FORMAT, THIS_FORMAT),
        (NAME, name),
        (DIGEST, &image.disk.digest.to_string()),
        (KUBERNETES, &image.kubernetes.version),
        (DISTRO, &image.distro),
        (ARCHITECTURE, image.architecture.as_str()),
        (CREATED, &image.created.to_string()),
        (GIBIBYTES, &image.disk.size.div_ceil(GIB).to_string()),
        (VARIANT, &variant.join(" ")),
    ]);
    tags.extend(image.name.clone().map(|name| (IMAGE.to_owned(), name)));
    if features.secure_boot {
        tags.extend(owned([(SECURE_BOOT, "true")]));
    }
    tags
}

pub(crate) fn owned<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// The size of the smallest disk that holds the image with these `tags`.
pub(crate) fn gibibytes(tags: &Tags) -> u64 {
    tags.get(GIBIBYTES).and_then(|size| size.parse().ok()).unwrap_or_default()
}

/// Whether the image with these `tags` was baked for Secure Boot.
pub(crate) fn has_secure_boot(tags: &Tags) -> bool {
    tags.contains_key(SECURE_BOOT)
}

/// Whether the image with these tags is for arm64.
pub(crate) fn is_arm64(tags: &Tags) -> bool {
    Label::read(tags).is_some_and(|label| label.architecture == "arm64")
}

/// `kbake-KUBERNETES-DISTRO-ARCH[-NAME]-DATE-DIGEST`, cut to `longest`. `legal` replaces characters that the cloud refuses.
///
/// The image's own name comes after the architecture, so that a filter for the start of the name finds named images too.
pub(crate) fn default_name(image: &Image, longest: usize, legal: impl Fn(char) -> char) -> String {
    let Image { kubernetes, distro, architecture, created, disk, .. } = image;
    let cut = |text: String, room: usize| String::from_iter(text.chars().map(&legal).take(room));
    let architecture = format!("-{architecture}");
    let end = format!("-{}-{}", created.strftime("%Y%m%d"), &disk.digest.hex()[..8]);
    let room = longest - architecture.len() - end.len();
    let start = cut(format!("kbake-{}-{distro}", kubernetes.version), room);
    let name = image.custom_name().map(|name| format!("-{name}")).unwrap_or_default();
    let name = cut(name, room - start.chars().count());
    [start, architecture, name, end].concat()
}

/// The name that an image has until it passes its trial. It has no part of `name`, so no wildcard for that matches it.
pub(crate) fn temporary_name(name: &str, disk: Digest) -> String {
    format!("{TEMPORARY_PREFIX}{}", &Digest::of(format!("{name} {disk}")).hex()[..16])
}

/// Parses a Kubernetes version for comparing, without the build's `+suffix`.
pub(crate) fn version(text: &str) -> Option<Version> {
    text.trim_start_matches('v').split('+').next()?.parse().ok()
}
