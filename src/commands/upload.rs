//! `kbake upload`.

use super::Outcome;
use crate::printer::Printer;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(super) async fn run(_: Args, _: &Printer) -> anyhow::Result<Outcome> {
    anyhow::bail!("this command is not built yet")
}
