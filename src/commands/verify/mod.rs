//! `kbake verify`: proves an image by booting it.

pub(super) mod junit;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kbake_bake::{Check, Trial, Verdict};
use kbake_common::atomic::{self, AtomicFile};
use kbake_common::error::Advise;
use kbake_common::image::Firmware;

use super::Outcome;
use super::duration::parse_time;
use crate::printer::{Printer, table};

/// Prove an image: check that it has no identity, then boot it twice under QEMU
///
/// The image stays unchanged, and the guest has no network.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  kbake verify out/trixie-v1.32.3-amd64 --firmware uefi --junit verify.xml")]
pub(crate) struct Args {
    /// A folder that `kbake image` wrote
    image_dir: PathBuf,
    #[command(flatten)]
    trial: TrialOptions,
    /// Also write the checks to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct TrialOptions {
    /// How to boot
    #[arg(long, default_value = "bios", value_parser = ["bios", "uefi"])]
    firmware: String,
    /// Give up on a boot after this long [default: 15m]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,
}

impl TrialOptions {
    pub(super) fn trial(&self) -> Trial {
        let mut trial = Trial::default();
        trial.firmware = if self.firmware == "uefi" { Firmware::Uefi } else { Firmware::Bios };
        trial.time_limit = self.timeout.unwrap_or(trial.time_limit);
        trial
    }
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    // A path that cannot be written should not cost two boots to find.
    args.junit.as_deref().map(AtomicFile::create).transpose().invalid()?;

    let verdict = args.trial.trial().run(&args.image_dir, printer).await?;
    printer.result(&verdict, describe(&verdict))?;
    if let Some(path) = &args.junit {
        atomic::write(path, junit::render(&args.image_dir.to_string_lossy(), &verdict.checks))?;
    }
    Ok(if verdict.passed { Outcome::Success } else { Outcome::Failure })
}

fn describe(verdict: &Verdict) -> String {
    let row = |check: &Check| {
        let result = if check.passed { "ok" } else { "FAILED" };
        [result.to_owned(), check.stage.to_owned(), check.name.clone()]
    };
    let mut text = table(["RESULT", "STAGE", "CHECK"], verdict.checks.iter().map(row));
    for Check { stage, name, detail, .. } in verdict.checks.iter().filter(|check| !check.passed) {
        text += &format!("\nFailed: {name} ({stage})\n  {}\n", detail.replace('\n', "\n    "));
    }
    match &verdict.console_log {
        Some(log) if !verdict.passed => {
            text + &format!("\nThe whole console is in {}\n", log.display())
        }
        _ => text,
    }
}
