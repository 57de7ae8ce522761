//! Where in Azure images go, and what they are like.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;

use crate::wait::USUAL_LIMIT;

pub(super) const LONGEST_NAME: usize = 64;
/// Azure allows 50, and kbake's own need room to grow.
const MOST_TAGS: usize = 35;

/// The images in one Compute Gallery.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Azure {
    /// Its id, in place of `AZURE_SUBSCRIPTION_ID`.
    pub subscription: Option<String>,
    /// The gallery's. The uploaded disk and the trial's machine are made there too.
    pub resource_group: String,
    /// It must be there.
    pub gallery: String,
    /// In place of the name that follows from the image. It is made if it is not there.
    pub definition: Option<String>,
    /// Three numbers, in place of those that follow from the version of Kubernetes.
    pub version: Option<String>,
    /// Where the version is replicated to, beside the gallery's own region.
    pub regions: Vec<String>,
    /// For the version.
    pub tags: BTreeMap<String, String>,
    /// Leaves the definition's `latest` as it is.
    pub exclude_from_latest: bool,
    /// The id of the subnet for the trial's machine, in the gallery's region.
    pub subnet: Option<String>,
    /// That machine's size, in place of a small one for the image's architecture.
    pub vm_size: Option<String>,
    /// The limit on waiting for the cloud to finish one thing.
    pub wait: Duration,
}

impl Azure {
    /// With no other setting.
    pub fn new(resource_group: &str, gallery: &str) -> Self {
        Self {
            subscription: None,
            resource_group: resource_group.to_owned(),
            gallery: gallery.to_owned(),
            definition: None,
            version: None,
            regions: Vec::new(),
            tags: BTreeMap::new(),
            exclude_from_latest: false,
            subnet: None,
            vm_size: None,
            wait: USUAL_LIMIT,
        }
    }

    /// Checks the settings alone, with no credentials and no network.
    pub fn validate(&self) -> Result<()> {
        let is_segment = |it: &&String| !it.is_empty() && !it.contains('/') && !it.ends_with('.');
        if let Some(name) = [&self.resource_group, &self.gallery]
            .into_iter()
            .chain(&self.subscription)
            .find(|it| !is_segment(it))
        {
            reject!("{name:?} is not a name in Azure"; "give the bare name, and not a resource's id");
        }
        let plain = |it: char| it.is_ascii_alphanumeric();
        let is_name = |it: &str| {
            it.len() <= LONGEST_NAME
                && it.chars().all(is_legal)
                && it.starts_with(plain)
                && it.ends_with(plain)
        };
        if let Some(name) = self.definition.as_ref().filter(|it| !is_name(it)) {
            reject!("{name:?} cannot be a definition's name";
                "use up to {LONGEST_NAME} letters, digits, dots, dashes and underscores, with a letter or digit at each end");
        }
        if let Some(version) = self.version.as_ref().filter(|it| numbers(it).is_none()) {
            reject!("{version:?} cannot be a version in a gallery"; "write three numbers below 2147483648, like 1.32.3");
        }
        for (key, value) in &self.tags {
            let is_key = (1..=512).contains(&key.len())
                && !key.contains(['<', '>', '%', '&', '\\', '?', '/']);
            if !is_key || value.chars().count() > 256 || key.to_lowercase().starts_with("kbake") {
                reject!("Azure cannot keep the tag {key:?}, or it is kbake's own";
                    "use a key without <>%&\\?/ and a value of up to 256 characters");
            }
        }
        if self.tags.len() > MOST_TAGS {
            reject!("{} tags are too many", self.tags.len(); "give at most {MOST_TAGS}");
        }
        let is_subnet =
            |it: &str| it.starts_with("/subscriptions/") && it.to_lowercase().contains("/subnets/");
        if let Some(subnet) = self.subnet.as_ref().filter(|it| !is_subnet(it)) {
            reject!("{subnet:?} is not a subnet's id"; "`az network vnet subnet show --query id` gives it");
        }
        Ok(())
    }
}

pub(super) fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// A version's name, in the form by which a gallery orders it.
pub(super) fn numbers(version: &str) -> Option<[i32; 3]> {
    let number =
        |text: &str| text.parse().ok().filter(|it: &i32| *it >= 0 && it.to_string() == text);
    version.split('.').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// `West Europe`, as a gallery lists it, is `westeurope` everywhere else.
pub(super) fn region_id(name: &str) -> String {
    name.to_lowercase().replace(' ', "")
}
