//! `kbake openstack`, `kbake gce` and `kbake azure`, which differ only in their flags.

mod example;
mod list;
mod prune;
mod publish;
mod test;

use anyhow::Result;

use self::example::example;
use super::Outcome;
use crate::options::cloud::Cloud;
use crate::options::transfers::TransferOptions;
use crate::printer::Printer;

#[derive(clap::Args)]
#[command(after_help = example::<C>(&["list", C::EXAMPLE.place]))]
pub(crate) struct Args<C: Cloud> {
    #[command(subcommand)]
    verb: Verb<C>,
    #[command(flatten)]
    limits: TransferOptions,
}

#[derive(clap::Subcommand)]
enum Verb<C: Cloud> {
    Publish(publish::Args<C>),
    Test(test::Args<C>),
    List(list::Args<C>),
    Prune(prune::Args<C>),
}

pub(super) async fn run<C: Cloud>(args: Args<C>, printer: &Printer) -> Result<Outcome> {
    let transfers = args.limits.transfers(printer);
    match args.verb {
        Verb::Publish(args) => publish::run(args, &transfers, printer).await,
        Verb::Test(args) => test::run(args, &transfers, printer).await,
        Verb::List(args) => list::run(args, &transfers, printer).await,
        Verb::Prune(args) => prune::run(args, &transfers, printer).await,
    }
}
