//! OpenStack's flags and keys.

use anyhow::Result;
use kbake_bake::Format;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{self, Images};
use schemars::JsonSchema;
use serde::Deserialize;

use super::interface::{Cloud, Example, Options};
use super::pair::{Pair, to_map};
use crate::options::values::Parsed;

pub(crate) struct OpenStack;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Place {
    /// The cloud's name in clouds.yaml [default: OS_CLOUD, or the OS_* variables]
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// A region, or several with commas [default: the one that the credentials name]
    #[arg(long, value_delimiter = ',')]
    region: Vec<String>,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Image {
    /// The image's name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Upload a raw disk, which Ceph can clone, in place of a qcow2
    #[arg(long)]
    raw: bool,
    /// Give the image this property, such as hw_disk_bus=scsi
    #[arg(long, value_name = "KEY=VALUE")]
    property: Vec<Parsed<Pair>>,
    /// Let these projects use the image
    #[arg(long, value_name = "PROJECT_ID", value_delimiter = ',')]
    share: Vec<String>,
    /// Let every project use the image
    #[arg(long)]
    visibility: Option<Visibility>,
    /// Move this tag to the image, once that is active and shared
    #[arg(long, value_name = "TAG")]
    pointer: Option<String>,
    /// Publish to the regions that pass their checks, though others do not
    #[arg(long)]
    keep_going: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Visibility {
    /// For those who ask for it
    Community,
    /// In every project's list; only an administrator may choose this
    Public,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Trial")]
pub(crate) struct Machine {
    /// The flavor of the trial's machine [default: the smallest that will do]
    #[arg(long, value_name = "NAME|ID")]
    flavor: Option<String>,
    /// Its network [default: the project's only one]
    #[arg(long, value_name = "NAME|ID")]
    network: Option<String>,
}

impl Cloud for OpenStack {
    const NAME: &str = "openstack";
    const PLACE: &str = "REGION";
    const EXAMPLE: Example = Example {
        place: "--cloud lab",
        image: "--pointer nodes-v1.32",
        machine: "--network private",
    };

    type Place = Place;
    type Image = Image;
    type Machine = Machine;
    type Checked = cloud::OpenStack;

    fn check(options: &Options<Self>) -> Result<Self::Checked> {
        let (place, image, machine) = (&options.place, &options.image, &options.machine);
        let mut checked = cloud::OpenStack::default();
        checked.cloud = place.cloud.clone();
        checked.regions = place.region.clone();
        checked.name = image.name.clone();
        checked.raw = image.raw;
        checked.properties = to_map(&image.property)?;
        checked.share = image.share.clone();
        checked.visibility = image.visibility.map(|visibility| match visibility {
            Visibility::Community => cloud::Visibility::Community,
            Visibility::Public => cloud::Visibility::Public,
        });
        checked.pointer = image.pointer.clone();
        checked.flavor = machine.flavor.clone();
        checked.network = machine.network.clone();
        checked.wait = options.wait_or(checked.wait);
        checked.validate().map(|()| checked)
    }

    fn images(checked: &Self::Checked, transfers: &Transfers) -> Result<Images> {
        checked.images(transfers)
    }

    fn claims(checked: &Self::Checked) -> Vec<String> {
        let name = checked.name.iter().map(|name| format!("Glance image name {name:?}"));
        name.chain(checked.pointer.iter().map(|tag| format!("Glance tag {tag:?}"))).collect()
    }

    fn legal(text: &str) -> String {
        text.to_owned()
    }

    fn format(image: &Image) -> Format {
        if image.raw { Format::Raw } else { Format::Qcow2Compressed }
    }

    fn keeps_going(image: &Image) -> bool {
        image.keep_going
    }
}
