//! What to publish, and how.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kbake_common::reject;

use super::{Grantee, KmsKey, Parameter, Region, Tag, names};
use crate::setting_names::{DEPRECATE_AFTER, PUBLIC};

const YEAR: Duration = Duration::from_hours(365 * 24);
/// AWS allows 50, and kbake's own need room to grow.
const MOST_TAGS: usize = 35;

/// One image, and the AMIs to make of it.
#[derive(Debug, Clone)]
pub struct Publish {
    /// A folder that `kbake image` wrote.
    pub image_dir: PathBuf,
    /// The disk goes to the first that will do in each partition, and is copied from there.
    pub regions: Vec<Region>,
    /// In place of the name that follows from the image.
    pub name: Option<String>,
    /// For the images and their snapshots.
    pub tags: Vec<Tag>,
    /// Encrypts with each region's default key.
    pub encrypt: bool,
    /// Keys in place of their regions' defaults. Any of them implies `encrypt`.
    pub kms_keys: Vec<KmsKey>,
    /// Who may launch the images.
    pub share: Vec<Grantee>,
    /// Lets everyone launch and copy them.
    pub public: bool,
    /// How many public AMIs the account may have in a region.
    pub public_quota: usize,
    /// Counted from each AMI's creation.
    pub deprecate_after: Option<Duration>,
    /// Sends free space too.
    pub all_blocks: bool,
    /// Publishes to the regions that pass their checks, though others do not.
    pub keep_going: bool,
    /// The limit on waiting for one snapshot, image or copy.
    pub wait: Duration,
    /// A move that will follow, and is to be checked with the rest. Publishing never makes it.
    pub pointer: Option<Pointer>,
}

/// A move of an SSM parameter to a published image.
#[derive(Debug, Clone)]
pub struct Pointer {
    /// Its name, the same in every region.
    pub parameter: Parameter,
    /// Lets it move to an older image, or away from one that is not kbake's.
    pub rollback: bool,
    /// Only looks whether it would move.
    pub dry_run: bool,
}

/// Where and on what an AMI is tried.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Trial {
    /// In the order in which they are tried. Those that cannot boot the image are passed over.
    pub instance_types: Vec<String>,
    /// Their ids, in place of the default VPC's subnets.
    pub subnets: Vec<String>,
    /// Their ids, in place of the VPC's default group. None needs a rule.
    pub security_groups: Vec<String>,
    /// Asks for a spot instance.
    pub spot: bool,
    /// How long to go on asking for one.
    pub spot_timeout: Duration,
    /// How long the machine has to give its verdict.
    pub timeout: Duration,
}

impl Default for Trial {
    fn default() -> Self {
        // The m4 is for an image of 2015, and the last two are for arm64.
        let types = ["t3.medium", "m5.large", "m6i.large", "m4.large", "t4g.medium", "m6g.large"];
        Self {
            instance_types: types.map(str::to_owned).into(),
            subnets: Vec::new(),
            security_groups: Vec::new(),
            spot: false,
            spot_timeout: Duration::from_mins(15),
            timeout: crate::cloud::trial::TIME_LIMIT,
        }
    }
}

impl Publish {
    /// Private AMIs, with no option set.
    pub fn new(image_dir: PathBuf, regions: Vec<Region>) -> Self {
        Self {
            image_dir,
            regions,
            name: None,
            tags: Vec::new(),
            encrypt: false,
            kms_keys: Vec::new(),
            share: Vec::new(),
            public: false,
            public_quota: 5,
            deprecate_after: None,
            all_blocks: false,
            keep_going: false,
            wait: crate::wait::USUAL_LIMIT,
            pointer: None,
        }
    }

    /// Checks the options alone, with no image and no network.
    pub fn validate(&self) -> Result<()> {
        if self.regions.is_empty() {
            reject!("there is no region to publish to"; "name one, such as eu-west-1");
        }
        if let Some(name) = self.name.as_ref().filter(|name| !names::is_name(name)) {
            reject!("{name:?} cannot be an AMI's name";
                "use 3 to 128 letters, digits, spaces and ()[]./-'@_");
        }
        let mut keys = BTreeSet::new();
        if let Some(tag) = self.tags.iter().find(|tag| !keys.insert(tag.pair().0)) {
            reject!("the tag {:?} is given twice", tag.pair().0; "leave one out");
        }
        if keys.len() > MOST_TAGS {
            reject!("{} tags are too many", keys.len(); "give at most {MOST_TAGS}");
        }
        let mut keyed = BTreeSet::new();
        for region in self.kms_keys.iter().map(KmsKey::region) {
            if !self.regions.iter().any(|it| it.as_str() == region) {
                reject!("a KMS key is for {region}, which is not among the regions";
                    "a key works only in its own region: give one for each");
            }
            if !keyed.insert(region) {
                reject!("there are two KMS keys for {region}"; "leave one out");
            }
        }
        let is_used = |partition| self.regions.iter().any(|it| it.partition() == partition);
        if let Some(stray) = self.share.iter().find(|it| !it.partition().is_none_or(is_used)) {
            reject!("{stray} is in another partition than the regions"; "check the ARN");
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

    pub(super) fn encrypts(&self) -> bool {
        self.encrypt || !self.kms_keys.is_empty()
    }

    pub(super) fn kms_key(&self, region: &Region) -> Option<&str> {
        self.kms_keys.iter().find(|key| key.region() == region.as_str()).map(KmsKey::as_str)
    }
}
