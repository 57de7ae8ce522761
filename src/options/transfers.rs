//! The flags that every command which downloads or uploads shares.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use kbake_common::reference::is_registry;
use kbake_common::transfers::Transfers;
use kbake_release::{Access, PullThrough};

use super::duration::Time;
use crate::printer::Printer;

/// The limits on transfers.
#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(crate) struct TransferOptions {
    /// Send at most N requests at once
    #[arg(short, long, global = true, value_name = "N", default_value_t = Transfers::DEFAULT_JOBS)]
    jobs: NonZeroUsize,
    /// Retry a request that has sent and received nothing for this long; a transfer as a whole has no time limit
    #[arg(long, global = true, value_name = "TIME", default_value_t = Time::from(Transfers::DEFAULT_TIMEOUT))]
    timeout: Time,
}

impl TransferOptions {
    pub(crate) fn transfers(&self, printer: &Printer) -> Transfers {
        Transfers::new(self.jobs, self.timeout.duration, Arc::new(printer.clone()))
    }
}

/// The limits on transfers, and how to reach registries.
#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(crate) struct AccessOptions {
    #[command(flatten)]
    limits: TransferOptions,
    #[command(flatten)]
    registries: RegistryAccessOptions,
}

impl AccessOptions {
    pub(crate) fn transfers(&self, printer: &Printer) -> Transfers {
        self.limits.transfers(printer)
    }

    /// How to reach registries. `create_repositories` lets a push create a missing ECR repository.
    pub(crate) fn access(&self, create_repositories: bool) -> Access {
        Access { create_repositories, ..self.registries.access() }
    }
}

/// How to reach registries.
#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(crate) struct RegistryAccessOptions {
    /// Use plain HTTP for this registry; one on loopback needs no flag
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_host)]
    plain_http: Vec<String>,
    /// Also trust the CA certificates in this PEM file for registries
    #[arg(long, value_name = "FILE")]
    registry_ca: Vec<PathBuf>,
    /// Read what is on REGISTRY through a pull-through cache, as in docker.io=cache.example/hub
    #[arg(long, value_name = "REGISTRY=CACHE")]
    pull_through: Vec<PullThrough>,
}

impl RegistryAccessOptions {
    pub(crate) fn access(&self) -> Access {
        Access {
            plain_http: self.plain_http.clone(),
            ca_files: self.registry_ca.clone(),
            create_repositories: false,
            pull_through: self.pull_through.clone(),
        }
    }
}

/// A registry's host and port, without the `http://` and the path that a user may have pasted.
fn parse_host(text: &str) -> Result<String> {
    let host = text.trim_start_matches("http://").split('/').next().unwrap_or_default();
    ensure!(is_registry(host), "expected a host such as registry.internal:5000");
    Ok(host.to_owned())
}
