//! The user's settings for Azure, and the checks of them that need no network.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;

pub(super) const LONGEST_NAME: usize = 64;
/// Azure allows 50 tags on a resource. The rest are reserved for kbake's own.
const MOST_TAGS: usize = 35;

/// The settings for one Compute Gallery.
#[derive(Debug, Clone)]
pub struct Azure {
    /// The subscription's id. The default is `AZURE_SUBSCRIPTION_ID`.
    pub subscription: Option<String>,
    /// The gallery's resource group. The upload disk and the trial's machine are created there too.
    pub resource_group: String,
    /// The name of the gallery, which must exist.
    pub gallery: String,
    /// The image definition, which is created if it is missing. The default is derived from the image.
    pub definition: Option<String>,
    /// The version's three numbers. The default is derived from the version of Kubernetes.
    pub version: Option<String>,
    /// The regions to replicate the version to, in addition to the gallery's own.
    pub regions: Vec<String>,
    /// The user's tags for the version.
    pub tags: BTreeMap<String, String>,
    /// Leaves the definition's `latest` as it is.
    pub exclude_from_latest: bool,
    /// The id of the subnet for the trial's machine, in the gallery's region.
    pub subnet: Option<String>,
    /// The size of the trial's machine. The default is a small one for the image's architecture.
    pub vm_size: Option<String>,
    /// The longest wait for one operation of the cloud.
    pub wait: Duration,
}

impl Azure {
    /// Checks the settings without using credentials or the network.
    pub fn validate(&self) -> Result<()> {
        for name in [&self.resource_group, &self.gallery].into_iter().chain(&self.subscription) {
            if name.is_empty() || name.contains('/') || name.ends_with('.') {
                reject!("{name:?} is not a name in Azure"; "give the bare name, and not a resource's id");
            }
        }
        if let Some(name) = self.definition.as_ref().filter(|name| !is_definition_name(name)) {
            reject!("{name:?} cannot be a definition's name";
                "use up to {LONGEST_NAME} letters, digits, dots, dashes and underscores, with a letter or digit at each end");
        }
        if let Some(version) = &self.version
            && version_numbers(version).is_none_or(|[a, b, c]| *version != format!("{a}.{b}.{c}"))
        {
            reject!("{version:?} cannot be a version in a gallery";
                "write three numbers below 2147483648 without leading zeros, like 1.32.3");
        }
        for (key, value) in &self.tags {
            if key.to_lowercase().starts_with("kbake") {
                reject!("the tag {key:?} is reserved for kbake"; "use a key that does not start with kbake");
            }
            let is_key = (1..=512).contains(&key.len())
                && !key.contains(['<', '>', '%', '&', '\\', '?', '/']);
            if !is_key || value.chars().count() > 256 {
                reject!("Azure does not accept the tag {key:?}";
                    "use a key without <>%&\\?/ and a value of up to 256 characters");
            }
        }
        if self.tags.len() > MOST_TAGS {
            reject!("{} tags are too many", self.tags.len(); "give at most {MOST_TAGS}");
        }
        if let Some(subnet) = &self.subnet
            && !(subnet.starts_with("/subscriptions/")
                && subnet.to_lowercase().contains("/subnets/"))
        {
            reject!("{subnet:?} is not a subnet's id"; "`az network vnet subnet show --query id` prints the id");
        }
        Ok(())
    }
}

fn is_definition_name(name: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    name.len() <= LONGEST_NAME
        && name.chars().all(is_name_character)
        && name.starts_with(is_alphanumeric)
        && name.ends_with(is_alphanumeric)
}

pub(super) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// The three numbers in a version's name, by which a gallery orders its versions.
pub(super) fn version_numbers(version: &str) -> Option<[i32; 3]> {
    let number = |text: &str| text.parse().ok().filter(|number: &i32| *number >= 0);
    version.split('.').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Turns a display name such as `West Europe`, which a gallery lists, into the id `westeurope`.
pub(super) fn region_id(name: &str) -> String {
    name.to_lowercase().replace(' ', "")
}
