//! `kbake verify`: checks an image by booting it.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::{BootTime, Check, Timed, Verdict};
use kbake_common::atomic::{self, AtomicFile};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_release::Access;

use super::Outcome;
use crate::operations::addons::RenderContext;
use crate::operations::verify_record::VerifyRecord;
use crate::operations::{cluster, junit};
use crate::options::verify::VerifyOptions;
use crate::pipeline::builds::image::ImageFolder;
use crate::printer::{Printer, table};

/// Verify an image: check that its disk has no password or machine identity, then boot it twice under QEMU
///
/// With --cluster, several nodes form a cluster in place of the two boots. The disk stays unchanged, and no guest can
/// reach anything but the other guests. An image that fails is not published to a cloud until it passes.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake verify out/trixie-v1.32.3-amd64 --firmware uefi --junit verify.xml
  kbake verify out/node --cluster --addon manifests/ --images images")]
pub(crate) struct Args {
    /// A folder that `kbake image` wrote, or a build's image as s3://BUCKET/PREFIX/VERSION/BUILD/images/NAME
    image_dir: PathBuf,
    /// Also write the checks to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    options: VerifyOptions,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    // The report's path is checked first, so that a problem with it does not show only after the boots.
    args.junit.as_deref().map(AtomicFile::create).transpose().invalid()?;

    let image = ImageFolder::open(&args.image_dir, printer).await?;
    // If the image cannot be read, the verification says why.
    let kubernetes = Image::load(image.path()).ok().map(|image| image.kubernetes.version);
    let context = RenderContext::new(kubernetes, Access::default(), printer);
    let verification = cluster::read_verification(&args.options, &context)?;
    let verdict = verification.run(image.path(), printer).await;
    let verdict = verdict.map_err(|error| {
        cluster::advise(error, verification.cluster.as_ref(), "--images images")
    })?;
    VerifyRecord::update(image.path(), &verdict, verification.cluster.is_some(), printer);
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
    if let Some(BootTime { phases, slowest_units }) = &verdict.boot_time {
        let row = |Timed { name, seconds }: &Timed| [format!("{seconds:.1}"), name.clone()];
        for (title, parts) in [("PHASE OF THE FIRST BOOT", phases), ("SLOWEST UNIT", slowest_units)]
        {
            text += &format!("\n{}", table(["SECONDS", title], parts.iter().map(row)));
        }
    }
    for Check { stage, name, detail, .. } in verdict.checks.iter().filter(|check| !check.passed) {
        text += &format!("\nFailed: {name} ({stage})\n  {}\n", detail.replace('\n', "\n    "));
    }
    match (&verdict.cluster_logs, &verdict.console_log) {
        _ if verdict.passed => text,
        (Some(folder), _) => text + &format!("\nThe cluster's logs are in {}\n", folder.display()),
        (None, Some(log)) => text + &format!("\nThe whole console is in {}\n", log.display()),
        (None, None) => text,
    }
}
