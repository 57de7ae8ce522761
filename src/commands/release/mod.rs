//! `kbake release`.

use anyhow::{Result, bail};

use super::Outcome;
use crate::printer::Printer;

#[derive(clap::Args)]
#[command(hide = true)]
pub(crate) struct Args {}

pub(super) async fn run(_: Args, _: &Printer) -> Result<Outcome> {
    bail!("this command is not built yet")
}
