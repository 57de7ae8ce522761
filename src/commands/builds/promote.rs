//! The subcommand `promote`.

use std::path::PathBuf;

use anyhow::Result;
use kbake_release::signing::PublicKey;
use kbake_release::{CopyOptions, Registries};

use super::store;
use crate::clouds;
use crate::commands::Outcome;
use crate::options::encryption::EncryptionOptions;
use crate::options::transfers::AccessOptions;
use crate::pipeline::builds::promote::{Promoted, Site, Task, promote};
use crate::pipeline::builds::{Source, StoredBuild};
use crate::pipeline::config::{self, Config};
use crate::printer::{Printer, count};

/// Make a build current in a store, with the same id, bytes and signature
///
/// It copies what is missing, checks each byte against release.json, and moves the pointers last. A
/// folder takes the container images and charts along. To roll back, promote an older build to its
/// own store with --rollback.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake builds promote s3://staging/k8s stable.txt --to s3://production/k8s --key cosign.pub
  kbake builds promote s3://production/k8s stable.txt --to /media/usb
  kbake builds promote /media/usb stable.txt --config site.toml --key cosign.pub")]
pub(super) struct Args {
    /// The store that has the build
    store: String,
    /// A build's id, or a version or a marker for its current build
    build: String,
    /// The store to make it current in
    #[arg(long, value_name = "DESTINATION", required_unless_present = "config")]
    to: Option<String>,
    /// In place of --to, a kbake.toml with the destinations, markers, registries and clouds
    #[arg(long, value_name = "FILE", conflicts_with_all = ["to", "jobs", "timeout", "plain_http", "registry_ca", "pull_through", "sse", "sse_kms_key_id"])]
    pub(super) config: Option<PathBuf>,
    /// Require a signature by this public key, in PEM form [default: `key` in the kbake.toml]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Let the pointers move to an older version or build
    #[arg(long)]
    rollback: bool,
    /// Read this build's files at the destination back and replace those with other content, and tags that hold someone else's image
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    encryption: EncryptionOptions,
    #[command(flatten)]
    access: AccessOptions,
}

pub(super) async fn run(args: Args, dry_run: bool, printer: &Printer) -> Result<Outcome> {
    let mut key = args.key.as_deref().map(PublicKey::read).transpose()?;
    let (mut origin, mut config) = (store::parse(&args.store)?, None);
    if let Some(file) = &args.config {
        let site = Config::load_site(file, &clouds::sections())?;
        // The file's paths are relative to its folder, and the store's is not.
        if let Some(folder) = origin.folder() {
            origin = std::path::absolute(folder)?.to_string_lossy().parse()?;
        }
        config::enter_folder_of(file)?;
        if key.is_none() {
            key = site.top.key.as_deref().map(PublicKey::read).transpose()?;
        }
        config = Some(site);
    }

    let (access, create_repositories, mut destinations) = match &config {
        Some(Config { top, upload, .. }) => {
            (&top.access, top.create_repositories, upload.destination.clone())
        }
        None => {
            (&args.access, false, Vec::from_iter(args.to.as_deref().map(store::parse).transpose()?))
        }
    };
    args.encryption.apply(&mut destinations)?;
    let transfers = &access.transfers(printer);
    let registries = &Registries::new(transfers, access.access(create_repositories))?;
    let source = Source::open(&origin, transfers, clouds::ALL).await?;
    let build = &StoredBuild::find(&source, &args.build).await?;
    let site = &Site::open(&destinations, config, clouds::ALL, transfers, printer).await?;

    let (key, rollback) = (key.as_ref(), args.rollback);
    let options = CopyOptions { force: args.force, dry_run };
    let promoted =
        promote(&Task { build, site, registries, key, rollback, options, printer }).await?;
    printer.result(&promoted, describe(&promoted, &build.folder(), dry_run))?;
    Ok(Outcome::Success)
}

fn describe(promoted: &Promoted, folder: &str, dry_run: bool) -> String {
    let [copied, imported, adopted, is] = if dry_run {
        ["Would copy", "Would import", "Would adopt", "would be"]
    } else {
        ["Copied", "Imported", "Adopted", "is"]
    };
    let mut text = String::new();
    for delivered in &promoted.destinations {
        let (files, images) = (&delivered.files, &delivered.containers);
        text += &format!("{copied} {} of {}", files.copied, count(files.total, "file"));
        if images.total > 0 {
            text +=
                &format!(" and {} of {}", images.copied, count(images.total, "container image"));
        }
        text += &format!(" for {}\n", delivered.destination);
        if let Some(manifests) = &delivered.manifests {
            text +=
                &format!("The folder of the manifests with the site's names {is} {manifests}\n");
        }
    }
    for image in &promoted.images {
        let verb = if image.imported { imported } else { adopted };
        text += &format!("{verb} {} of {} for [{}]\n", image.name, image.kubernetes, image.cloud);
    }
    let pointers = String::from_iter(promoted.pointers.iter().map(|name| format!("  {name}\n")));
    format!("{text}{folder} {is} current at:\n{pointers}")
}
