//! The verb `list`.

use anyhow::Result;
use kbake_common::transfers::Transfers;

use super::example::example;
use crate::commands::Outcome;
use crate::commands::report::{ByPlace, cell, conclude};
use crate::options::cloud::{Cloud, Options};
use crate::printer::{Printer, table};

/// List the images that kbake has published, the newest first
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["list", C::EXAMPLE.place]))]
pub(super) struct Args<C: Cloud> {
    #[command(flatten)]
    place: C::Place,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let images =
        C::images(&C::check(&Options::<C>::of(args.place, Default::default()))?, transfers)?;
    let lists = ByPlace(images.list().await);
    let rows = lists.items().map(|(place, it)| {
        [
            place.clone(),
            it.name.clone(),
            if it.tested { format!("{}, tested", it.state) } else { it.state.clone() },
            it.kubernetes.clone(),
            it.created.strftime("%F").to_string(),
            cell(Some(it.pointers.join(", ")).filter(|it| !it.is_empty())),
            it.id.clone(),
        ]
    });
    let header = [C::PLACE, "NAME", "STATE", "KUBERNETES", "DATE", "POINTER", "ID"];
    printer.result(&lists.json("places", "images"), table(header, rows))?;
    Ok(conclude(printer, lists.failures()))
}
