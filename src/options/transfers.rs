//! The settings of everything that downloads or uploads.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use kbake_common::http::IDLE_TIMEOUT;
use kbake_common::reference::is_registry;
use kbake_common::transfers::Transfers;
use kbake_release::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use super::duration::Time;
use super::values::Parsed;
use crate::printer::Printer;

/// The limits on transfers.
#[derive(clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Transfers")]
pub(crate) struct TransferOptions {
    /// Have at most N requests under way at once
    #[arg(short, long, global = true, value_name = "N", default_value_t = TransferOptions::default().jobs)]
    jobs: Parsed<NonZeroUsize>,
    /// Try a request again when nothing has moved for this long; a whole transfer has no limit
    #[arg(long, global = true, value_name = "TIME", default_value_t = TransferOptions::default().timeout)]
    timeout: Parsed<Time>,
}

impl Default for TransferOptions {
    fn default() -> Self {
        Self {
            jobs: Parsed::of(&Transfers::DEFAULT_JOBS.to_string()),
            timeout: Parsed::of(&format!("{}s", IDLE_TIMEOUT.as_secs())),
        }
    }
}

impl TransferOptions {
    pub(crate) fn transfers(&self, printer: &Printer) -> Transfers {
        Transfers::new(*self.jobs, self.timeout.duration, Arc::new(printer.clone()))
    }
}

/// The limits on transfers, and how to reach registries.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Transfers")]
pub(crate) struct AccessOptions {
    #[command(flatten)]
    #[serde(flatten)]
    limits: TransferOptions,
    /// Speak plain HTTP to this registry; one on loopback needs no flag
    #[arg(long, value_name = "HOST[:PORT]")]
    plain_http: Vec<Parsed<Host>>,
    /// Also trust the CA certificates in this PEM file for registries
    #[arg(long, value_name = "FILE")]
    registry_ca: Vec<PathBuf>,
}

impl AccessOptions {
    pub(crate) fn transfers(&self, printer: &Printer) -> Transfers {
        self.limits.transfers(printer)
    }

    /// A push to a missing ECR repository works only if it may `create_repositories`.
    pub(crate) fn access(&self, create_repositories: bool) -> Access {
        let plain_http = self.plain_http.iter().map(|host| host.name.clone()).collect();
        Access { plain_http, ca_files: self.registry_ca.clone(), create_repositories }
    }
}

#[derive(Clone)]
struct Host {
    name: String,
}

impl FromStr for Host {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim_start_matches("http://").split('/').next().unwrap_or_default();
        ensure!(is_registry(name), "expected a host such as registry.internal:5000");
        Ok(Self { name: name.to_owned() })
    }
}
