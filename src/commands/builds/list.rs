//! The subcommand `list`.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use kbake_bake::PackageQuery;
use kbake_common::size::Size;
use serde_json::json;

use super::store;
use crate::commands::Outcome;
use crate::options::transfers::TransferOptions;
use crate::pipeline::builds::list::{ListedBuild, list};
use crate::printer::{Printer, table};

/// List a store's builds, the newest first
///
/// It exits with 1 if a build lacks a file or cannot be read.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake builds list s3://staging/k8s
  kbake builds list s3://staging/k8s --package 'openssl<3.5.2'")]
pub(super) struct Args {
    /// The destination of a release
    store: String,
    /// Only the builds with this package, as NAME or with <, <=, =, >= or > and a version; of several, any
    #[arg(long, value_name = "NAME[<VERSION]")]
    package: Vec<PackageQuery>,
    #[command(flatten)]
    limits: TransferOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let source = store::open(&args.store, &args.limits.transfers(printer)).await?;
    let builds = list(&source, &args.package).await?;
    let last_column = if args.package.is_empty() { "" } else { "PACKAGES" };
    let header = ["BUILD", "DATE", "VERSIONS", "SIZE", "SIGNATURE", "STATE", last_column];
    printer.result(&json!({ "builds": builds }), table(header, builds.iter().map(row)))?;

    Ok(Outcome::after_printing(builds.iter().filter_map(|build| build.error.as_ref()), printer))
}

fn row(build: &ListedBuild) -> [String; 7] {
    let packages = build.packages.iter().map(|it| format!("{} {}", it.name, it.version));
    [
        build.build.clone(),
        build.date.strftime("%F").to_string(),
        build.versions.iter().join(", "),
        Size(build.size).to_string(),
        if build.signed { "signed" } else { "unsigned" }.to_owned(),
        build.state.to_string(),
        Vec::from_iter(BTreeSet::from_iter(packages)).join(", "),
    ]
}
