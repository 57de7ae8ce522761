//! `kbake ami prune`.

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_release::Link;
use kbake_release::ami::{Fate, Prune};

use super::report::{ByRegion, cell, conclude};
use crate::commands::Outcome;
use crate::options::ami::Places;
use crate::options::duration::Age;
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
    /// Keep the newest N for each distro, minor version of Kubernetes and architecture
    #[arg(long, value_name = "N")]
    keep: usize,
    /// Keep every AMI that is younger than this, such as 90d
    #[arg(long, value_name = "TIME")]
    older_than: Age,
    /// Remove shared and public images too, although other accounts may use them
    #[arg(long)]
    include_shared: bool,
    /// Remove them; without this, only the plan is shown
    #[arg(long)]
    yes: bool,
    /// Show only the plan, even with --yes
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, link: &Link, printer: &Printer) -> Result<Outcome> {
    let Args { places, keep, older_than, include_shared, yes, dry_run } = args;
    let older_than = older_than.duration;
    let rules = Prune { keep, older_than, include_shared, dry_run: dry_run || !yes };
    let verdicts = ByRegion(places.amis(link).prune(&places.regions(), &rules).await);

    let rows = verdicts.items().map(|(region, it)| {
        let fate = match it.fate {
            Fate::Kept => "kept",
            Fate::ToRemove => "to remove",
            Fate::Removed => "removed",
            Fate::Failed => "failed",
        };
        let id = cell(it.ami.as_ref().or(it.snapshots.first()));
        [region.to_string(), fate.to_owned(), id, it.name.clone(), it.reason.clone()]
    });
    printer
        .result(&verdicts.json("items"), table(["REGION", "STATE", "ID", "NAME", "WHY"], rows))?;
    if verdicts.items().any(|(_, it)| it.fate == Fate::ToRemove) {
        printer.info("Nothing was removed. --yes carries out this plan.");
    }
    let refusals = verdicts.items().filter_map(|(_, it)| it.error.clone());
    Ok(conclude(printer, verdicts.failures().chain(refusals)))
}
