//! The subcommand `publish`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::image::Image;
use kbake_common::progress::Progress;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{Publication, Publish, Settings, State};

use super::report::example;
use crate::clouds::interface::Cloud;
use crate::clouds::publish_flags::PublishFlags;
use crate::commands::Outcome;
use crate::printer::Printer;

/// Publish an image, with no builder machine
///
/// An image that is there already is reused, and a run that was killed resumes where it stopped.
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["publish out/node", C::EXAMPLE.place, C::EXAMPLE.image, "\\\n    --test", C::EXAMPLE.trial]))]
pub(crate) struct Args<C: Cloud> {
    /// A folder that `kbake image` wrote
    image_dir: PathBuf,
    #[arg(short, long, value_name = "FILE", help = format!("Where to write the image's ids [default: IMAGE_DIR/{}.json]", C::RESULT_NAME))]
    output: Option<PathBuf>,
    /// Let the pointer move to an older image, or away from one that kbake did not publish
    #[arg(long)]
    rollback: bool,
    /// Make every check, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: PublishFlags<C>,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let Args { image_dir, output, rollback, dry_run, flags } = args;
    let settings = flags.settings()?;
    let options = Publish { dry_run, ..flags.open_image(&image_dir, rollback, printer).await? };
    let is_beside_disk = output.is_none();
    let output = output.unwrap_or_else(|| image_dir.join(format!("{}.json", C::RESULT_NAME)));
    // The result file is checked first, so that a problem with it does not show only after the upload.
    let writable =
        AtomicFile::create(&output).and_then(|_| Publication::load::<C::ResultFile>(&output));
    writable.hint("name another file with --output").invalid()?;

    let images = settings.images(transfers)?;
    let mut publication = images.publish(&options).await?;
    images.point(&mut publication, options.overrides, dry_run).await;

    let save = || {
        if is_beside_disk {
            check_not_baked_again(&image_dir, &publication)?;
        }
        publication.save::<C::ResultFile>(&output)
    };
    // The result is printed even if it cannot be saved, as the user needs the ids.
    let saved = if dry_run { Ok(()) } else { save() };
    printer.result(&C::ResultFile::from(publication.clone()), C::publish_table(&publication))?;
    let outcome = Outcome::after_printing(publication.failures(), printer);
    advise_after_failure(&publication, dry_run, printer);
    saved.map(|()| outcome)
}

/// Fails if a bake has replaced the disk during the publish, so that the result would lie beside another disk.
fn check_not_baked_again(image_dir: &Path, publication: &Publication) -> Result<()> {
    if Image::load(image_dir)?.disk.digest != publication.digest {
        fail!("{} was baked again during the publish, so the result was not saved there", image_dir.display();
            "publish the new image");
    }
    Ok(())
}

fn advise_after_failure(publication: &Publication, dry_run: bool, printer: &Printer) {
    let results = || publication.places.values();
    let failed = || results().filter(|result| result.state == State::Failed);
    // A place that has failed without an image did so in its checks, and not in a trial.
    let stopped_by_checks = results().any(|result| result.state == State::Withheld)
        && failed().all(|result| result.id.is_none());
    if stopped_by_checks {
        printer.info("Nothing was changed. --keep-going publishes to the regions that passed.");
    } else if !dry_run && failed().next().is_some() {
        printer.info("What was published is kept, and a rerun does the rest.");
    }
}
