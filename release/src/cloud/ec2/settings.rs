//! The user's settings for EC2: the regions, and what the AMIs and the trial's instance are like.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use kbake_common::image::Image;
use kbake_common::reject;

use super::values::{Grantee, KmsKey, Parameter, Profile, Region, Tag};
use crate::cloud::label::{self, Tags};
use crate::setting_names::{DEPRECATE_AFTER, PUBLIC};

/// How many public AMIs AWS allows in a region, until the account asks for more.
pub const DEFAULT_PUBLIC_QUOTA: usize = 5;
const YEAR: Duration = Duration::from_hours(365 * 24);
/// AWS allows 50 tags on an AMI, and kbake uses up to 15 itself.
const MOST_TAGS: usize = 35;
const LONGEST_NAME: usize = 128;

/// An account's AMIs.
#[derive(Debug, Clone)]
pub struct Ec2 {
    /// The disk is uploaded to one region in each partition, and copied from there to the others.
    pub regions: Vec<Region>,
    /// The AWS profiles to use.
    pub profiles: Vec<Profile>,
    /// The AMIs' name, in place of the default.
    pub name: Option<String>,
    /// Tags for the AMIs and their snapshots.
    pub tags: Vec<Tag>,
    /// Encrypts with each region's default key.
    pub encrypt: bool,
    /// Keys to use in place of their regions' default keys. Any key implies `encrypt`.
    pub kms_keys: Vec<KmsKey>,
    /// Who may launch the AMIs.
    pub share: Vec<Grantee>,
    /// Lets everyone launch and copy the AMIs.
    pub public: bool,
    /// How many public AMIs the account may have in a region.
    pub public_quota: usize,
    /// How long after its creation each AMI is deprecated.
    pub deprecate_after: Option<Duration>,
    /// Uploads the disk's free space too.
    pub all_blocks: bool,
    /// The SSM parameter that is to name the AMI in each region.
    pub parameter: Option<Parameter>,
    /// The instance that a trial starts.
    pub trial: TrialInstance,
    /// How long to wait for one snapshot, image or copy.
    pub wait: Duration,
}

/// The instance that a trial starts.
#[derive(Debug, Clone)]
pub struct TrialInstance {
    /// The instance types to ask for, in order. If empty, kbake chooses small ones.
    pub instance_types: Vec<String>,
    /// The ids of the subnets to use, in place of those of the default VPC.
    pub subnets: Vec<String>,
    /// The ids of the security groups, in place of the VPC's default group.
    pub security_groups: Vec<String>,
    /// Asks for a spot instance.
    pub spot: bool,
}

impl Ec2 {
    /// Checks the settings against AWS's rules, without credentials or a network.
    pub fn validate(&self) -> Result<()> {
        if self.regions.is_empty() {
            reject!("there is no region to publish to"; "name one, such as eu-west-1");
        }
        if let Some(name) = self.name.as_ref().filter(|name| !is_name(name)) {
            reject!("{name:?} cannot be an AMI's name";
                "use 3 to {LONGEST_NAME} letters, digits, spaces and ()[]./-'@_");
        }
        let mut keys = BTreeSet::new();
        if let Some(tag) = self.tags.iter().find(|tag| !keys.insert(tag.pair().0)) {
            reject!("the tag {:?} is given twice", tag.pair().0; "leave one out");
        }
        if keys.len() > MOST_TAGS {
            reject!("{} tags are too many", keys.len(); "give at most {MOST_TAGS}");
        }
        let mut regions_with_key = BTreeSet::new();
        for region in self.kms_keys.iter().map(KmsKey::region) {
            if !self.regions.iter().any(|named| named.as_str() == region) {
                reject!("a KMS key is for {region}, which is not among the regions";
                    "a key works only in its own region: give one for each");
            }
            if !regions_with_key.insert(region) {
                reject!("there are two KMS keys for {region}"; "leave one out");
            }
        }
        let is_used = |partition| self.regions.iter().any(|region| region.partition() == partition);
        if let Some(arn) = self.share.iter().find(|arn| !arn.partition().is_none_or(is_used)) {
            reject!("{arn} is in another partition than the regions"; "check the ARN");
        }
        if self.public && self.encrypts() {
            reject!("an encrypted image cannot be public"; "leave out {PUBLIC}, or the encryption");
        }
        let (years, kind) = if self.public { (2, "a public") } else { (10, "an") };
        if self.deprecate_after.is_some_and(|time| time.is_zero() || time > YEAR * years) {
            reject!("{kind} AMI can be deprecated only in the {years} years after its creation";
                "change {DEPRECATE_AFTER}");
        }
        Ok(())
    }

    /// The name under which users find the AMIs of `image`.
    pub(super) fn ami_name(&self, image: &Image) -> String {
        let legal = |character| if is_legal(character) { character } else { '_' };
        self.name.clone().unwrap_or_else(|| label::default_name(image, LONGEST_NAME, legal))
    }

    pub(super) fn users_tags(&self) -> Tags {
        self.tags.iter().map(Tag::pair).collect()
    }

    pub(super) fn encrypts(&self) -> bool {
        self.encrypt || !self.kms_keys.is_empty()
    }

    pub(super) fn kms_key(&self, region: &Region) -> Option<&str> {
        self.kms_keys.iter().find(|key| key.region() == region.as_str()).map(KmsKey::as_str)
    }
}

fn is_name(name: &str) -> bool {
    (3..=LONGEST_NAME).contains(&name.len()) && name.chars().all(is_legal) && name.trim() == name
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || " ()[]./-'@_".contains(character)
}
