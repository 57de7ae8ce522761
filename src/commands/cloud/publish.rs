//! The verb `publish`.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::atomic::{self, AtomicFile};
use kbake_common::error::Advise;
use kbake_common::transfers::Transfers;

use super::example::example;
use crate::commands::Outcome;
use crate::commands::report::{advise, cell, conclude};
use crate::options::cloud::{Cloud, Options};
use crate::printer::{Printer, table};

/// Publish an image, with no builder machine
///
/// What is there already is adopted, and a run that was killed goes on where it stopped.
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["publish out/node", C::EXAMPLE.place, C::EXAMPLE.image, "\\\n    --test", C::EXAMPLE.machine]))]
pub(super) struct Args<C: Cloud> {
    /// A folder that `kbake image` wrote
    image_dir: PathBuf,
    #[arg(short, long, value_name = "FILE", help = format!("Where to write the image's ids [default: IMAGE_DIR/{}.json]", C::NAME))]
    output: Option<PathBuf>,
    /// Let the pointer move to an older image
    #[arg(long)]
    rollback: bool,
    /// Make every check, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options<C>,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let Args { image_dir, output, rollback, dry_run, options } = args;
    let checked = C::check(&options)?;
    let mut publish = options.publish::<C>(&image_dir, printer)?;
    (publish.rollback, publish.dry_run) = (rollback, dry_run);
    // A file that cannot be written should not cost an upload to find.
    let output = output.unwrap_or_else(|| image_dir.join(format!("{}.json", C::NAME)));
    AtomicFile::create(&output).hint("name another file with --output").invalid()?;

    let images = C::images(&checked, transfers)?;
    let mut publication = images.publish(&publish).await?;
    images.point(&mut publication, rollback, dry_run).await;

    let places = Vec::from_iter(publication.places.values().map(|it| (it.state, it.id.is_some())));
    // A run that has reached no image leaves the ids of an earlier one.
    let saved = match !dry_run && places.iter().any(|(_, has_image)| *has_image) {
        true => atomic::write(&output, serde_json::to_string_pretty(&publication)? + "\n"),
        false => Ok(()),
    };
    let rows = publication.places.iter().map(|(place, it)| {
        let [name, pointer, id] = [&it.name, &it.pointer, &it.id].map(|it| cell(it.as_ref()));
        [place.clone(), it.state.as_str().to_owned(), name, pointer, id]
    });
    printer.result(&publication, table([C::PLACE, "STATE", "NAME", "POINTER", "ID"], rows))?;
    let outcome = conclude(printer, publication.failures().cloned());
    advise(printer, &places, dry_run);
    saved.map(|()| outcome)
}
