//! `kbake upload`: sends files to a store.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::size::Size;
use kbake_release::{Destination, Marker, Sent, Upload};
use serde_json::json;

use super::Outcome;
use super::summary::conclude;
use crate::options::encryption::EncryptionOptions;
use crate::options::transfers::TransferOptions;
use crate::printer::{Printer, table};

/// Upload files, with their checksums, to S3, Google Cloud Storage, Azure, Swift or a folder
///
/// What is there already is skipped, and a run that was killed resumes where it stopped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake upload out/v1.32.3 /srv/releases/v1.32.3
  kbake upload out/v1.32.3 s3://releases/v1.32.3 --marker ../stable.txt=v1.32.3")]
pub(crate) struct Args {
    /// Files, and folders whose contents to upload without .env, .git and links that lead outside
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// A folder, or SCHEME://BUCKET/PREFIX with the scheme s3, gs, az or swift
    destination: String,
    /// Write VERSION to the file KEY once everything has arrived
    #[arg(long = "marker", value_name = "KEY=VERSION")]
    markers: Vec<Marker>,
    /// Let a marker move to an older version
    #[arg(long, requires = "markers")]
    rollback: bool,
    /// Replace files that are there with other content
    #[arg(long)]
    force: bool,
    /// Show what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    encryption: EncryptionOptions,
    #[command(flatten)]
    limits: TransferOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let Args { paths, destination, markers, rollback, force, dry_run, encryption, limits } = args;
    // Parsed here, since clap's error would repeat the value, and a URL can hold a password.
    let mut destination =
        destination.parse::<Destination>().context("bad destination").invalid()?;
    encryption.apply(std::slice::from_mut(&mut destination))?;
    let upload = Upload { paths, destination, markers, force, rollback, dry_run };
    let sent = kbake_release::upload(&limits.transfers(printer), &upload).await?;

    let row =
        |file: &Sent| [file.status.to_string(), Size(file.size).to_string(), file.key.clone()];
    let result = json!({ "destination": upload.destination.to_string(), "files": sent });
    printer.result(&result, table(["STATE", "SIZE", "KEY"], sent.iter().map(row)))?;
    Ok(conclude(printer, sent.iter().map(|file| (&file.status, file.status.failure()))))
}
