//! The shape of `amis.json`, which has EC2's words where the other clouds' files have general ones.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use serde::{Deserialize, Serialize};

use crate::cloud::publication::{PlaceResult, Publication, ResultFile};
use crate::cloud::state::State;

/// A [`Publication`] as `amis.json` stores it.
#[derive(Serialize, Deserialize)]
pub struct AmisFile {
    format: u32,
    name: String,
    digest: Digest,
    kubernetes: String,
    created: Timestamp,
    regions: BTreeMap<String, RegionResult>,
}

#[derive(Serialize, Deserialize)]
struct RegionResult {
    state: State,
    #[serde(rename = "ami")]
    id: Option<String>,
    /// Only for an AMI whose name differs from the one at the top of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(rename = "profile", skip_serializing_if = "Option::is_none")]
    account: Option<String>,
    snapshot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<u64>,
    #[serde(rename = "parameter", skip_serializing_if = "Option::is_none")]
    pointer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Report>,
}

impl ResultFile for AmisFile {}

impl From<Publication> for AmisFile {
    fn from(
        Publication { format, name, digest, kubernetes, created, places }: Publication,
    ) -> Self {
        let common_name = name.unwrap_or_default();
        let regions = places.into_iter().map(|(region, result)| {
            let PlaceResult { state, id, name, account, snapshot, blocks, pointer, error } = result;
            let name = name.filter(|name| *name != common_name);
            (region, RegionResult { state, id, name, account, snapshot, blocks, pointer, error })
        });
        Self { regions: regions.collect(), format, name: common_name, digest, kubernetes, created }
    }
}

impl From<AmisFile> for Publication {
    fn from(
        AmisFile { format, name: common_name, digest, kubernetes, created, regions }: AmisFile,
    ) -> Self {
        let places = regions.into_iter().map(|(region, result)| {
            let RegionResult { state, id, name, account, snapshot, blocks, pointer, error } =
                result;
            let name = name.or_else(|| Some(common_name.clone()));
            (region, PlaceResult { state, id, name, account, snapshot, blocks, pointer, error })
        });
        Self {
            places: places.collect(),
            format,
            name: Some(common_name),
            digest,
            kubernetes,
            created,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_str, to_value};

    use super::*;

    /// What a released kbake wrote. Do not update it when the code changes.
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
        let publication = Publication::from(from_str::<AmisFile>(FORMAT_1).unwrap());
        let written = to_value(AmisFile::from(publication)).unwrap();
        assert_eq!(written, from_str::<Value>(FORMAT_1).unwrap());
    }
}
