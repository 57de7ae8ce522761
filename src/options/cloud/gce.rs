//! Google Compute Engine's flags and keys.

use anyhow::Result;
use kbake_bake::Format;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{self, Images};
use schemars::JsonSchema;
use serde::Deserialize;

use super::interface::{Cloud, Example, Options};
use super::pair::{Pair, to_map};
use crate::options::values::Parsed;

pub(crate) struct Gce;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Place {
    /// The project's id [default: GOOGLE_CLOUD_PROJECT]
    #[arg(long, value_name = "ID")]
    project: Option<String>,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Image {
    /// Where the disk lies until it has become an image: BUCKET or gs://BUCKET/PREFIX
    #[arg(long, required = true)]
    bucket: Option<String>,
    /// The image's name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Label the image
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Parsed<Pair>>,
    /// Keep the image in this region or multi-region [default: the one nearest to the bucket]
    #[arg(long, value_name = "LOCATION")]
    storage_location: Option<String>,
    /// Let these principals use the image, such as group:nodes@example.com
    #[arg(long, value_name = "PRINCIPAL", value_delimiter = ',')]
    share: Vec<String>,
    /// Let every Google account use the image
    #[arg(long)]
    public: bool,
    /// Have this family yield the image, once that is ready and shared
    #[arg(long, value_name = "NAME")]
    family: Option<String>,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Trial")]
pub(crate) struct Machine {
    /// The zone of the trial's machine
    #[arg(long)]
    zone: Option<String>,
    /// Its type [default: e2-medium, or t2a-standard-1 for arm64]
    #[arg(long, value_name = "TYPE")]
    machine_type: Option<String>,
    /// Its subnet [default: the network called default]
    #[arg(long, value_name = "NAME|PATH")]
    subnet: Option<String>,
}

impl Cloud for Gce {
    const NAME: &str = "gce";
    const PLACE: &str = "PROJECT";
    const EXAMPLE: Example = Example {
        place: "--project platform",
        image: "--bucket staging --family nodes-v1-32",
        machine: "--zone europe-west4-a",
    };

    type Place = Place;
    type Image = Image;
    type Machine = Machine;
    type Checked = cloud::Gce;

    fn check(options: &Options<Self>) -> Result<Self::Checked> {
        let (image, machine) = (&options.image, &options.machine);
        let mut checked = cloud::Gce::default();
        checked.project = options.place.project.clone();
        checked.bucket = image.bucket.clone();
        checked.name = image.name.clone();
        checked.labels = to_map(&image.label)?;
        checked.storage_location = image.storage_location.as_deref().map(str::to_lowercase);
        checked.share = image.share.clone();
        checked.public = image.public;
        checked.family = image.family.clone();
        checked.zone = machine.zone.clone();
        checked.machine_type = machine.machine_type.clone();
        checked.subnet = machine.subnet.clone();
        checked.wait = options.wait_or(checked.wait);
        checked.validate().map(|()| checked)
    }

    fn images(checked: &Self::Checked, transfers: &Transfers) -> Result<Images> {
        checked.images(transfers)
    }

    fn claims(checked: &Self::Checked) -> Vec<String> {
        let name = checked.name.iter().map(|name| format!("GCE image name {name:?}"));
        name.chain(checked.family.iter().map(|family| format!("GCE family {family:?}"))).collect()
    }

    fn legal(text: &str) -> String {
        text.to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-")
    }

    fn format(_: &Image) -> Format {
        Format::Gce
    }
}
