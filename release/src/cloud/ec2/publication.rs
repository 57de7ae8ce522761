//! The result of publishing, which is also the file `amis.json`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::{Advise, Report};
use kbake_common::{atomic, stored};
use serde::{Deserialize, Serialize};

use super::{Parameter, Region};
use crate::cloud::State;

/// One image's AMIs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// The version of this file's format.
    pub format: u32,
    /// The AMIs' name.
    pub name: String,
    /// The disk's digest.
    pub digest: Digest,
    /// The version of Kubernetes in the image.
    pub kubernetes: String,
    /// The image's own time.
    pub created: Timestamp,
    /// How each region fared.
    pub regions: BTreeMap<Region, Published>,
}

/// How one region fared.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// What was done, or would be.
    pub state: State,
    /// The AMI's id. In a region that failed, it may be unfinished or not yet shared.
    pub ami: Option<String>,
    /// The id of its snapshot.
    pub snapshot: Option<String>,
    /// How many blocks the upload has, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<u64>,
    /// The SSM parameter that was seen to name the AMI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameter: Option<Parameter>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Report>,
}

impl Published {
    pub(super) fn fail(&mut self, error: &anyhow::Error) {
        (self.state, self.error) = (State::Failed, Some(error.into()));
    }
}

impl Publication {
    /// The file's usual name.
    pub const FILE: &str = "amis.json";
    pub(super) const FORMAT: u32 = 1;

    /// The error of each region that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Report> {
        self.regions.values().filter_map(|region| region.error.as_ref())
    }

    /// Reads the file, if there is one.
    pub fn load(path: &Path) -> Result<Option<Self>> {
        let bytes = match kbake_common::small_file::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.invalid()?,
        };
        if bytes.is_empty() {
            return Ok(None);
        }
        stored::parse(&bytes, path.display(), Self::FORMAT, "move it away")
    }

    /// Writes the file. It keeps the AMIs that it has for the same image and this run never saw.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut merged = self.clone();
        let earlier =
            Self::load(path)?.filter(|it| it.digest == self.digest && it.name == self.name);
        for (region, earlier) in earlier.into_iter().flat_map(|it| it.regions) {
            let now = merged.regions.entry(region).or_insert_with(|| earlier.clone());
            if now.ami.is_none() {
                (now.ami, now.snapshot) = (earlier.ami, earlier.snapshot);
            }
        }
        atomic::write(path, serde_json::to_string_pretty(&merged)? + "\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, to_value};

    use super::*;

    /// It is never rewritten.
    const FORMAT_1: &str = r#"{
        "format": 1, "name": "node", "kubernetes": "v1.32.3", "created": "2026-01-02T00:00:00Z",
        "digest": "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "regions": {
            "eu-west-1": {"state": "uploaded", "ami": "ami-1", "snapshot": "snap-1", "blocks": 2, "parameter": "/a"},
            "us-east-1": {"state": "failed", "ami": null, "snapshot": null,
                          "error": {"causes": ["denied"], "hints": ["allow it"], "invalid": false}}
        }
    }"#;

    #[test]
    fn a_file_of_format_1_opens_whole() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), FORMAT_1).unwrap();
        let loaded = Publication::load(file.path()).unwrap();
        assert_eq!(to_value(loaded).unwrap(), from_str::<Value>(FORMAT_1).unwrap());
    }
}
