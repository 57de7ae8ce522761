//! The flags of `publish`: those that all clouds share, around each cloud's own.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use kbake_common::image::Image;
use kbake_release::cloud::{DEFAULT_TRIAL_TIMEOUT, DEFAULT_WAIT, Overrides, Publish};

use super::interface::{Cloud, CloudFlags};
use crate::operations::publish_checks;
use crate::options::duration::Time;
use crate::printer::Printer;

#[derive(clap::Args)]
pub(crate) struct PublishFlags<C: Cloud> {
    #[command(flatten)]
    place: C::PlaceFlags,
    #[command(flatten)]
    image: C::ImageFlags,
    /// Let the pointer move to an image of another architecture or distro
    #[arg(long)]
    retarget_pointer: bool,
    /// Publish the image even if it has failed `kbake verify`, a check of its disk, or an earlier trial
    #[arg(long)]
    ignore_failed_checks: bool,
    /// Stop waiting for one import, snapshot or copy after this long
    #[arg(long, value_name = "TIME", default_value_t = Time::from(DEFAULT_WAIT))]
    wait: Time,
    /// Start a machine from the image first, and publish the image only if that is a healthy node
    #[arg(long, help_heading = "Trial")]
    test: bool,
    #[command(flatten)]
    test_timeout: TrialTimeout,
    #[command(flatten)]
    trial: C::TrialFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialTimeout {
    /// Fail if the trial's machine has not reported its health after this long
    #[arg(long, value_name = "TIME", default_value_t = Time::from(DEFAULT_TRIAL_TIMEOUT))]
    pub(crate) test_timeout: Time,
}

impl<C: Cloud> PublishFlags<C> {
    pub(crate) fn settings(&self) -> Result<C::Settings> {
        let Self { place, image, trial, wait, .. } = self;
        C::settings(CloudFlags { place, image, trial, wait: wait.duration })
    }

    pub(crate) fn overrides(&self, rollback: bool) -> Overrides {
        let Self { retarget_pointer, ignore_failed_checks, .. } = *self;
        Overrides { rollback, retarget_pointer, ignore_failed_checks }
    }

    /// Opens the image in `folder` for publishing. Fails if it has failed `verify`, or fails a check of its disk.
    pub(crate) async fn open_image(
        &self,
        folder: &Path,
        rollback: bool,
        printer: &Printer,
    ) -> Result<Publish> {
        let image = Image::load(folder)?;
        let raw_disk =
            publish_checks::run(folder, &image, self.ignore_failed_checks, printer).await?;
        let open_disk = {
            let format = C::format(&self.image);
            let (folder, image, printer) = (folder.to_owned(), image.clone(), printer.clone());
            Arc::new(move || format.open(&folder, &image, &printer))
        };
        Ok(Publish {
            image,
            release_name: None,
            raw_disk: raw_disk.map(Arc::new),
            open_disk,
            test: self.test,
            test_timeout: self.test_timeout.test_timeout.duration,
            trial_record: folder.join(format!("{}-trial-failed.json", C::RESULT_NAME)),
            keep_going: C::keep_going(&self.image),
            overrides: self.overrides(rollback),
            dry_run: false,
        })
    }
}
