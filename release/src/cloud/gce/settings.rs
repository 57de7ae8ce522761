//! Where in GCE images go, and what they are like.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;

use crate::setting_names::BUCKET;
use crate::store::destination::is_key;
use crate::wait::USUAL_LIMIT;

pub(super) const LONGEST_NAME: usize = 63;
const MEMBER_KINDS: [&str; 6] =
    ["user", "group", "serviceAccount", "domain", "principal", "principalSet"];

/// A project's images in Google Compute Engine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Gce {
    /// Its id, in place of `GOOGLE_CLOUD_PROJECT`.
    pub project: Option<String>,
    /// `BUCKET` or `gs://BUCKET/PREFIX`, where the tarball lies until it has become an image.
    pub bucket: Option<String>,
    /// In place of the name that follows from the image.
    pub name: Option<String>,
    /// For the image.
    pub labels: BTreeMap<String, String>,
    /// The region or multi-region that keeps the image, in place of the one nearest to the bucket.
    pub storage_location: Option<String>,
    /// Who may use the image, as IAM names them: `group:nodes@example.com`.
    pub share: Vec<String>,
    /// Lets every Google account use it.
    pub public: bool,
    /// The family that is to yield the image.
    pub family: Option<String>,
    /// Where the trial's machine runs.
    pub zone: Option<String>,
    /// Its type, in place of a small one for the image's architecture.
    pub machine_type: Option<String>,
    /// The name or path of its subnet, in place of the default network.
    pub subnet: Option<String>,
    /// The limit on waiting for the cloud to finish one thing.
    pub wait: Duration,
}

impl Default for Gce {
    fn default() -> Self {
        Self {
            project: None,
            bucket: None,
            name: None,
            labels: BTreeMap::new(),
            storage_location: None,
            share: Vec::new(),
            public: false,
            family: None,
            zone: None,
            machine_type: None,
            subnet: None,
            wait: USUAL_LIMIT,
        }
    }
}

impl Gce {
    /// Checks the settings alone, with no credentials and no network.
    pub fn validate(&self) -> Result<()> {
        let names =
            [&self.name, &self.family, &self.zone, &self.machine_type, &self.storage_location];
        if let Some(name) = names.into_iter().flatten().find(|it| !is_name(it)) {
            reject!("{name:?} cannot be a name in GCE";
                "use up to {LONGEST_NAME} small letters, digits and dashes, with a letter first and no dash last");
        }
        let is_label = |text: &str| {
            text.len() <= LONGEST_NAME && text.chars().all(|it| is_legal(it) || it == '_')
        };
        for (key, value) in &self.labels {
            if !(starts_with_letter(key) && is_label(key) && is_label(value))
                || key.starts_with("kbake")
            {
                reject!("GCE cannot keep the label {key}={value}, or it is kbake's own";
                    "use up to {LONGEST_NAME} small letters, digits, dashes and underscores, with a letter first in the key");
            }
        }
        let is_member = |it: &str| {
            it.split_once(':')
                .is_some_and(|(kind, who)| MEMBER_KINDS.contains(&kind) && !who.is_empty())
        };
        if let Some(member) = self.share.iter().find(|it| !is_member(it)) {
            reject!("{member:?} is not a principal of IAM"; "write it like user:EMAIL, group:EMAIL, serviceAccount:EMAIL or domain:NAME");
        }
        self.bucket.iter().try_for_each(|_| self.staging().map(drop))
    }

    /// The bucket, and a prefix in it that is empty or ends with a slash.
    pub(super) fn staging(&self) -> Result<(&str, String)> {
        let Some(text) = &self.bucket else {
            reject!("GCE imports an image only from a bucket"; "name one with {BUCKET}");
        };
        let path = text.strip_prefix("gs://").unwrap_or(text).trim_end_matches('/');
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if !is_key(path) || !bucket.chars().all(|it| is_legal(it) || "._".contains(it)) {
            reject!("{text:?} is not a bucket"; "write BUCKET or gs://BUCKET/PREFIX");
        }
        Ok((bucket, if prefix.is_empty() { String::new() } else { format!("{prefix}/") }))
    }
}

pub(super) fn is_legal(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '-')
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_lowercase())
}

fn is_name(text: &str) -> bool {
    text.len() <= LONGEST_NAME
        && starts_with_letter(text)
        && text.chars().all(is_legal)
        && !text.ends_with('-')
}
