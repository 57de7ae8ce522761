//! `kbake init`: writes a `kbake.toml` to start from.

use std::path::Path;

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::{atomic, reject};
use serde_json::json;

use super::Outcome;
use crate::options::release::FILE;
use crate::printer::Printer;

/// Write a kbake.toml that releases into a local folder, and needs no account
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake init && kbake release
  kbake init --kubernetes 1.32")]
pub(crate) struct Args {
    /// A version, a marker, a URL, a release tarball or a folder of binaries
    #[arg(long, value_name = "RELEASE", default_value = "stable",
        value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kubernetes: String,
    /// Replace an existing kbake.toml
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    if Path::new(FILE).symlink_metadata().is_ok() && !args.force {
        reject!("{FILE} is there already"; "edit it, or replace it with --force");
    }
    let source = if lacks_source(Path::new(&args.kubernetes)) {
        "no-source = true  # or name Kubernetes' source: source = \"kubernetes-src.tar.gz\"\n"
    } else {
        ""
    };
    let text = include_str!("init.toml")
        .replace("SOURCE\n", source)
        .replace("KUBERNETES", &toml::Value::from(args.kubernetes).to_string());
    atomic::write(Path::new(FILE), text)?;
    printer.result(&json!({ "file": FILE }), format!("Wrote {FILE}\n"))?;
    printer.info("`kbake release --plan` checks it, and `kbake release` makes the release.");
    Ok(Outcome::Success)
}

/// Whether `release` is a folder of binaries with no source tarball. A bake of it needs
/// `no-source`.
fn lacks_source(release: &Path) -> bool {
    let has_source = |below| release.join(below).join("kubernetes-src.tar.gz").exists();
    release.is_dir() && !["", "kubernetes"].into_iter().any(has_source)
}
