//! What the commands and the tables of these clouds have in common.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use kbake_bake::Format;
use kbake_common::image::Image;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{Images, Publish};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::options::duration::Time;
use crate::options::trial::TrialOptions;
use crate::options::values::Parsed;
use crate::printer::Printer;

/// Flags that are keys of a table too.
pub(crate) trait Settings:
    Default + clap::Args + DeserializeOwned + JsonSchema + 'static
{
}

impl<T: Default + clap::Args + DeserializeOwned + JsonSchema + 'static> Settings for T {}

/// Some flags of each group, for the help.
pub(crate) struct Example {
    pub(crate) place: &'static str,
    pub(crate) image: &'static str,
    pub(crate) machine: &'static str,
}

/// One cloud's flags, in the groups in which its verbs take them.
pub(crate) trait Cloud: Sized + 'static {
    /// Of its command, its table and the file that `publish` writes.
    const NAME: &'static str;
    /// What it keeps images in, as a column's title.
    const PLACE: &'static str;
    const EXAMPLE: Example;

    /// Where to work, and as whom.
    type Place: Settings;
    /// What a published image is like.
    type Image: Settings;
    /// The trial's machine.
    type Machine: Settings;
    /// All of those, as the library takes them.
    type Checked;

    /// It reads no credentials.
    fn check(options: &Options<Self>) -> Result<Self::Checked>;

    fn images(checked: &Self::Checked, transfers: &Transfers) -> Result<Images>;

    /// The names that an image takes for itself, each with its kind.
    fn claims(checked: &Self::Checked) -> Vec<String>;

    /// `text`, with no character that the cloud refuses in a name.
    fn legal(text: &str) -> String;

    fn format(image: &Self::Image) -> Format;

    /// Only a cloud with several places has a flag for this.
    fn keeps_going(_: &Self::Image) -> bool {
        false
    }
}

pub(crate) type Options<C> =
    PublishOptions<<C as Cloud>::Place, <C as Cloud>::Image, <C as Cloud>::Machine>;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, bound = "")]
pub(crate) struct PublishOptions<P: Settings, I: Settings, M: Settings> {
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) place: P,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) image: I,
    /// Give up waiting for the cloud to finish one thing after this long [default: 6h]
    #[arg(long, value_name = "TIME")]
    wait: Option<Parsed<Time>>,
    #[command(flatten)]
    #[serde(flatten)]
    trial: TrialOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) machine: M,
}

impl<P: Settings, I: Settings, M: Settings> PublishOptions<P, I, M> {
    /// For a verb that publishes nothing.
    pub(crate) fn of(place: P, machine: M) -> Self {
        Self { place, machine, ..Self::default() }
    }

    pub(super) fn wait_or(&self, usual: Duration) -> Duration {
        self.wait.as_ref().map_or(usual, |time| time.duration)
    }

    /// What to publish of the image in `folder`.
    pub(crate) fn publish<C: Cloud<Image = I>>(
        &self,
        folder: &Path,
        printer: &Printer,
    ) -> Result<Publish> {
        let (image, features, format) =
            (Image::load(folder)?, Image::load(folder)?.features, C::format(&self.image));
        let (folder, printer) = (folder.to_owned(), printer.clone());
        let mut publish =
            Publish::new(image.clone(), move || format.open(&folder, &image, &printer));
        (publish.test, publish.keep_going) = (self.trial.test, C::keeps_going(&self.image));
        publish.features = features;
        publish.test_timeout = self.trial.limit.get().unwrap_or(publish.test_timeout);
        Ok(publish)
    }
}
