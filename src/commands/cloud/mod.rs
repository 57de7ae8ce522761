//! `kbake ami`, `kbake openstack`, `kbake gce` and `kbake azure`, which differ only in their flags and tables.

#[cfg(feature = "aws")]
mod ami_check;
mod list;
mod prune;
mod publish;
mod report;
mod test;

use anyhow::Result;
use kbake_common::transfers::Transfers;

use self::report::example;
use super::Outcome;
use crate::clouds::interface::{Cloud, TransferFlags};
use crate::printer::Printer;

#[derive(clap::Args)]
#[command(after_help = example::<C>(&["list", C::EXAMPLE.place]))]
pub(crate) struct Args<C: Cloud, V: Verbs = Verb<C>> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    limits: C::TransferFlags,
}

pub(super) async fn run<C: Cloud, V: Verbs>(
    args: Args<C, V>,
    printer: &Printer,
) -> Result<Outcome> {
    args.verb.run(&args.limits.transfers(printer), printer).await
}

/// The subcommands of one cloud.
pub(crate) trait Verbs: clap::Subcommand {
    async fn run(self, transfers: &Transfers, printer: &Printer) -> Result<Outcome>;
}

// The subcommands that every cloud has. clap would show a doc comment here as the command's help.
#[derive(clap::Subcommand)]
pub(crate) enum Verb<C: Cloud> {
    Publish(Box<publish::Args<C>>),
    Test(test::Args<C>),
    List(list::Args<C>),
    Prune(prune::Args<C>),
}

impl<C: Cloud> Verbs for Verb<C> {
    async fn run(self, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
        match self {
            Self::Publish(args) => publish::run(*args, transfers, printer).await,
            Self::Test(args) => test::run(args, transfers, printer).await,
            Self::List(args) => list::run(args, transfers, printer).await,
            Self::Prune(args) => prune::run(args, transfers, printer).await,
        }
    }
}

#[cfg(feature = "aws")]
#[derive(clap::Subcommand)]
pub(crate) enum AmiVerb {
    #[command(flatten)]
    Common(Verb<crate::clouds::ec2::Ec2>),
    Check(ami_check::Args),
}

#[cfg(feature = "aws")]
impl Verbs for AmiVerb {
    async fn run(self, transfers: &Transfers, printer: &Printer) -> Result<Outcome> {
        match self {
            Self::Common(verb) => verb.run(transfers, printer).await,
            Self::Check(args) => ami_check::run(args, transfers, printer).await,
        }
    }
}
