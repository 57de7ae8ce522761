//! An in-toto statement: a claim about some artifacts, such as how they were built.

use std::collections::BTreeMap;

use kbake_common::digest::Digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A claim, which is the predicate, about the artifacts that are its subject.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    subject: Vec<Resource>,
    pub(super) predicate_type: String,
    #[serde(default)]
    predicate: Value,
}

/// An artifact, by its name and digest. in-toto calls it a resource descriptor.
#[derive(Serialize, Deserialize)]
pub struct Resource {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    name: String,
    digest: BTreeMap<String, String>,
}

impl Resource {
    /// The artifact `name`, whose content has `digest`.
    pub fn new(name: &str, digest: Digest) -> Self {
        Self { name: name.to_owned(), digest: [("sha256".to_owned(), digest.hex())].into() }
    }
}

impl Statement {
    /// A statement whose `predicate` follows the schema that the URI `predicate_type` names.
    pub fn new(subject: Vec<Resource>, predicate_type: &str, predicate: Value) -> Self {
        let kind = "https://in-toto.io/Statement/v1".to_owned();
        Self { kind, subject, predicate_type: predicate_type.to_owned(), predicate }
    }

    pub(super) fn is_about(&self, artifact: Digest) -> bool {
        let hex = artifact.hex();
        self.subject.iter().any(|resource| resource.digest.get("sha256") == Some(&hex))
    }
}
