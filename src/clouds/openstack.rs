//! OpenStack's flags, which are also the keys of its table.

use anyhow::Result;
use kbake_bake::Format;
use kbake_release::cloud::{self, Publication};

use super::interface::{Cloud, CloudFlags, Example};
use super::key_value::{KeyValue, to_map};
use crate::options::transfers::TransferOptions;
use crate::pipeline::target::MachineImage;

pub(crate) struct OpenStack;

#[derive(clap::Args)]
pub(crate) struct PlaceFlags {
    /// The cloud's name in clouds.yaml [default: OS_CLOUD, or the OS_* variables]
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// A region, or several with commas [default: the one that the credentials name]
    #[arg(long, value_delimiter = ',')]
    region: Vec<String>,
}

#[derive(Default, clap::Args)]
pub(crate) struct ImageFlags {
    /// The image's name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Upload a raw disk, which Ceph can clone, in place of a qcow2
    #[arg(long)]
    raw: bool,
    /// Give the image this property, such as hw_disk_bus=scsi
    #[arg(long, value_name = "KEY=VALUE")]
    property: Vec<KeyValue>,
    /// Let these projects use the image
    #[arg(long, value_name = "PROJECT_ID", value_delimiter = ',')]
    share: Vec<String>,
    /// Let every project use the image
    #[arg(long)]
    visibility: Option<Visibility>,
    /// The pointer: a Glance tag that is moved to the image, once that is active and shared
    #[arg(long, value_name = "TAG")]
    pointer: Option<String>,
    /// Publish to the regions that pass their checks, even if others fail
    #[arg(long)]
    keep_going: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Visibility {
    /// Every project can use the image, and sees it only when it lists community images
    Community,
    /// Every project can use the image, and sees it in its list; only an administrator may choose this
    Public,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialFlags {
    /// The flavor of the trial's machine [default: the smallest with enough memory and disk]
    #[arg(long, value_name = "NAME|ID")]
    flavor: Option<String>,
    /// The network of the trial's machine [default: the project's only one]
    #[arg(long, value_name = "NAME|ID")]
    network: Option<String>,
}

impl Cloud for OpenStack {
    const NAME: &str = "openstack";
    const NOUN: &str = "Glance image";
    const ABOUT: &str = "Each image in OpenStack's Glance";
    const PLACE_COLUMN: &str = "REGION";
    const EXAMPLE: Example = Example {
        place: "--cloud lab",
        image: "--pointer nodes-v1.32",
        trial: "--network private",
    };

    type PlaceFlags = PlaceFlags;
    type ImageFlags = ImageFlags;
    type TrialFlags = TrialFlags;
    type TransferFlags = TransferOptions;
    type Settings = cloud::OpenStack;
    type ResultFile = Publication;

    fn settings(
        CloudFlags { place, image, trial, wait }: CloudFlags<'_, Self>,
    ) -> Result<Self::Settings> {
        let settings = cloud::OpenStack {
            cloud: place.cloud.clone(),
            regions: place.region.clone(),
            name: image.name.clone(),
            raw: image.raw,
            properties: to_map(&image.property)?,
            share: image.share.clone(),
            visibility: image.visibility.map(|visibility| match visibility {
                Visibility::Community => cloud::Visibility::Community,
                Visibility::Public => cloud::Visibility::Public,
            }),
            pointer: image.pointer.clone(),
            flavor: trial.flavor.clone(),
            network: trial.network.clone(),
            wait,
        };
        settings.validate().map(|()| settings)
    }

    fn flags_of(image: &MachineImage) -> Result<(PlaceFlags, ImageFlags)> {
        // The place is called `default` where neither the user nor the credentials named a region.
        let region = Vec::from_iter(Some(image.region.clone()).filter(|name| name != "default"));
        let flags = ImageFlags { pointer: image.parameter.clone(), ..ImageFlags::default() };
        Ok((PlaceFlags { cloud: None, region }, flags))
    }

    fn claims(settings: &Self::Settings) -> Vec<String> {
        let name = settings.name.iter().map(|name| format!("Glance image name {name:?}"));
        name.chain(settings.pointer.iter().map(|tag| format!("Glance tag {tag:?}"))).collect()
    }

    fn legal(text: &str) -> String {
        text.to_owned()
    }

    fn format(image: &ImageFlags) -> Format {
        if image.raw { Format::Raw } else { Format::Qcow2Compressed }
    }

    fn keep_going(image: &ImageFlags) -> bool {
        image.keep_going
    }
}
