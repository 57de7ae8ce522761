//! `kbake ami list`.

use anyhow::Result;
use kbake_common::transfers::Transfers;

use crate::commands::Outcome;
use crate::commands::report::{ByPlace, cell, conclude};
use crate::options::ami::Places;
use crate::printer::{Printer, table};

/// List the AMIs that kbake has published, the newest first
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kbake ami list --region eu-west-1,us-east-1")]
pub(super) struct Args {
    #[command(flatten)]
    places: Places,
}

pub(super) async fn run(
    Args { places }: Args,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let lists = ByPlace(places.amis(transfers).list(&places.regions()).await);
    let rows = lists.items().map(|(region, it)| {
        [
            region.to_string(),
            it.ami.clone(),
            if it.public { format!("{}, public", it.state) } else { it.state.clone() },
            it.kubernetes.clone(),
            it.created.strftime("%F").to_string(),
            cell(it.deprecated.map(|time| time.strftime("%F"))),
            it.name.clone(),
        ]
    });
    let header = ["REGION", "AMI", "STATE", "KUBERNETES", "DATE", "DEPRECATED", "NAME"];
    printer.result(&lists.json("regions", "images"), table(header, rows))?;
    Ok(conclude(printer, lists.failures()))
}
