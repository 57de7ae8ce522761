//! `kbake ami publish`.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::RawDisk;
use kbake_common::atomic::AtomicFile;
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::transfers::Transfers;
use kbake_release::ami::{Pointer, Publication};

use crate::commands::Outcome;
use crate::commands::report::{advise, cell, conclude};
use crate::options::ami::PublishOptions;
use crate::printer::{Printer, table};

/// Publish an image as an AMI in each region, with no builder instance
///
/// What is there already is adopted, and a run that was killed resumes where it stopped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake ami publish out/trixie-v1.32.3-amd64 --region eu-west-1,us-east-1
  kbake ami publish out/trixie-v1.32.3-amd64 --region eu-west-1 --ssm-parameter /nodes/v1.32/ami --test")]
pub(super) struct Args {
    /// A folder that `kbake image` wrote
    image_dir: PathBuf,
    /// Where to write each region's AMI and snapshot [default: IMAGE_DIR/amis.json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Make every check, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: PublishOptions,
}

pub(super) async fn run(args: Args, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
    let Args { image_dir, options, output, dry_run } = args;
    let publish = options.publish(&image_dir);
    let output = output.unwrap_or_else(|| image_dir.join(Publication::FILE));
    // A file that cannot be written should not cost an upload to find.
    let image = Image::load(&image_dir)?;
    let writable = AtomicFile::create(&output).and_then(|_| Publication::load(&output));
    writable.hint("name another file with --output").invalid()?;
    publish.validate()?;
    let disk = RawDisk::open(&image_dir, &image, printer)?;
    let amis = options.amis(transfers).with_raw_disk(disk.path());

    let mut publication = match dry_run {
        true => amis.check(&publish).await?,
        false => amis.publish(&publish).await?,
    };
    if let Some(pointer) = options.pointer() {
        amis.point(&mut publication, &Pointer { dry_run, ..pointer }).await;
    }

    let saved = if dry_run { Ok(()) } else { publication.save(&output) };
    printer.result(&publication, describe(&publication))?;
    let outcome = conclude(printer, publication.failures().cloned());
    advise(
        printer,
        &Vec::from_iter(publication.regions.values().map(|it| (it.state, it.ami.is_some()))),
        dry_run,
    );
    saved.map(|()| outcome)
}

fn describe(publication: &Publication) -> String {
    let rows = publication.regions.iter().map(|(region, it)| {
        let [ami, snapshot] = [&it.ami, &it.snapshot].map(|id| cell(id.as_ref()));
        let state = it.state.as_str().to_owned();
        [region.to_string(), state, ami, snapshot, cell(it.blocks), cell(it.parameter.as_ref())]
    });
    let header = ["REGION", "STATE", "AMI", "SNAPSHOT", "BLOCKS", "PARAMETER"];
    format!("{}\n{}", publication.name, table(header, rows))
}
