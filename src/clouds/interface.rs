//! What the commands and the release's job need to know of a cloud: its flags, its words and its tables.

use std::time::Duration;

use anyhow::Result;
use kbake_bake::Format;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{
    DEFAULT_WAIT, ListedImage, PrunedItem, Publication, ResultFile, Settings,
};
use serde_json::{Value, json};

use crate::options::transfers::TransferOptions;
use crate::pipeline::target::MachineImage;
use crate::printer::{Printer, table};

/// A cloud as the command line and `kbake.toml` present it.
pub(crate) trait Cloud: Sized + 'static {
    /// The name of its command, and of its table in `kbake.toml`.
    const NAME: &'static str;
    /// The name of its result file without `.json`, and its key in receipts and in `release.json`.
    const RESULT_NAME: &'static str = Self::NAME;
    /// What messages call one of its images.
    const NOUN: &'static str;
    /// The description of its table in the schema.
    const ABOUT: &'static str;
    /// Keys that its table requires although their flags are optional.
    const REQUIRED_KEYS: &'static [&'static str] = &[];
    /// The title of the column that names a region, project or gallery.
    const PLACE_COLUMN: &'static str;
    /// The key under which `list` and `prune` group their JSON by place.
    const PLACES_KEY: &'static str = "places";
    const EXAMPLE: Example;

    /// The flags that say where to work, and with which credentials.
    type PlaceFlags: clap::Args;
    /// The flags that say what a published image is like.
    type ImageFlags: clap::Args + Default;
    /// The flags that choose the trial's machine.
    type TrialFlags: clap::Args + Default;
    type TransferFlags: TransferFlags;
    /// All of those flags, in the form that the library takes.
    type Settings: Settings;
    type ResultFile: ResultFile;

    /// Converts and validates the flags. It reads no credentials.
    fn settings(flags: CloudFlags<'_, Self>) -> Result<Self::Settings>;

    /// The flags that lead to the place of an image in `release.json`, and that name its pointer.
    fn flags_of(image: &MachineImage) -> Result<(Self::PlaceFlags, Self::ImageFlags)>;

    /// The names and pointers that only one image of a release may use, each worded for a message.
    fn claims(settings: &Self::Settings) -> Vec<String>;

    /// Replaces the characters of `text` that the cloud refuses in a name.
    fn legal(text: &str) -> String;

    /// The format in which the cloud takes the disk.
    fn format(flags: &Self::ImageFlags) -> Format;

    /// Whether `--keep-going` was given. Only a cloud with several places has that flag.
    fn keep_going(_: &Self::ImageFlags) -> bool {
        false
    }

    fn publish_table(publication: &Publication) -> String {
        let rows = publication.places.iter().map(|(place, result)| {
            let [name, pointer, id] =
                [&result.name, &result.pointer, &result.id].map(|text| cell(text.as_ref()));
            [place.clone(), result.state.to_string(), name, pointer, id]
        });
        table([Self::PLACE_COLUMN, "STATE", "NAME", "POINTER", "ID"], rows)
    }

    fn list_table(images: &[(&str, &ListedImage)]) -> String {
        let rows = images.iter().map(|&(place, image)| {
            [
                place.to_owned(),
                image.name.clone(),
                state_cell(image),
                image.label.kubernetes.clone(),
                image.label.created.strftime("%F").to_string(),
                cell((!image.pointers.is_empty()).then(|| image.pointers.join(", "))),
                image.id.clone(),
            ]
        });
        table([Self::PLACE_COLUMN, "NAME", "STATE", "KUBERNETES", "DATE", "POINTER", "ID"], rows)
    }

    fn prune_table(items: &[(&str, &PrunedItem)]) -> String {
        let row = |&(place, item): &(&str, &PrunedItem)| {
            [place, &item.state.to_string(), &item.name, &item.reason].map(str::to_owned)
        };
        table([Self::PLACE_COLUMN, "STATE", "NAME", "WHY"], items.iter().map(row))
    }

    fn list_json(image: &ListedImage) -> Value {
        json!(image)
    }

    fn prune_json(item: &PrunedItem) -> Value {
        json!(item)
    }
}

/// Sample flags of each group, for the examples in the help.
pub(crate) struct Example {
    pub(crate) place: &'static str,
    pub(crate) image: &'static str,
    pub(crate) trial: &'static str,
}

/// All of one cloud's own flags. A command that lacks a group passes that group's defaults.
pub(crate) struct CloudFlags<'a, C: Cloud> {
    pub(super) place: &'a C::PlaceFlags,
    pub(super) image: &'a C::ImageFlags,
    pub(super) trial: &'a C::TrialFlags,
    pub(super) wait: Duration,
}

/// The settings for a command that publishes nothing.
pub(crate) fn settings_without_image<C: Cloud>(
    place: &C::PlaceFlags,
    trial: &C::TrialFlags,
) -> Result<C::Settings> {
    C::settings(CloudFlags { place, image: &Default::default(), trial, wait: DEFAULT_WAIT })
}

/// `--jobs` and `--timeout`, whose defaults can differ between clouds.
pub(crate) trait TransferFlags: clap::Args {
    fn transfers(&self, printer: &Printer) -> Transfers;
}

impl TransferFlags for TransferOptions {
    fn transfers(&self, printer: &Printer) -> Transfers {
        Self::transfers(self, printer)
    }
}

/// The text of a table's cell, which is a dash if there is no value.
pub(crate) fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// The cloud's word for an image's state, followed by what else is worth knowing of the image.
pub(super) fn state_cell(image: &ListedImage) -> String {
    let notes = [
        (image.public, ", public"),
        (image.tested, ", tested"),
        (image.failed_trial, ", failed its trial"),
    ];
    let applicable = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
    image.state.clone() + &String::from_iter(applicable)
}
