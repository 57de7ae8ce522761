//! The subcommand `prune`.

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::transfers::Transfers;
use kbake_release::PruneState;
use kbake_release::cloud::{PruneRules, Settings};

use super::report::{ByPlace, example};
use crate::clouds::interface::{Cloud, settings_without_image};
use crate::commands::Outcome;
use crate::options::duration::Age;
use crate::printer::Printer;

/// Remove kbake's old images, and abandoned uploads
///
/// An image that a machine, a template or a pointer names is kept.
#[derive(clap::Args)]
#[command(after_help = example::<C>(&["prune", C::EXAMPLE.place, "--keep 3 --older-than 90d --yes"]))]
pub(crate) struct Args<C: Cloud> {
    #[command(flatten)]
    place: C::PlaceFlags,
    /// Keep the newest N images of each distro, minor version of Kubernetes, architecture, name and variant
    #[arg(long, value_name = "N")]
    keep: usize,
    /// Keep everything that is younger than this, such as 90d
    #[arg(long, value_name = "TIME")]
    older_than: Age,
    /// Remove shared and public images too, although other accounts may use them
    #[arg(long)]
    include_shared: bool,
    /// Really remove them; without this, only the plan is shown
    #[arg(long)]
    yes: bool,
    /// Show only the plan, even with --yes
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run<C: Cloud>(
    args: Args<C>,
    transfers: &Transfers,
    printer: &Printer,
) -> Result<Outcome> {
    let settings = settings_without_image::<C>(&args.place, &Default::default())?;
    let rules = PruneRules {
        keep: args.keep,
        older_than: args.older_than.duration,
        include_shared: args.include_shared,
        dry_run: args.dry_run || !args.yes,
    };
    let pruned = ByPlace(settings.images(transfers)?.prune(&rules).await);
    let items = pruned.items();
    printer.result(&pruned.json::<C>("items", C::prune_json), C::prune_table(&items))?;
    if items.iter().any(|(_, item)| item.kept_as_shared) {
        printer.info(
            "Images that other accounts may use are kept. --include-shared removes them too.",
        );
    }
    if items.iter().any(|(_, item)| item.state == PruneState::ToRemove) {
        printer.info("Nothing was removed. --yes carries out this plan.");
    }
    let failed_removals = items.iter().filter_map(|(_, item)| item.error.clone());
    Ok(Outcome::after_printing(pruned.failures().chain(failed_removals), printer))
}
