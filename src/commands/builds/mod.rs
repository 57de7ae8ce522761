//! `kbake builds`: lists, checks, promotes and prunes published builds.

mod check;
mod list;
mod promote;
mod prune;
mod store;

use anyhow::Result;

use super::Outcome;
use crate::printer::Printer;

/// List, check, promote and prune the builds in a store, with no checkout and no bake
///
/// A store is the destination of a release: a folder, or BUCKET/PREFIX after s3://, gs://, az:// or swift://.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake builds list s3://staging/k8s
  kbake builds promote s3://staging/k8s stable.txt --to s3://production/k8s")]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// Show what would be done, and change nothing; `list` and `check` never change anything
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    List(list::Args),
    Check(check::Args),
    Promote(promote::Args),
    Prune(prune::Args),
}

impl Args {
    /// Whether the command's settings are the keys of a kbake.toml, and not its flags.
    pub(super) fn has_config(&self) -> bool {
        matches!(&self.verb, Verb::Promote(promote) if promote.config.is_some())
    }
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    match args.verb {
        Verb::List(verb) => list::run(verb, printer).await,
        Verb::Check(verb) => check::run(verb, printer).await,
        Verb::Promote(verb) => Box::pin(promote::run(verb, args.dry_run, printer)).await,
        Verb::Prune(verb) => prune::run(verb, args.dry_run, printer).await,
    }
}
