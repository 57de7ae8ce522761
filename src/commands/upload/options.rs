//! The flags of every command that transfers something.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kbake_common::reference::is_registry;
use kbake_release::{Access, Link, Registries};

use crate::commands::duration::parse_time;
use crate::printer::Printer;

/// The limits on transfers.
#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(in crate::commands) struct LinkOptions {
    /// Have at most N requests under way at once
    #[arg(short, long, value_name = "N", default_value = "32")]
    jobs: NonZeroUsize,
    /// Try a request again when nothing has moved for this long; a whole transfer has no limit
    #[arg(long, value_name = "TIME", default_value = "300s", value_parser = parse_time)]
    timeout: Duration,
}

impl LinkOptions {
    pub(in crate::commands) fn link(&self, printer: &Printer) -> Link {
        Link::new(self.jobs, self.timeout, Arc::new(printer.clone()))
    }
}

/// The limits on transfers, and how to reach registries.
#[derive(clap::Args)]
#[command(next_help_heading = "Transfers")]
pub(in crate::commands) struct AccessOptions {
    #[command(flatten)]
    link: LinkOptions,
    /// Speak plain HTTP to this registry; one on loopback needs no flag
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_host)]
    plain_http: Vec<String>,
    /// Also trust the CA certificates in this PEM file for registries
    #[arg(long, value_name = "FILE")]
    registry_ca: Vec<PathBuf>,
}

impl AccessOptions {
    pub(in crate::commands) fn link(&self, printer: &Printer) -> Link {
        self.link.link(printer)
    }

    /// A client that pushes to a missing ECR repository only if it may `create_repositories`.
    pub(in crate::commands) fn registries(
        &self,
        printer: &Printer,
        create_repositories: bool,
    ) -> Result<Registries> {
        Registries::new(&self.link(printer), self.access(create_repositories))
    }

    pub(in crate::commands) fn access(&self, create_repositories: bool) -> Access {
        let (plain_http, ca_files) = (self.plain_http.clone(), self.registry_ca.clone());
        Access { plain_http, ca_files, create_repositories }
    }
}

fn parse_host(text: &str) -> Result<String> {
    let host = text.trim_start_matches("http://").split('/').next().unwrap_or_default();
    ensure!(is_registry(host), "expected a host such as registry.internal:5000");
    Ok(host.to_owned())
}
