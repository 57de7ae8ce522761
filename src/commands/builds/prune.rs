//! The subcommand `prune`.

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::size::Size;
use kbake_release::PruneState;
use serde_json::json;

use super::store;
use crate::commands::Outcome;
use crate::options::duration::Age;
use crate::options::transfers::TransferOptions;
use crate::pipeline::builds::prune::{PrunedBuild, Rules, prune};
use crate::printer::{Printer, table};

/// Remove a store's old and abandoned builds
///
/// A build that a pointer names, or that may still be written, is kept. Registries and clouds are left alone.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake builds prune s3://staging/k8s --keep 3 --older-than 90d --yes")]
pub(super) struct Args {
    /// The destination of a release or a promotion
    store: String,
    /// Keep the newest N finished builds of each minor version of Kubernetes, and of each image's name in it
    #[arg(long, value_name = "N")]
    keep: usize,
    /// Keep every build that has been written to within this time, such as 90d
    #[arg(long, value_name = "TIME")]
    older_than: Age,
    /// Really remove them; without this, only the plan is shown
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    limits: TransferOptions,
}

pub(super) async fn run(args: Args, dry_run: bool, printer: &Printer) -> Result<Outcome> {
    let source = store::open(&args.store, &args.limits.transfers(printer)).await?;
    let dry_run = dry_run || !args.yes;
    let rules = Rules { keep: args.keep, older_than: args.older_than.duration, dry_run };
    let builds = prune(&source, &rules).await?;
    let rows = builds.iter().map(|PrunedBuild { build, size, state, reason, .. }| {
        [state.to_string(), build.clone(), Size(*size).to_string(), reason.clone()]
    });
    printer.result(&json!({ "builds": builds }), table(["STATE", "BUILD", "SIZE", "WHY"], rows))?;
    if builds.iter().any(|build| build.state == PruneState::ToRemove) {
        printer.info("Nothing was removed. --yes carries out this plan.");
    }

    Ok(Outcome::after_printing(builds.iter().filter_map(|build| build.error.as_ref()), printer))
}
