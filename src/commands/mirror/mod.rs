//! `kbake mirror`: copies images to the names that `kbake addons` gives them.

mod routes;

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::error::Report;
use kbake_common::oci::Layout;
use kbake_release::{Mirror, State};
use serde_json::json;

use self::routes::Selection;
pub(super) use self::routes::{Wanted, spellings};
use super::Outcome;
use super::upload::{AccessOptions, conclude};
use crate::printer::{Printer, table};

/// Copy images to the names that `kbake addons` gives them
///
/// Digests and multi-architecture indexes are kept, and what is there already is skipped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake mirror manifests/ --kubernetes v1.32.3 --registry registry.example/k8s
  kbake mirror manifests/ --to-archive /media/usb/images
  kbake mirror --from-archive /media/usb/images --registry registry.internal")]
pub(crate) struct Args {
    /// Copy into an OCI layout in this folder, to carry across an air gap
    #[arg(long, value_name = "DIR")]
    to_archive: Option<PathBuf>,
    /// Copy from such a folder: all of it, unless images are named
    #[arg(long, value_name = "DIR")]
    from_archive: Option<PathBuf>,
    /// Create the ECR repositories that are missing
    #[arg(long, conflicts_with = "to_archive")]
    create_repositories: bool,
    /// Only report what is missing or outdated, and exit 1 if anything is
    #[arg(long)]
    check: bool,
    /// Show what would be copied, and copy nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    access: AccessOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let dry_run = args.check || args.dry_run;
    let registries = args.access.registries(printer, args.create_repositories)?;
    let from_archive = args.from_archive.as_deref().map(Layout::open).transpose()?;
    let wanted = args.selection.resolve(from_archive.as_ref(), args.to_archive.is_some(), printer);
    let wanted = wanted.await?;

    // A dry run creates nothing, so it compares with an empty stand-in.
    let stand_in = tempfile::tempdir()?;
    let to_archive = args.to_archive.map(|folder| match dry_run {
        false => Layout::create(&folder),
        true if folder.read_dir().is_ok_and(|mut it| it.next().is_some()) => Layout::open(&folder),
        true => Layout::create(stand_in.path()),
    });
    let how = Mirror { from_archive, to_archive: to_archive.transpose()?, dry_run };
    let images = registries.mirror(&wanted.routes(), &how).await?;
    if let (Some(archive), false) = (&how.to_archive, dry_run) {
        wanted.label(archive)?;
    }

    let rows = images.iter().map(|image| {
        let destination = match &how.to_archive {
            Some(_) => "(the archive)".to_owned(),
            None => image.route.destination.to_string(),
        };
        [describe(&image.state).0.to_owned(), image.route.source.to_string(), destination]
    });
    printer
        .result(&json!({ "images": images }), table(["STATE", "SOURCE", "DESTINATION"], rows))?;
    let outcome = conclude(printer, images.iter().map(|image| describe(&image.state)));
    let found_something = args.check && images.iter().any(|image| image.state != State::Present);
    Ok(if found_something { Outcome::Failure } else { outcome })
}

fn describe(state: &State) -> (&'static str, Option<&Report>) {
    match state {
        State::Present => ("present", None),
        State::Copied => ("copied", None),
        State::Updated => ("updated", None),
        State::Missing => ("missing", None),
        State::Outdated => ("outdated", None),
        State::Failed(report) => ("failed", Some(report)),
    }
}
