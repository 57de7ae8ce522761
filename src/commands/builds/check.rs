//! The subcommand `check`.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use kbake_bake::UpdateSearch;
use kbake_release::Registries;
use kbake_release::signing::PublicKey;
use serde_json::json;

use super::store;
use crate::commands::Outcome;
use crate::options::transfers::AccessOptions;
use crate::pipeline::builds::StoredBuild;
use crate::pipeline::builds::check::{
    Check, CheckedBuild, Checker, Finding, Part, Signature, Update,
};
use crate::printer::{Printer, count, table};

/// Check a build's signature, and its files, container images and machine images against release.json
///
/// It reads every byte back. It exits with 1 if anything is missing or has changed, or if --updates
/// finds a newer package.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake builds check s3://production/k8s --key cosign.pub
  kbake builds check s3://production/k8s stable.txt --updates --skip files,containers")]
pub(super) struct Args {
    /// The destination of a release or a promotion
    store: String,
    /// A build's id, or a version or a marker for its current build [default: every current build]
    build: Option<String>,
    /// Require a signature by this public key, in PEM form
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Leave these parts of the build unchecked
    #[arg(long, value_enum, value_name = "PART", value_delimiter = ',')]
    skip: Vec<Part>,
    /// Also ask the distros' archives whether they have newer packages
    #[arg(long)]
    updates: bool,
    /// For --updates, the file of your own recipe that an image was baked from
    #[arg(long, value_name = "FILE", requires = "updates")]
    distro: Vec<String>,
    /// For --updates, a mirror of an apt archive; without NAME, of the distro's main archive
    #[arg(long, value_name = "[NAME=]URL", requires = "updates")]
    mirror: Vec<String>,
    #[command(flatten)]
    access: AccessOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let key = args.key.as_deref().map(PublicKey::read).transpose()?;
    let transfers = &args.access.transfers(printer);
    let registries = &Registries::new(transfers, args.access.access(false))?;
    let search = UpdateSearch { recipes: &args.distro, mirrors: &args.mirror, transfers };
    let updates = args.updates.then_some(search);
    let checker = Checker { key: key.as_ref(), registries, skip: &args.skip, updates };

    let source = store::open(&args.store, transfers).await?;
    let builds = match &args.build {
        Some(name) => vec![StoredBuild::find(&source, name).await?],
        None => StoredBuild::all_current(&source).await?,
    };
    let mut checked = Vec::new();
    for build in &builds {
        checked.push(checker.check(build).await?);
    }

    let text = checked.iter().map(describe).join("\n");
    printer.result(&json!({ "builds": checked }), text)?;
    for check in checked.iter().flat_map(|build| &build.checks) {
        if let Finding::Failed(report) = &check.finding {
            printer.error(report);
        }
    }
    let passes = |it: &CheckedBuild| it.intact && it.updates.as_ref().is_none_or(Vec::is_empty);
    Ok(if checked.iter().all(passes) { Outcome::Success } else { Outcome::Failure })
}

/// A line for the build, and tables of its faults and its updates if it has any.
fn describe(build: &CheckedBuild) -> String {
    let faults = build.checks.iter().filter(|check| check.finding != Finding::Ok);
    let row = |check: &Check| [check.finding.to_string(), check.kind.into(), check.name.clone()];
    let faults = Vec::from_iter(faults.map(row));
    let signature = match build.signature {
        Signature::Verified => "its signature holds",
        Signature::Unchecked => "its signature was not checked, which takes --key",
        Signature::Absent => "it is unsigned",
        Signature::Rejected => "it has no valid signature by this key",
    };
    let (passed, all) = (build.checks.len() - faults.len(), count(build.checks.len(), "check"));
    let mut text =
        format!("{}/{}: {passed} of {all} passed, and {signature}\n", build.version, build.build);
    if !faults.is_empty() {
        text += &table(["STATE", "KIND", "NAME"], faults);
    }
    match build.updates.as_deref() {
        None => text,
        Some([]) => text + "The archives have no newer packages\n",
        Some(updates) => {
            let rows = updates.iter().map(|Update { job, package }| {
                [job, &package.name, &package.pinned, &package.available].map(String::clone)
            });
            text + &table(["JOB", "PACKAGE", "PINNED", "AVAILABLE"], rows)
        }
    }
}
