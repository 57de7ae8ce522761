//! Where a promotion goes: one store, or the stores, registries and clouds of a `kbake.toml`.

use anyhow::Result;
use kbake_common::transfers::Transfers;
use kbake_release::{Destination, OpenStore};

use crate::pipeline::builds::inventory::Source;
use crate::pipeline::config::Config;
use crate::pipeline::target::{TargetKind, Targets, open_targets};
use crate::printer::Printer;

pub(crate) struct Site {
    pub(super) destinations: Vec<Source>,
    pub(super) config: Option<Config>,
    /// The clouds that `config` has a table for.
    pub(super) targets: Targets,
}

impl Site {
    /// Opens the stores, and makes no folder yet.
    pub(crate) async fn open(
        destinations: &[Destination],
        config: Option<Config>,
        clouds: &'static [TargetKind],
        transfers: &Transfers,
        printer: &Printer,
    ) -> Result<Self> {
        let targets = config.as_ref().map(|config| open_targets(config, clouds, printer));
        let targets = targets.transpose()?.unwrap_or_default();
        let mut stores = Vec::new();
        for destination in destinations {
            let store = OpenStore::open(transfers, destination, true).await?;
            stores.push(Source { store, transfers: transfers.clone(), clouds });
        }
        Ok(Self { destinations: stores, config, targets })
    }
}
