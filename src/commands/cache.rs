//! `kbake cache`: shows and prunes the cache.

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use kbake_bake::{Inventory, Pruning, Tally};
use kbake_common::size::Size;

use super::Outcome;
use crate::options::duration::Age;
use crate::printer::{Printer, table};

const DEFAULT_DAYS: u64 = 30;

/// Show or prune the cache of downloads and installed trees
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kbake cache\n  kbake cache prune --max-size 10GiB")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove the entries that have not been used lately
    ///
    /// Entries that a running kbake uses are kept, and so are the journals of unfinished AMI
    /// uploads.
    #[command(after_help = "\
Examples:
  kbake cache prune --older-than 7d
  kbake cache prune --all --dry-run")]
    Prune {
        #[arg(long, value_name = "AGE", help = format!(
            "Remove the entries that have not been used for this long [default: {DEFAULT_DAYS}d, without --max-size]"
        ))]
        older_than: Option<Age>,
        /// Remove the least recently used entries until the cache is no larger than this
        #[arg(long, value_name = "SIZE")]
        max_size: Option<Size>,
        /// Remove everything
        #[arg(long, conflicts_with_all = ["older_than", "max_size"])]
        all: bool,
        /// Only show what would be left
        #[arg(long)]
        dry_run: bool,
    },
}

pub(super) fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let rules = match args.action {
        None => Pruning::default(),
        Some(Action::Prune { ref older_than, max_size, all, dry_run }) => {
            let older_than = match older_than {
                Some(age) => Some(age.duration),
                None if all => Some(Duration::ZERO),
                None => max_size.is_none().then_some(Duration::from_hours(24 * DEFAULT_DAYS)),
            };
            Pruning { older_than, max_size, dry_run }
        }
    };
    let inventory = kbake_bake::prune_cache(&rules)?;
    let Inventory { folder, kinds, removed, in_use } = &inventory;

    let row = |it: &Tally| [it.name.into(), it.entries.to_string(), Size(it.bytes).to_string()];
    let total = Size(kinds.iter().map(|kind| kind.bytes).sum());
    let mut text = table(["KIND", "ENTRIES", "SIZE"], kinds.iter().map(row));
    writeln!(text, "\n{total} in {}", folder.display())?;
    if args.action.is_some() {
        let verb = if rules.dry_run { "Would free" } else { "Freed" };
        writeln!(text, "{verb} {}", Size(removed.bytes))?;
    }
    if in_use.entries > 0 {
        writeln!(text, "Spared {}, which a running kbake may be using", Size(in_use.bytes))?;
    }
    printer.result(&inventory, text)?;
    Ok(Outcome::Success)
}
