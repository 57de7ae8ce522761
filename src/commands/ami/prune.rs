//! `kbake ami prune`.

use anyhow::Result;
use kbake_common::transfers::Transfers;

use crate::commands::Outcome;
use crate::commands::report::{ByPlace, cell, conclude, remind_of_plan};
use crate::options::ami::Places;
use crate::options::prune::PruneOptions;
use crate::printer::{Printer, table};

/// Remove kbake's old AMIs with their snapshots, and abandoned uploads
///
/// What an instance, a launch template or an SSM parameter names is spared.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kbake ami prune --region eu-west-1,us-east-1 --keep 3 --older-than 90d --yes")]
pub(super) struct Args {
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    options: PruneOptions,
}

pub(super) async fn run(args: Args, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
    let (places, rules) = (args.places, args.options.rules());
    let verdicts = ByPlace(places.amis(transfers).prune(&places.regions(), &rules).await);

    let rows = verdicts.items().map(|(region, it)| {
        let id = cell(it.ami.as_ref().or(it.snapshots.first()));
        [region.to_string(), it.fate.as_str().to_owned(), id, it.name.clone(), it.reason.clone()]
    });
    printer.result(
        &verdicts.json("regions", "items"),
        table(["REGION", "STATE", "ID", "NAME", "WHY"], rows),
    )?;
    remind_of_plan(printer, verdicts.items().map(|(_, it)| it.fate));
    let refusals = verdicts.items().filter_map(|(_, it)| it.error.clone());
    Ok(conclude(printer, verdicts.failures().chain(refusals)))
}
