//! `kbake ami test`.

use anyhow::Result;
use kbake_common::reject;
use kbake_common::transfers::Transfers;

use crate::commands::Outcome;
use crate::commands::report::show_trial;
use crate::options::ami::{Instance, Places};
use crate::options::trial::TrialLimit;
use crate::printer::Printer;

/// Start an instance from an AMI, check on its console that it is a sound node, and terminate it
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kbake ami test ami-0123456789abcdef0 --region eu-west-1 --instance-type m7i.large,m6i.large --spot")]
pub(super) struct Args {
    /// The id of an AMI that kbake has published
    ami: String,
    #[command(flatten)]
    places: Places,
    /// Make every check, and start nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    limit: TrialLimit,
    #[command(flatten)]
    instance: Instance,
}

pub(super) async fn run(args: Args, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
    let [region] = &args.places.regions()[..] else {
        reject!("an AMI is in one region"; "give only that with --region");
    };
    let trial = args.instance.trial(args.limit.get());
    show_trial(
        printer,
        &args.places.amis(transfers).test(region, &args.ami, &trial, args.dry_run).await?,
    )
}
