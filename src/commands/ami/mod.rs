//! `kbake ami`.

mod check;
mod list;
mod prune;
mod publish;
mod test;

use anyhow::Result;

use super::Outcome;
use crate::options::ami::Limits;
use crate::printer::Printer;

/// Publish an image as AMIs, and look after them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake ami publish out/trixie-v1.32.3-amd64 --region eu-west-1,us-east-1
  kbake ami list --region eu-west-1,us-east-1")]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Subcommand)]
enum Verb {
    Publish(Box<publish::Args>),
    Test(test::Args),
    List(list::Args),
    Check(check::Args),
    Prune(prune::Args),
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let transfers = args.limits.transfers(printer);
    match args.verb {
        Verb::Publish(args) => publish::run(*args, &transfers, printer).await,
        Verb::Test(args) => test::run(args, &transfers, printer).await,
        Verb::List(args) => list::run(args, &transfers, printer).await,
        Verb::Check(args) => check::run(args, &transfers, printer).await,
        Verb::Prune(args) => prune::run(args, &transfers, printer).await,
    }
}
