//! Azure's flags and keys.

use anyhow::Result;
use kbake_bake::Format;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{self, Images};
use schemars::JsonSchema;
use serde::Deserialize;

use super::interface::{Cloud, Example, Options};
use super::pair::{Pair, to_map};
use crate::options::values::Parsed;

pub(crate) struct Azure;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Place {
    /// The subscription's id [default: AZURE_SUBSCRIPTION_ID]
    #[arg(long, value_name = "ID")]
    subscription: Option<String>,
    /// The gallery's resource group
    #[arg(long, value_name = "NAME", required = true)]
    resource_group: Option<String>,
    /// The Compute Gallery
    #[arg(long, value_name = "NAME", required = true)]
    gallery: Option<String>,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Image {
    /// The image definition, which is made if it is not there [default: kbake-MINOR-DISTRO-ARCH]
    #[arg(long, value_name = "NAME")]
    definition: Option<String>,
    /// The version's three numbers [default: 132.3.0 for the first image of Kubernetes 1.32.3]
    #[arg(long, value_name = "A.B.C")]
    image_version: Option<String>,
    /// Replicate the version to these regions, beside the gallery's own
    #[arg(long, value_delimiter = ',')]
    region: Vec<String>,
    /// Tag the version
    #[arg(long, value_name = "KEY=VALUE")]
    tag: Vec<Parsed<Pair>>,
    /// Leave the definition's `latest` as it is
    #[arg(long)]
    exclude_from_latest: bool,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Trial")]
pub(crate) struct Machine {
    /// The subnet of the trial's machine, in the gallery's region
    #[arg(long, value_name = "ID")]
    subnet: Option<String>,
    /// Its size [default: Standard_D2s_v5, or for arm64 Standard_D2ps_v5, and _v6 with Secure Boot]
    #[arg(long, value_name = "SIZE")]
    vm_size: Option<String>,
}

impl Cloud for Azure {
    const NAME: &str = "azure";
    const PLACE: &str = "GALLERY";
    const EXAMPLE: Example = Example {
        place: "--resource-group images --gallery nodes",
        image: "--region westus2",
        machine: "--subnet SUBNET_ID",
    };

    type Place = Place;
    type Image = Image;
    type Machine = Machine;
    type Checked = cloud::Azure;

    fn check(options: &Options<Self>) -> Result<Self::Checked> {
        let (place, image, machine) = (&options.place, &options.image, &options.machine);
        let [group, gallery] =
            [&place.resource_group, &place.gallery].map(|it| it.as_deref().unwrap_or_default());
        let mut checked = cloud::Azure::new(group, gallery);
        checked.subscription = place.subscription.clone();
        checked.definition = image.definition.clone();
        checked.version = image.image_version.clone();
        checked.regions = image.region.clone();
        checked.tags = to_map(&image.tag)?;
        checked.exclude_from_latest = image.exclude_from_latest;
        checked.subnet = machine.subnet.clone();
        checked.vm_size = machine.vm_size.clone();
        checked.wait = options.wait_or(checked.wait);
        checked.validate().map(|()| checked)
    }

    fn images(checked: &Self::Checked, transfers: &Transfers) -> Result<Images> {
        checked.images(transfers)
    }

    fn claims(checked: &Self::Checked) -> Vec<String> {
        checked
            .definition
            .iter()
            .map(|name| format!("Azure image definition {:?}", name.to_lowercase()))
            .collect()
    }

    fn legal(text: &str) -> String {
        text.replace('+', "_")
    }

    fn format(_: &Image) -> Format {
        Format::Vhd
    }
}
