//! Azure's flags, which are also the keys of its table.

use anyhow::{Result, bail};
use kbake_bake::Format;
use kbake_release::cloud::{self, Publication};

use super::interface::{Cloud, CloudFlags, Example};
use super::key_value::{KeyValue, to_map};
use crate::options::transfers::TransferOptions;
use crate::pipeline::target::MachineImage;

pub(crate) struct Azure;

#[derive(clap::Args)]
pub(crate) struct PlaceFlags {
    /// The subscription's id [default: AZURE_SUBSCRIPTION_ID]
    #[arg(long, value_name = "ID")]
    subscription: Option<String>,
    /// The gallery's resource group
    #[arg(long, value_name = "NAME")]
    resource_group: String,
    /// The Compute Gallery's name
    #[arg(long, value_name = "NAME")]
    gallery: String,
}

#[derive(Default, clap::Args)]
pub(crate) struct ImageFlags {
    /// The image definition, which is created if it does not exist [default: kbake-MINOR-DISTRO-ARCH, with -secureboot for a signed image]
    #[arg(long, value_name = "NAME")]
    definition: Option<String>,
    /// The image version's three numbers [default: 132.3.0 for the first image of Kubernetes 1.32.3]
    #[arg(long, value_name = "A.B.C")]
    image_version: Option<String>,
    /// Replicate the version to these regions, as well as the gallery's own
    #[arg(long, value_delimiter = ',')]
    region: Vec<String>,
    /// Tag the image version
    #[arg(long, value_name = "KEY=VALUE")]
    tag: Vec<KeyValue>,
    /// Do not make this version the definition's `latest`
    #[arg(long)]
    exclude_from_latest: bool,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialFlags {
    /// The subnet of the trial's machine, in the gallery's region
    #[arg(long, value_name = "ID")]
    subnet: Option<String>,
    /// The size of the trial's machine [default: Standard_D2s_v5, or for arm64 Standard_D2ps_v5, and _v6 with Secure Boot]
    #[arg(long, value_name = "SIZE")]
    vm_size: Option<String>,
}

impl Cloud for Azure {
    const NAME: &str = "azure";
    const NOUN: &str = "Azure image";
    const ABOUT: &str = "Each image in an Azure Compute Gallery";
    /// Two images that differ only in an overlay would get the same default definition.
    const REQUIRED_KEYS: &[&str] = &["definition"];
    const PLACE_COLUMN: &str = "GALLERY";
    const EXAMPLE: Example = Example {
        place: "--resource-group images --gallery nodes",
        image: "--region westus2",
        trial: "--subnet SUBNET_ID",
    };

    type PlaceFlags = PlaceFlags;
    type ImageFlags = ImageFlags;
    type TrialFlags = TrialFlags;
    type TransferFlags = TransferOptions;
    type Settings = cloud::Azure;
    type ResultFile = Publication;

    fn settings(
        CloudFlags { place, image, trial, wait }: CloudFlags<'_, Self>,
    ) -> Result<Self::Settings> {
        let settings = cloud::Azure {
            resource_group: place.resource_group.clone(),
            gallery: place.gallery.clone(),
            subscription: place.subscription.clone(),
            definition: image.definition.clone(),
            version: image.image_version.clone(),
            regions: image.region.clone(),
            tags: to_map(&image.tag)?,
            exclude_from_latest: image.exclude_from_latest,
            subnet: trial.subnet.clone(),
            vm_size: trial.vm_size.clone(),
            wait,
        };
        settings.validate().map(|()| settings)
    }

    fn flags_of(image: &MachineImage) -> Result<(PlaceFlags, ImageFlags)> {
        // The id starts with /subscriptions/ID/resourceGroups/NAME.
        let ["", _, subscription, _, group, ..] = Vec::from_iter(image.id.split('/'))[..] else {
            bail!("that is not the id of a version in a gallery");
        };
        let place = PlaceFlags {
            subscription: Some(subscription.to_owned()),
            resource_group: group.to_owned(),
            gallery: image.region.clone(),
        };
        let exclude_from_latest = image.parameter.is_none();
        Ok((place, ImageFlags { exclude_from_latest, ..ImageFlags::default() }))
    }

    fn claims(settings: &Self::Settings) -> Vec<String> {
        settings
            .definition
            .iter()
            .map(|name| format!("Azure image definition {:?}", name.to_lowercase()))
            .collect()
    }

    fn legal(text: &str) -> String {
        text.replace('+', "_")
    }

    fn format(_: &ImageFlags) -> Format {
        Format::Vhd
    }
}
