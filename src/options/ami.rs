//! Where AMIs go, and what they are like.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kbake_common::transfers::Transfers;
use kbake_release::ami::{
    Amis, Grantee, KmsKey, Parameter, Pointer, Profile, Publish, Region, Tag, Trial,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::duration::{Age, Time};
use super::trial::TrialOptions;
use super::values::Parsed;
use crate::printer::Printer;

/// The limits on calls to AWS, which are many and short.
#[derive(clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Transfers")]
pub(crate) struct Limits {
    /// Have at most N requests under way at once
    #[arg(short, long, global = true, value_name = "N", default_value_t = Limits::default().jobs)]
    jobs: Parsed<NonZeroUsize>,
    /// Try a request again when nothing has moved for this long
    #[arg(long, global = true, value_name = "TIME", default_value_t = Limits::default().timeout)]
    timeout: Parsed<Time>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { jobs: Parsed::of("64"), timeout: Parsed::of("30s") }
    }
}

impl Limits {
    pub(crate) fn transfers(&self, printer: &Printer) -> Transfers {
        Transfers::new(*self.jobs, self.timeout.duration, Arc::new(printer.clone()))
    }
}

/// Where to work, and as whom.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Places {
    /// A region, or several with commas
    #[arg(long = "region", value_name = "REGION", required = true, value_delimiter = ',')]
    #[serde(rename = "region")]
    regions: Vec<Parsed<Region>>,
    /// The AWS profile to use, in every partition or in one, as in aws-cn=china
    #[arg(long = "profile", value_name = "[PARTITION=]NAME")]
    #[serde(rename = "profile")]
    profiles: Vec<Parsed<Profile>>,
}

/// What AMIs to make of an image.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct PublishOptions {
    #[command(flatten)]
    #[serde(flatten)]
    places: Places,
    /// The AMIs' name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Tag the images and their snapshots
    #[arg(long = "tag", value_name = "KEY=VALUE")]
    #[serde(rename = "tag")]
    tags: Vec<Parsed<Tag>>,
    /// Encrypt with each region's default key
    #[arg(long)]
    encrypt: bool,
    /// Encrypt with this key in its region; implies --encrypt
    #[arg(long = "kms-key", value_name = "ARN")]
    #[serde(rename = "kms-key")]
    kms_keys: Vec<Parsed<KmsKey>>,
    /// Let an account, an organisation or a unit of one launch the images
    #[arg(long, value_name = "ACCOUNT|ARN", value_delimiter = ',')]
    share: Vec<Parsed<Grantee>>,
    /// Let everyone launch and copy the images
    #[arg(long)]
    public: bool,
    /// How many public AMIs the account may have in a region [default: 5]
    #[arg(long, value_name = "N", requires = "public")]
    public_quota: Option<Parsed<usize>>,
    /// Deprecate each AMI this long after its creation, such as 90d
    #[arg(long, value_name = "TIME")]
    deprecate_after: Option<Parsed<Age>>,
    /// Move this SSM parameter to each region's AMI, once that is available and shared
    #[arg(long, value_name = "NAME")]
    ssm_parameter: Option<Parsed<Parameter>>,
    /// Let the parameter move to an older image
    #[arg(long, requires = "ssm_parameter")]
    // Going back is for one run to ask, and not for a file that every run reads.
    #[serde(skip)]
    rollback: bool,
    /// Send the disk's free space too
    #[arg(long)]
    all_blocks: bool,
    /// Publish to the regions that pass their checks, though others do not
    #[arg(long)]
    keep_going: bool,
    /// Give up waiting for a snapshot, an image or a copy after this long [default: 6h]
    #[arg(long, value_name = "TIME")]
    wait: Option<Parsed<Time>>,
    #[command(flatten)]
    #[serde(flatten)]
    trial: TrialOptions,
    #[command(flatten)]
    #[serde(flatten)]
    instance: Instance,
}

/// The instance that an AMI is tried on.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Trial")]
pub(crate) struct Instance {
    /// Ask for these types, in order, until EC2 has room for one [default: small ones that can boot the image]
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    instance_type: Vec<String>,
    /// Start the trial's instance in one of these subnets of the first region [default: the default VPC's]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    subnet: Vec<String>,
    /// Give it these security groups, which need no rule [default: the VPC's default group]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    security_group: Vec<String>,
    /// Ask for a spot instance, for up to 15 minutes
    #[arg(long)]
    spot: bool,
}

impl Instance {
    pub(crate) fn trial(&self, timeout: Option<Duration>) -> Trial {
        let mut trial = Trial::default();
        if !self.instance_type.is_empty() {
            trial.instance_types = self.instance_type.clone();
        }
        (trial.subnets, trial.security_groups) = (self.subnet.clone(), self.security_group.clone());
        (trial.spot, trial.timeout) = (self.spot, timeout.unwrap_or(trial.timeout));
        trial
    }
}

impl Places {
    pub(crate) fn regions(&self) -> Vec<Region> {
        values(&self.regions)
    }

    pub(crate) fn amis(&self, transfers: &Transfers) -> Amis {
        Amis::new(transfers, &values(&self.profiles))
    }
}

impl PublishOptions {
    pub(crate) fn amis(&self, transfers: &Transfers) -> Amis {
        let amis = self.places.amis(transfers);
        if self.trial.test {
            amis.with_trial(self.instance.trial(self.trial.limit.get()))
        } else {
            amis
        }
    }

    pub(crate) fn publish(&self, image_dir: &Path) -> Publish {
        let defaults = Publish::new(image_dir.to_owned(), self.places.regions());
        Publish {
            name: self.name.clone(),
            tags: values(&self.tags),
            encrypt: self.encrypt,
            kms_keys: values(&self.kms_keys),
            share: values(&self.share),
            public: self.public,
            public_quota: self.public_quota.as_ref().map_or(defaults.public_quota, Parsed::get),
            deprecate_after: self.deprecate_after.as_ref().map(|age| age.duration),
            all_blocks: self.all_blocks,
            keep_going: self.keep_going,
            wait: self.wait.as_ref().map_or(defaults.wait, |time| time.duration),
            pointer: self.pointer(),
            ..defaults
        }
    }

    pub(crate) fn pointer(&self) -> Option<Pointer> {
        let parameter = self.ssm_parameter.as_ref()?.get();
        Some(Pointer { parameter, rollback: self.rollback, dry_run: false })
    }
}

fn values<T: Clone>(list: &[Parsed<T>]) -> Vec<T> {
    list.iter().map(Parsed::get).collect()
}
