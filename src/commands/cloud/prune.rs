//! The verb `prune`.

use anyhow::Result;
use kbake_common::transfers::Transfers;

use super::example::example;
use crate::commands::Outcome;
use crate::commands::report::{ByPlace, conclude, remind_of_plan};
use crate::options::cloud::{Cloud, Options};
use crate::options::prune::PruneOptions;
use crate::printer::{Printer, table};

/// Remove kbake's old images, and abandoned uploads
///
/// What a machine, a template or a pointer names is spared.
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["prune", C::EXAMPLE.place, "--keep 3 --older-than 90d --yes"]))]
pub(super) struct Args<C: Cloud> {
    #[command(flatten)]
    place: C::Place,
    #[command(flatten)]
    options: PruneOptions,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let images =
        C::images(&C::check(&Options::<C>::of(args.place, Default::default()))?, transfers)?;
    let verdicts = ByPlace(images.prune(&args.options.rules()).await);
    let rows = verdicts
        .items()
        .map(|(place, it)| [place, it.fate.as_str(), &it.name, &it.reason].map(str::to_owned));
    printer.result(
        &verdicts.json("places", "items"),
        table([C::PLACE, "STATE", "NAME", "WHY"], rows),
    )?;
    remind_of_plan(printer, verdicts.items().map(|(_, it)| it.fate));
    let refusals = verdicts.items().filter_map(|(_, it)| it.error.clone());
    Ok(conclude(printer, verdicts.failures().chain(refusals)))
}
