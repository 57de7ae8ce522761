//! Google Compute Engine's flags, which are also the keys of its table.

use anyhow::Result;
use kbake_bake::Format;
use kbake_release::cloud::{self, Publication};

use super::interface::{Cloud, CloudFlags, Example};
use super::key_value::{KeyValue, to_map};
use crate::options::transfers::TransferOptions;
use crate::pipeline::target::MachineImage;

pub(crate) struct Gce;

#[derive(clap::Args)]
pub(crate) struct PlaceFlags {
    /// The project's id [default: GOOGLE_CLOUD_PROJECT]
    #[arg(long, value_name = "ID")]
    project: Option<String>,
}

#[derive(Default, clap::Args)]
pub(crate) struct ImageFlags {
    /// The bucket in which the disk is staged for the import: BUCKET or gs://BUCKET/PREFIX
    #[arg(long, required = true)]
    bucket: Option<String>,
    /// The image's name [default: kbake-KUBERNETES-DISTRO-ARCH-DATE-DIGEST]
    #[arg(long)]
    name: Option<String>,
    /// Label the image
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<KeyValue>,
    /// Keep the image in this region or multi-region [default: the one nearest to the bucket]
    #[arg(long, value_name = "LOCATION")]
    storage_location: Option<String>,
    /// Let these principals use the image, such as group:nodes@example.com
    #[arg(long, value_name = "PRINCIPAL", value_delimiter = ',')]
    share: Vec<String>,
    /// Let every Google account use the image
    #[arg(long)]
    public: bool,
    /// The pointer: an image family whose latest image this becomes, once it is ready and shared
    #[arg(long, value_name = "NAME")]
    family: Option<String>,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialFlags {
    /// The zone of the trial's machine
    #[arg(long)]
    zone: Option<String>,
    /// The type of the trial's machine [default: e2-medium, or t2a-standard-1 for arm64]
    #[arg(long, value_name = "TYPE")]
    machine_type: Option<String>,
    /// The subnet of the trial's machine [default: the network called default]
    #[arg(long, value_name = "NAME|PATH")]
    subnet: Option<String>,
}

impl Cloud for Gce {
    const NAME: &str = "gce";
    const NOUN: &str = "GCE image";
    const ABOUT: &str = "Each image in Google Compute Engine";
    const PLACE_COLUMN: &str = "PROJECT";
    const EXAMPLE: Example = Example {
        place: "--project platform",
        image: "--bucket staging --family nodes-v1-32",
        trial: "--zone europe-west4-a",
    };

    type PlaceFlags = PlaceFlags;
    type ImageFlags = ImageFlags;
    type TrialFlags = TrialFlags;
    type TransferFlags = TransferOptions;
    type Settings = cloud::Gce;
    type ResultFile = Publication;

    fn settings(
        CloudFlags { place, image, trial, wait }: CloudFlags<'_, Self>,
    ) -> Result<Self::Settings> {
        let settings = cloud::Gce {
            project: place.project.clone(),
            bucket: image.bucket.clone(),
            name: image.name.clone(),
            labels: to_map(&image.label)?,
            storage_location: image.storage_location.as_deref().map(str::to_lowercase),
            share: image.share.clone(),
            public: image.public,
            family: image.family.clone(),
            zone: trial.zone.clone(),
            machine_type: trial.machine_type.clone(),
            subnet: trial.subnet.clone(),
            wait,
        };
        settings.validate().map(|()| settings)
    }

    fn flags_of(image: &MachineImage) -> Result<(PlaceFlags, ImageFlags)> {
        let place = PlaceFlags { project: Some(image.region.clone()) };
        Ok((place, ImageFlags { family: image.parameter.clone(), ..ImageFlags::default() }))
    }

    fn claims(settings: &Self::Settings) -> Vec<String> {
        let name = settings.name.iter().map(|name| format!("GCE image name {name:?}"));
        name.chain(settings.family.iter().map(|family| format!("GCE family {family:?}"))).collect()
    }

    fn legal(text: &str) -> String {
        text.to_ascii_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "-")
    }

    fn format(_: &ImageFlags) -> Format {
        Format::Gce
    }
}
