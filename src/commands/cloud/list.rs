//! The subcommand `list`.

use anyhow::Result;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::Settings;

use super::report::{ByPlace, example};
use crate::clouds::interface::{Cloud, settings_without_image};
use crate::commands::Outcome;
use crate::printer::Printer;

/// List the images that kbake has published, the newest first
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["list", C::EXAMPLE.place]))]
pub(crate) struct Args<C: Cloud> {
    #[command(flatten)]
    place: C::PlaceFlags,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let settings = settings_without_image::<C>(&args.place, &Default::default())?;
    let lists = ByPlace(settings.images(transfers)?.list().await);
    printer.result(&lists.json::<C>("images", C::list_json), C::list_table(&lists.items()))?;
    Ok(Outcome::after_printing(lists.failures(), printer))
}
