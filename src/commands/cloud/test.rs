//! The verb `test`.

use anyhow::Result;
use kbake_common::transfers::Transfers;

use super::example::example;
use crate::commands::Outcome;
use crate::commands::report::show_trial;
use crate::options::cloud::{Cloud, Options};
use crate::options::trial::TrialLimit;
use crate::printer::Printer;

/// Start a machine from an image, check on its console that it is a sound node, and remove it
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["test IMAGE", C::EXAMPLE.place, C::EXAMPLE.machine]))]
pub(super) struct Args<C: Cloud> {
    /// The name or id of an image that kbake has published
    image: String,
    #[command(flatten)]
    place: C::Place,
    /// Make every check, and start nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    limit: TrialLimit,
    #[command(flatten)]
    machine: C::Machine,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let images = C::images(&C::check(&Options::<C>::of(args.place, args.machine))?, transfers)?;
    show_trial(printer, &images.test(&args.image, args.limit.get(), args.dry_run).await?)
}
