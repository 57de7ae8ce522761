//! The stand-in's state. Its time passes by calls and not by the clock, so no test has to sleep.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use jiff::Timestamp;
use kbake_common::digest::Digest;

use super::faults::Rule;
use crate::support::trial::{Behaviour, Machine};

pub(crate) type Tags = BTreeMap<String, String>;
pub(super) const AWS_KEY: &str = "alias/aws/ebs";
/// The same key, as its ARN names it.
pub(super) const AWS_KEY_ID: &str = "managed-by-aws";
const REGIONS: &str = "af-south-1 ap-south-1 cn-north-1 cn-northwest-1 eu-central-1 eu-west-1 us-east-1 us-east-2 us-west-2";

#[derive(Default)]
pub(crate) struct Cloud {
    pub(crate) regions: BTreeMap<String, Region>,
    /// The region and action of each call.
    pub(crate) log: Vec<(String, String)>,
    pub(crate) rules: Vec<Rule>,
    /// How many calls have been left hanging.
    pub(crate) hanging: usize,
    /// Added to every reply.
    pub(crate) delay: Duration,
    /// For how many calls a new image or snapshot is unknown.
    pub(crate) lag: u32,
    /// Gets the bytes of each block. A snapshot keeps only their digests.
    pub(crate) volume: Option<File>,
    pub(crate) behaviour: Behaviour,
    pub(super) is_closed: bool,
    serial: u64,
}

#[derive(Default)]
pub(crate) struct Region {
    pub(crate) images: BTreeMap<String, Image>,
    pub(crate) snapshots: BTreeMap<String, Snapshot>,
    pub(crate) parameters: BTreeMap<String, String>,
    /// Each instance's image and state.
    pub(crate) instances: BTreeMap<String, (String, &'static str)>,
    /// The instances that were started here, and not put here by a test.
    pub(crate) started: BTreeMap<String, Started>,
    /// `TYPE SUBNET MARKET` of each request for an instance.
    pub(crate) asked: Vec<String>,
    /// For how many more of those there is no capacity.
    pub(crate) shortages: usize,
    pub(crate) lacks_default_vpc: bool,
    /// The account may start only the few types of AWS's Free plan.
    pub(crate) is_on_free_plan: bool,
    /// The console's base64 comes in several lines.
    pub(crate) wraps_console: bool,
    /// The image of each version of each launch template.
    pub(crate) templates: BTreeMap<String, Vec<String>>,
    /// The image of each launch configuration.
    pub(crate) configurations: BTreeMap<String, String>,
    pub(crate) encrypts_by_default: bool,
    pub(crate) blocks_public_images: bool,
    pub(crate) blocks_public_snapshots: bool,
    /// SSM answers 200, and its validation then fails.
    pub(crate) drops_parameters: bool,
    /// Copies stay pending.
    pub(crate) is_stuck: bool,
    /// The parameters and the result of each call that had a client token.
    pub(super) tokens: BTreeMap<String, (String, String)>,
    /// The snapshots that EC2 has yet to notice are free.
    pub(super) just_freed: BTreeSet<String>,
    /// Values that SSM has taken and not yet validated.
    pub(super) validating: BTreeMap<String, String>,
}

pub(crate) struct Started {
    pub(crate) user_data: String,
    pub(crate) tags: Tags,
    pub(super) is_nitro: bool,
    pub(super) machine: Option<Machine>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Image {
    pub(crate) name: String,
    pub(crate) state: &'static str,
    pub(crate) created: Timestamp,
    pub(crate) deprecated: Option<Timestamp>,
    /// RegisterImage's plain parameters, such as `BootMode`.
    pub(crate) attributes: Tags,
    /// Each device's volume type or instance store.
    pub(crate) devices: Tags,
    pub(crate) snapshot: String,
    pub(crate) shared_with: BTreeSet<String>,
    pub(crate) tags: Tags,
    pub(crate) age: Age,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) description: String,
    pub(crate) state: &'static str,
    pub(crate) started: Timestamp,
    pub(crate) gibibytes: u64,
    pub(crate) key: Option<String>,
    pub(crate) blocks: BTreeMap<u64, Digest>,
    pub(crate) shared_with: BTreeSet<String>,
    pub(crate) tags: Tags,
    pub(crate) age: Age,
}

/// What is still to happen to something new.
#[derive(Debug, Clone, Default)]
pub(crate) struct Age {
    /// For how many more calls it is unknown.
    pub(crate) hidden: u32,
    /// The state that it takes once it has been seen pending.
    pub(super) outcome: Option<&'static str>,
    was_seen: bool,
}

impl Age {
    pub(super) fn new(hidden: u32, outcome: Option<&'static str>) -> Self {
        Self { hidden, outcome, was_seen: false }
    }

    pub(super) fn is_known(&mut self) -> bool {
        let hidden = self.hidden;
        self.hidden = hidden.saturating_sub(1);
        hidden == 0
    }

    /// The state that it moves to at this look, if it moves.
    pub(super) fn look(&mut self) -> Option<&'static str> {
        let was_seen = std::mem::replace(&mut self.was_seen, self.outcome.is_some());
        self.outcome.take_if(|_| was_seen)
    }
}

impl Cloud {
    pub(super) fn new() -> Self {
        let regions = REGIONS.split(' ').map(|name| (name.to_owned(), Region::default()));
        Self { regions: regions.collect(), ..Self::default() }
    }

    pub(crate) fn region(&mut self, name: &str) -> &mut Region {
        self.regions.get_mut(name).unwrap()
    }

    pub(crate) fn new_id(&mut self, kind: &str) -> String {
        self.serial += 1;
        format!("{kind}-{:017x}", self.serial)
    }
}

impl Region {
    /// The key of a new snapshot.
    pub(super) fn key(&self, encrypt: bool, key: Option<String>) -> Option<String> {
        key.or_else(|| (encrypt || self.encrypts_by_default).then(|| AWS_KEY.to_owned()))
    }
}

pub(super) fn is_china(region: &str) -> bool {
    region.starts_with("cn-")
}

pub(super) fn is_opted_in(region: &str) -> bool {
    region != "af-south-1"
}
