//! `release.lock`: what every marker, tag, package and file stood for when the build was planned.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use derive_more::Display;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use kbake_bake::{HyperkubeLock, Lock};
use kbake_common::digest::Digest;
use kbake_common::maps::list_differing;
use kbake_common::reference::Reference;
use kbake_common::{reject, small_file};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::setting_names::UPDATE;
use super::stored;
use crate::operations::addons::ChartPins;

pub(super) const FILE: &str = "release.lock";
/// The id of the job that builds hyperkube for the top-level version of Kubernetes.
pub(super) const HYPERKUBE_JOB: &str = "hyperkube";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ReleaseLock {
    pub(super) build: BuildId,
    #[serde(flatten)]
    pub(super) pins: Pins,
}

/// Everything that a lock pins. The build's id holds the digest of this JSON, so renaming or
/// reordering a field would invalidate existing locks.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pins {
    /// The digest of each kind of table in `kbake.toml`, by its title.
    pub(super) settings: BTreeMap<String, Digest>,
    /// The version that each value of `kubernetes` in `kbake.toml` stood for.
    pub(super) kubernetes: BTreeMap<String, Version>,
    /// The digest of each container image that is mirrored.
    pub(super) tags: BTreeMap<Reference, Digest>,
    /// The digests of the rendered addons and the uploaded files, by job and path.
    pub(super) files: BTreeMap<String, BTreeMap<String, Digest>>,
    pub(super) hyperkube: Option<HyperkubeLock>,
    /// The lock of each node image, by job.
    pub(super) images: BTreeMap<String, Lock>,
    /// The versions of Kubernetes that images have, besides the top-level one. A lock of kbake
    /// 0.1.0 lists none, so rerunning its build adds no job and moves no further pointer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) other_versions: Vec<String>,
    /// The locks of the other hyperkube images, by job.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) other_hyperkubes: BTreeMap<String, HyperkubeLock>,
    /// The version and digest of each chart that is rendered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) charts: ChartPins,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) version: String,
    /// Whether the version came from a marker such as `stable`. Later runs then do not read the
    /// marker again.
    pub(super) marker: bool,
}

impl ReleaseLock {
    pub(super) fn load() -> Result<Option<Self>> {
        if !Path::new(FILE).exists() {
            return Ok(None);
        }
        let remedy = format!("take it from version control, or write a new one with {UPDATE} all");
        stored::parse(&small_file::read(Path::new(FILE))?, FILE, &remedy).map(Some)
    }

    /// The lock for `pins`. It keeps the `old` build id if the pins are unchanged, and otherwise
    /// gets a new id with a later time.
    pub(super) fn new(pins: Pins, old: Option<BuildId>) -> Result<Self> {
        let digest = pins.short_digest()?;
        let earliest = old.map(|old| old.time + SignedDuration::from_secs(1));
        let time = Timestamp::from_second(Timestamp::now().as_second())?;
        let fresh = BuildId { time: time.max(earliest.unwrap_or(time)), digest };
        Ok(Self { build: old.filter(|old| old.digest == digest).unwrap_or(fresh), pins })
    }

    /// Fails if the pins do not match the digest in the build's id, as after an edit by hand.
    pub(super) fn check_unedited(&self) -> Result<()> {
        if self.pins.short_digest()? != self.build.digest {
            reject!("{FILE} has been edited or merged, and no longer matches its build id {}", self.build;
                "{UPDATE} edits makes a new build of it");
        }
        Ok(())
    }
}

impl Pins {
    /// The lock of each hyperkube image, by its job.
    pub(super) fn hyperkubes(&self) -> BTreeMap<&str, &HyperkubeLock> {
        let others = self.other_hyperkubes.iter().map(|(job, lock)| (&**job, lock));
        self.hyperkube.iter().map(|lock| (HYPERKUBE_JOB, lock)).chain(others).collect()
    }

    pub(super) fn set_hyperkube(&mut self, job: &str, lock: HyperkubeLock) {
        match job {
            HYPERKUBE_JOB => self.hyperkube = Some(lock),
            _ => drop(self.other_hyperkubes.insert(job.to_owned(), lock)),
        }
    }

    fn short_digest(&self) -> Result<u32> {
        let digest = Digest::of(serde_json::to_vec(self)?);
        Ok(u32::from_be_bytes(*digest.as_bytes().first_chunk().expect("a digest has 32 bytes")))
    }
}

/// Fails, and names the differences, unless the digests that were `found` are the `locked` ones.
pub(super) fn require_unchanged(
    locked: &BTreeMap<String, Digest>,
    found: &BTreeMap<String, Digest>,
) -> Result<()> {
    let Some(listed) = list_differing(locked, found) else { return Ok(()) };
    reject!("{listed} changed since {FILE} was written"; "{UPDATE_HINT}")
}

/// The hint for an input that no longer matches the lock.
pub(super) const UPDATE_HINT: &str =
    "`kbake release --update edits` makes a new build with the change";

/// A build's id: the time when its lock was written, and the start of the lock's digest, as in
/// `20260102T150405Z-1a2b3c4d`.
#[derive(Debug, Clone, Copy, PartialEq, Display, SerializeDisplay, DeserializeFromStr)]
#[display("{}-{digest:08x}", time.strftime(TIME))]
pub(crate) struct BuildId {
    pub(super) time: Timestamp,
    digest: u32,
}

const TIME: &str = "%Y%m%dT%H%M%SZ";

impl FromStr for BuildId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (time, digest) = text.split_once('-')?;
            let time = Offset::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?;
            Some(Self { time, digest: u32::from_str_radix(digest, 16).ok()? })
        };
        parse().context("expected a build such as 20260102T150405Z-1a2b3c4d")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_build_is_later_than_the_last_whatever_the_clock_says() {
        let old: BuildId = "29990102T150459Z-0a2b3c4d".parse().unwrap();
        assert_eq!(old.to_string(), "29990102T150459Z-0a2b3c4d");
        let new = ReleaseLock::new(Pins::default(), Some(old)).unwrap().build;
        assert!(new.to_string().starts_with("29990102T150500Z-"), "{new}");
        assert_eq!(ReleaseLock::new(Pins::default(), Some(new)).unwrap().build, new);
    }
}
