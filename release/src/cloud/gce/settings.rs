//! The user's settings for GCE, and the checks of them that need no network.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;

use crate::setting_names::BUCKET;
use crate::store::destination::is_key;

pub(super) const LONGEST_NAME: usize = 63;
const MEMBER_KINDS: [&str; 6] =
    ["user", "group", "serviceAccount", "domain", "principal", "principalSet"];

/// The settings for one project in Google Compute Engine.
#[derive(Debug, Clone)]
pub struct Gce {
    /// The project's id. The default is `GOOGLE_CLOUD_PROJECT`.
    pub project: Option<String>,
    /// `BUCKET` or `gs://BUCKET/PREFIX`, where the tarball is kept until GCE has imported it.
    pub bucket: Option<String>,
    /// The image's name. The default is derived from the image.
    pub name: Option<String>,
    /// The user's labels for the image.
    pub labels: BTreeMap<String, String>,
    /// The region or multi-region that stores the image. The default is the one nearest to the bucket.
    pub storage_location: Option<String>,
    /// Who may use the image, as IAM names them: `group:nodes@example.com`.
    pub share: Vec<String>,
    /// Lets every Google account use the image.
    pub public: bool,
    /// The image family that should resolve to the image.
    pub family: Option<String>,
    /// The zone of the trial's machine.
    pub zone: Option<String>,
    /// The type of the trial's machine. The default is a small one for the image's architecture.
    pub machine_type: Option<String>,
    /// The name or path of the trial's subnet. Without it, the trial uses the default network.
    pub subnet: Option<String>,
    /// The longest wait for one operation of the cloud.
    pub wait: Duration,
}

impl Gce {
    /// Checks the settings without using credentials or the network.
    pub fn validate(&self) -> Result<()> {
        let names =
            [&self.name, &self.family, &self.zone, &self.machine_type, &self.storage_location];
        if let Some(name) = names.into_iter().flatten().find(|name| !is_name(name)) {
            reject!("{name:?} cannot be a name in GCE";
                "use up to {LONGEST_NAME} lowercase letters, digits and dashes, with a letter first and no dash last");
        }
        let is_label = |text: &str| {
            text.len() <= LONGEST_NAME && text.chars().all(|it| is_name_character(it) || it == '_')
        };
        for (key, value) in &self.labels {
            if key.starts_with("kbake") {
                reject!("the label {key:?} is reserved for kbake"; "use a key that does not start with kbake");
            }
            if !(starts_with_letter(key) && is_label(key) && is_label(value)) {
                reject!("GCE does not accept the label {key}={value}";
                    "use up to {LONGEST_NAME} lowercase letters, digits, dashes and underscores, with a letter first in the key");
            }
        }
        let is_member = |member: &str| {
            member
                .split_once(':')
                .is_some_and(|(kind, who)| MEMBER_KINDS.contains(&kind) && !who.is_empty())
        };
        if let Some(member) = self.share.iter().find(|member| !is_member(member)) {
            reject!("{member:?} is not a principal of IAM"; "write it like user:EMAIL, group:EMAIL, serviceAccount:EMAIL or domain:NAME");
        }
        if self.bucket.is_some() {
            self.staging()?;
        }
        Ok(())
    }

    /// The staging bucket's name, and the prefix in it, which is empty or ends with a slash.
    pub(super) fn staging(&self) -> Result<(&str, String)> {
        let Some(text) = &self.bucket else {
            reject!("GCE imports an image only from a bucket"; "name one with {BUCKET}");
        };
        let path = text.strip_prefix("gs://").unwrap_or(text).trim_end_matches('/');
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if !is_key(path) || !bucket.chars().all(|it| is_name_character(it) || "._".contains(it)) {
            reject!("{text:?} is not a bucket"; "write BUCKET or gs://BUCKET/PREFIX");
        }
        Ok((bucket, if prefix.is_empty() { String::new() } else { format!("{prefix}/") }))
    }
}

pub(super) fn is_name_character(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '-')
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_lowercase())
}

fn is_name(text: &str) -> bool {
    text.len() <= LONGEST_NAME
        && starts_with_letter(text)
        && text.chars().all(is_name_character)
        && !text.ends_with('-')
}
