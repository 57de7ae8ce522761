//! Verifies an image for a release, and records a pass so that a rerun does not boot it again.

use anyhow::Result;
use kbake_bake::{Baked, Check, Verdict, Verification};
use kbake_common::digest::Digest;
use kbake_common::image::Firmware;
use kbake_common::progress::Progress;
use kbake_common::{atomic, caller, fail};
use serde::Serialize;

use crate::operations::junit;
use crate::operations::verify_record::VerifyRecord;
use crate::pipeline::build::Build;
use crate::pipeline::lock::BuildId;
use crate::pipeline::receipt::{Lookup, Receipt};
use crate::pipeline::stored;

/// The id of the job that forms a cluster of each image.
pub(super) const CLUSTER_JOB: &str = "cluster";

/// The record that a disk has passed. It counts only for the same way to boot, and the same kbake.
#[derive(Serialize)]
struct Passed {
    digest: Digest,
    firmware: Option<Firmware>,
    secure_boot: bool,
    kbake: &'static str,
    /// For a cluster's verdict, the build whose lock pins the cluster's addons and images.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<BuildId>,
}

impl Passed {
    fn new(digest: Digest, verification: &Verification, build: BuildId) -> Self {
        Self {
            digest,
            firmware: verification.firmware,
            secure_boot: verification.secure_boot,
            kbake: env!("CARGO_PKG_VERSION"),
            cluster: verification.cluster.as_ref().map(|_| build),
        }
    }
}

/// Fails unless the image of the job `id` passes, or has passed before.
pub(super) async fn verify(
    id: &str,
    verification: &Verification,
    baked: &Baked,
    build: &Build,
) -> Result<()> {
    let printer = &build.context.printer;
    let (digest, is_cluster) = (baked.image.disk.digest, verification.cluster.is_some());
    let folder = build.context.config.top.output.join("verdicts");
    let suffix = if is_cluster { "-cluster" } else { "" };
    let pass_file = folder.join(format!("{}{suffix}.json", digest.hex()));
    let pass = stored::render(&Passed::new(digest, verification, build.id()))?;
    let has_failed_since =
        VerifyRecord::load(&baked.output, &baked.image)?.first_failure().is_some();
    if fs_err::read_to_string(&pass_file).is_ok_and(|recorded| recorded == pass)
        && !has_failed_since
    {
        printer.info(&format!("{id}: this disk has passed verify before"));
        return Ok(());
    }

    printer.info(&format!("{id}: verifying"));
    caller::create_folder(&folder)?;
    let verdict = verification.run(&baked.output, printer).await?;
    VerifyRecord::update(&baked.output, &verdict, is_cluster, printer);
    let report = folder.join(format!("{id}{suffix}.xml"));
    atomic::write(&report, junit::render(id, &verdict.checks))?;
    if !verdict.passed {
        return refuse(verdict, baked);
    }
    atomic::write(&pass_file, pass)
}

/// Fails if the release has a cluster, and the cluster job did not test this same disk.
pub(super) async fn check_clustered(baked: &Baked, build: &Build) -> Result<()> {
    if !build.context.config.wants_cluster()? {
        return Ok(());
    }
    match Receipt::find(build, CLUSTER_JOB).await? {
        Lookup::Good(receipt) if receipt.outputs.clustered.contains(&baked.image.disk.digest) => {
            Ok(())
        }
        _ => fail!("this disk is not the one that the job {CLUSTER_JOB} has tried";
            "run both jobs with the same kbake, and make each `run` script give the same bytes every time"),
    }
}

fn refuse(verdict: Verdict, baked: &Baked) -> Result<()> {
    let line = |Check { stage, name, detail, .. }: &Check| format!("\n{stage}: {name}: {detail}");
    let failures = String::from_iter(verdict.checks.iter().filter(|check| !check.passed).map(line));
    let retry = format!("`kbake verify {}` tries it again", baked.output.display());
    let hint = match (verdict.cluster_logs, verdict.console_log) {
        (Some(folder), _) => format!("the cluster's logs are in {}", folder.display()),
        (None, Some(log)) => format!("{retry}; the console is in {}", log.display()),
        (None, None) => retry,
    };
    fail!("the image failed verify, and was not published:{failures}"; "{hint}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_without_secure_boot_is_not_a_pass_with_it() {
        let build = "20260102T150405Z-1a2b3c4d".parse().unwrap();
        let [plain, secure] = [false, true].map(|secure_boot| {
            let verification = Verification { secure_boot, ..Verification::default() };
            stored::render(&Passed::new(Digest::of("disk"), &verification, build)).unwrap()
        });
        assert_ne!(plain, secure);
    }
}
