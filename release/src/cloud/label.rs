//! kbake's tags. They are all that a later run, on any machine, knows of an image.

#![cfg_attr(not(feature = "aws"), expect(dead_code, reason = "some are EC2's"))]

use std::collections::BTreeMap;

use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::image::Image;
use semver::Version;

pub(crate) type Tags = BTreeMap<String, String>;

pub(crate) const PREFIX: &str = "kbake:";
/// The disk's digest, which marks an image or a snapshot as kbake's.
pub(crate) const DIGEST: &str = "kbake:digest";
/// The name of the image that a snapshot is for.
pub(crate) const NAME: &str = "kbake:name";
/// On an image from which a machine has started well. Google takes no colon in a label.
pub(crate) const TESTED: &str = "kbake-tested";
/// `used` or `all`.
pub(crate) const BLOCKS: &str = "kbake:blocks";
/// On a snapshot that was uploaded and not copied: a digest of the list of its blocks.
pub(crate) const UPLOAD: &str = "kbake:upload";
/// EC2 has no attribute for this.
pub(crate) const NVME: &str = "kbake:nvme";
const FORMAT: &str = "kbake:format";
const THIS_FORMAT: &str = "1";
const KUBERNETES: &str = "kbake:kubernetes";
const DISTRO: &str = "kbake:distro";
const ARCHITECTURE: &str = "kbake:architecture";
const CREATED: &str = "kbake:created";

/// What the tags say of the baked image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) digest: Digest,
    pub(crate) kubernetes: String,
    pub(crate) distro: String,
    pub(crate) architecture: String,
    pub(crate) created: Timestamp,
}

impl Label {
    /// `None` for tags that are not kbake's, or are those of a newer kbake.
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

/// Those that every cloud's image has.
pub(crate) fn tags(image: &Image, name: &str) -> Tags {
    let tags = [
        (FORMAT, THIS_FORMAT),
        (NAME, name),
        (DIGEST, &image.disk.digest.to_string()),
        (KUBERNETES, &image.kubernetes.version),
        (DISTRO, &image.distro),
        (ARCHITECTURE, image.architecture.as_str()),
        (CREATED, &image.created.to_string()),
    ];
    tags.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// The tag for an image that has just passed its trial.
pub(crate) fn tested() -> Tags {
    [(TESTED.to_owned(), "true".to_owned())].into()
}

/// `kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST`, no longer than `longest`, with each character made `legal`.
pub(crate) fn default_name(image: &Image, longest: usize, legal: impl Fn(char) -> char) -> String {
    let Image { kubernetes, distro, architecture, created, disk, .. } = image;
    let end = format!("-{architecture}-{}-{}", created.strftime("%Y%m%d"), &disk.digest.hex()[..8]);
    let start = format!("kbake-{}-{distro}", kubernetes.version);
    start.chars().map(legal).take(longest - end.len()).chain(end.chars()).collect()
}

/// A Kubernetes version for comparing, without the build's `+suffix`.
pub(crate) fn version(text: &str) -> Option<Version> {
    text.trim_start_matches('v').split('+').next()?.parse().ok()
}
