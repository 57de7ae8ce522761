//! EC2's flags, and its tables and JSON, which have EC2's own words such as `ami` and `regions`.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kbake_bake::Format;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::ec2::{
    self, AmisFile, DEFAULT_PUBLIC_QUOTA, Grantee, KmsKey, Parameter, Profile, Region, Tag,
    TrialInstance,
};
use kbake_release::cloud::{ListedImage, PrunedItem, Publication};
use serde_json::{Value, json};

use super::interface::{Cloud, CloudFlags, Example, TransferFlags, cell, state_cell};
use crate::options::duration::{Age, Time};
use crate::pipeline::target::MachineImage;
use crate::printer::{Printer, table};

/// A block upload is many short requests, so it needs more of them at once and a shorter timeout than a file.
const DEFAULT_JOBS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Ec2;

#[derive(clap::Args)]
pub(crate) struct PlaceFlags {
    /// A region, or several with commas
    #[arg(long, required = true, value_delimiter = ',')]
    region: Vec<Region>,
    /// The AWS profile to use, in every partition or in one, as in aws-cn=china
    #[arg(long, value_name = "[PARTITION=]NAME")]
    profile: Vec<Profile>,
}

#[derive(Default, clap::Args)]
pub(crate) struct ImageFlags {
    /// The AMIs' name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Tag the AMIs and their snapshots
    #[arg(long, value_name = "KEY=VALUE")]
    tag: Vec<Tag>,
    /// Encrypt with each region's default key
    #[arg(long)]
    encrypt: bool,
    /// Encrypt with this key in its region; implies --encrypt
    #[arg(long, value_name = "ARN")]
    kms_key: Vec<KmsKey>,
    /// Let an account, an organisation or an organisational unit launch the AMIs
    #[arg(long, value_name = "ACCOUNT|ARN", value_delimiter = ',')]
    share: Vec<Grantee>,
    /// Let everyone launch and copy the AMIs
    #[arg(long)]
    public: bool,
    /// How many public AMIs the account may have in a region
    #[arg(long, value_name = "N", requires = "public", default_value_t = DEFAULT_PUBLIC_QUOTA)]
    public_quota: usize,
    /// Deprecate each AMI this long after its creation, such as 90d
    #[arg(long, value_name = "TIME")]
    deprecate_after: Option<Age>,
    /// The pointer: an SSM parameter that is set to each region's AMI, once that is available and shared
    #[arg(long, value_name = "NAME")]
    ssm_parameter: Option<Parameter>,
    /// Upload the disk's free space too
    #[arg(long)]
    all_blocks: bool,
    /// Publish to the regions that pass their checks, even if others fail
    #[arg(long)]
    keep_going: bool,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialFlags {
    /// Ask for these instance types, in order, until EC2 starts one [default: small ones that can boot the image]
    #[arg(long, value_name = "TYPE", value_delimiter = ',')]
    instance_type: Vec<String>,
    /// Start the instance in one of these subnets of the first region [default: the default VPC's]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    subnet: Vec<String>,
    /// Give the instance these security groups, which need no rules [default: the VPC's default group]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    security_group: Vec<String>,
    /// Ask for a spot instance, for up to 15 minutes
    #[arg(long)]
    spot: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(crate) struct BlockTransferFlags {
    /// Send at most N requests at once
    #[arg(short, long, global = true, value_name = "N", default_value_t = DEFAULT_JOBS)]
    jobs: NonZeroUsize,
    /// Retry a request that has sent and received nothing for this long
    #[arg(long, global = true, value_name = "TIME", default_value_t = Time::from(DEFAULT_TIMEOUT))]
    timeout: Time,
}

impl TransferFlags for BlockTransferFlags {
    fn transfers(&self, printer: &Printer) -> Transfers {
        Transfers::new(self.jobs, self.timeout.duration, Arc::new(printer.clone()))
    }
}

/// The instance types that the user has typed, as EC2 spells them.
pub(crate) fn type_names(typed: &[String]) -> Vec<String> {
    typed.iter().map(|name| name.trim().to_lowercase()).collect()
}

impl Cloud for Ec2 {
    const NAME: &str = "ami";
    const RESULT_NAME: &str = "amis";
    const NOUN: &str = "AMI";
    const ABOUT: &str = "An AMI of each image";
    const PLACE_COLUMN: &str = "REGION";
    const PLACES_KEY: &str = "regions";
    const EXAMPLE: Example = Example {
        place: "--region eu-west-1,us-east-1",
        image: "--ssm-parameter /nodes/v1.32/ami",
        trial: "--instance-type m7i.large,m6i.large",
    };

    type PlaceFlags = PlaceFlags;
    type ImageFlags = ImageFlags;
    type TrialFlags = TrialFlags;
    type TransferFlags = BlockTransferFlags;
    type Settings = ec2::Ec2;
    type ResultFile = AmisFile;

    fn settings(
        CloudFlags { place, image, trial, wait }: CloudFlags<'_, Self>,
    ) -> Result<ec2::Ec2> {
        let settings = ec2::Ec2 {
            regions: place.region.clone(),
            profiles: place.profile.clone(),
            name: image.name.clone(),
            tags: image.tag.clone(),
            encrypt: image.encrypt,
            kms_keys: image.kms_key.clone(),
            share: image.share.clone(),
            public: image.public,
            public_quota: image.public_quota,
            deprecate_after: image.deprecate_after.as_ref().map(|age| age.duration),
            all_blocks: image.all_blocks,
            parameter: image.ssm_parameter.clone(),
            trial: TrialInstance {
                instance_types: type_names(&trial.instance_type),
                subnets: trial.subnet.clone(),
                security_groups: trial.security_group.clone(),
                spot: trial.spot,
            },
            wait,
        };
        settings.validate().map(|()| settings)
    }

    fn flags_of(image: &MachineImage) -> Result<(PlaceFlags, ImageFlags)> {
        let place = PlaceFlags { region: vec![image.region.parse()?], profile: Vec::new() };
        let ssm_parameter = image.parameter.as_deref().map(str::parse).transpose()?;
        Ok((place, ImageFlags { ssm_parameter, ..ImageFlags::default() }))
    }

    fn claims(settings: &ec2::Ec2) -> Vec<String> {
        let name = settings.name.iter().map(|name| format!("AMI name {name:?}"));
        name.chain(settings.parameter.iter().map(|name| format!("SSM parameter {name}"))).collect()
    }

    fn legal(text: &str) -> String {
        text.replace('+', "_")
    }

    fn format(_: &ImageFlags) -> Format {
        Format::Raw
    }

    fn keep_going(flags: &ImageFlags) -> bool {
        flags.keep_going
    }

    fn publish_table(publication: &Publication) -> String {
        let rows = publication.places.iter().map(|(region, result)| {
            let [ami, snapshot, parameter] =
                [&result.id, &result.snapshot, &result.pointer].map(|text| cell(text.as_ref()));
            [
                region.clone(),
                result.state.to_string(),
                ami,
                snapshot,
                cell(result.blocks),
                parameter,
            ]
        });
        let header = ["REGION", "STATE", "AMI", "SNAPSHOT", "BLOCKS", "PARAMETER"];
        format!("{}\n{}", cell(publication.name.as_ref()), table(header, rows))
    }

    fn list_table(images: &[(&str, &ListedImage)]) -> String {
        let rows = images.iter().map(|&(region, ami)| {
            [
                region.to_owned(),
                ami.id.clone(),
                state_cell(ami),
                ami.label.kubernetes.clone(),
                ami.label.created.strftime("%F").to_string(),
                cell(ami.deprecated.map(|time| time.strftime("%F"))),
                ami.name.clone(),
            ]
        });
        table(["REGION", "AMI", "STATE", "KUBERNETES", "DATE", "DEPRECATED", "NAME"], rows)
    }

    fn prune_table(items: &[(&str, &PrunedItem)]) -> String {
        let row = |&(region, item): &(&str, &PrunedItem)| {
            [region, &item.state.to_string(), &item.id, &item.name, &item.reason].map(str::to_owned)
        };
        table(["REGION", "STATE", "ID", "NAME", "WHY"], items.iter().map(row))
    }

    /// It has no `pointers`, because listing SSM parameters would need more permissions.
    fn list_json(ami: &ListedImage) -> Value {
        let label = &ami.label;
        json!({
            "ami": ami.id, "name": ami.name, "state": ami.state, "available": ami.available,
            "tested": ami.tested, "failed_trial": ami.failed_trial, "kubernetes": label.kubernetes,
            "distro": label.distro, "architecture": label.architecture, "created": label.created,
            "digest": label.digest, "snapshot": ami.snapshot, "public": ami.public, "deprecated": ami.deprecated,
        })
    }

    /// `ami` is null for a snapshot that has no AMI.
    fn prune_json(item: &PrunedItem) -> Value {
        let mut json = json!(item);
        json["ami"] = json!(item.id.starts_with("ami-").then_some(&item.id));
        json["snapshots"] = json!(item.snapshots);
        json
    }
}
