//! The subcommand `test`.

use anyhow::Result;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{Settings, TrialResult};

use super::report::example;
use crate::clouds::interface::{Cloud, settings_without_image};
use crate::clouds::publish_flags::TrialTimeout;
use crate::commands::Outcome;
use crate::printer::Printer;

/// Start a machine from an image, check on its console that it is a healthy node, and remove the machine
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["test IMAGE", C::EXAMPLE.place, C::EXAMPLE.trial]))]
pub(crate) struct Args<C: Cloud> {
    /// The name or id of an image that kbake has published
    image: String,
    #[command(flatten)]
    place: C::PlaceFlags,
    /// Make every check, and start nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    timeout: TrialTimeout,
    #[command(flatten)]
    trial: C::TrialFlags,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let images = settings_without_image::<C>(&args.place, &args.trial)?.images(transfers)?;
    let result = images.test(&args.image, args.timeout.test_timeout.duration, args.dry_run).await?;
    let TrialResult { image, seconds, .. } = &result;
    let text = if args.dry_run {
        format!("{image} can be tried\n")
    } else {
        format!(
            "{image} has passed: cloud-init, the runtime and kubelet were healthy after {seconds} s\n"
        )
    };
    printer.result(&result, text)?;
    Ok(Outcome::Success)
}
