//! `kbake doctor`: whether this machine can bake and boot images.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use console::style;
use kbake_bake::doctor::{Checkup, Diagnosis, Finding, Health};
use kbake_common::architecture::Architecture;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;
use kbake_release::{Access, Registries};

use super::Outcome;
use crate::operations::addons::Program;
use crate::printer::{Printer, table};

/// Check that this machine can bake and verify images, and say how to fix what it lacks
///
/// It exits with 1 if a check fails. A warning means that something is slower, or that only some
/// options will not work.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake doctor
  kbake doctor --distro bookworm --output out/node --json")]
pub(crate) struct Args {
    /// Check the repositories of this distro or recipe file
    #[arg(long, value_name = "NAME|FILE", default_value_t = Checkup::default().distro)]
    distro: String,
    /// Check for images of this architecture: amd64 or arm64
    #[arg(long)]
    arch: Option<Architecture>,
    /// Use this mirror for the apt archive NAME, or without NAME for the distro's main one [env:
    /// KBAKE_MIRROR]
    #[arg(long, value_name = "[NAME=]URL")]
    mirror: Vec<String>,
    /// Check that this folder has enough free space for images
    #[arg(short, long, value_name = "DIR", default_value_os_t = Checkup::default().output)]
    output: PathBuf,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let Args { distro, arch: architecture, mirror: mirrors, output } = args;
    let checkup = Checkup { distro, architecture, mirrors, output };
    let progress = Arc::new(printer.clone());
    let image_exists = async |image: &Reference| {
        let transfers = Transfers::with_defaults(progress.clone());
        let registries = Registries::new(&transfers, Access::default())?;
        Ok(registries.digest_of(image).await?.is_some())
    };
    let mut diagnosis = checkup.run(progress.clone(), image_exists).await?;
    for (name, program) in [("Helm", Program::Helm), ("kustomize", Program::Kustomize)] {
        diagnosis.checks.push(Finding::helpful(name, program.version()));
    }
    printer.result(&diagnosis, describe(&diagnosis))?;
    Ok(if diagnosis.passed { Outcome::Success } else { Outcome::Failure })
}

fn describe(Diagnosis { checks, .. }: &Diagnosis) -> String {
    let row = |Finding { name, health, detail, .. }: &Finding| {
        let (result, found) = match health {
            Health::Ok => (style("ok").green(), &**detail),
            Health::Warning => (style("warning").yellow(), "see below"),
            Health::Failed => (style("FAILED").red().bold(), "see below"),
        };
        [result.to_string(), name.clone(), found.to_owned()]
    };
    let mut text = table(["RESULT", "CHECK", "FOUND"], checks.iter().map(row));
    for check in checks.iter().filter(|check| check.health != Health::Ok) {
        text += &format!("\n{}: {}\n", style(&check.name).bold(), check.detail);
        for remedy in &check.remedies {
            text += &format!("  {} {}\n", style("hint:").cyan(), remedy.replace('\n', "\n    "));
        }
    }
    text
}
