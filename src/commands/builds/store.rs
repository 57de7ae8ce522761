//! The argument that names a store.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::transfers::Transfers;
use kbake_release::Destination;

use crate::clouds;
use crate::pipeline::builds::Source;

/// Parses a store's address. clap does not, since its error would repeat a password in a URL.
pub(super) fn parse(text: &str) -> Result<Destination> {
    text.parse::<Destination>().context("cannot read the store's address").invalid()
}

pub(super) async fn open(text: &str, transfers: &Transfers) -> Result<Source> {
    Source::open(&parse(text)?, transfers, clouds::ALL).await
}
