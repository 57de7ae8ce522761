//! Verifies an image for a release, and remembers a good verdict, which spares a rerun the boots.

use std::path::PathBuf;

use anyhow::Result;
use kbake_bake::{Baked, Check, Trial, Verdict};
use kbake_common::digest::Digest;
use kbake_common::image::Firmware;
use kbake_common::progress::Progress;
use kbake_common::{atomic, caller, fail};
use serde::Serialize;

use crate::commands::release::lock::BuildId;
use crate::commands::release::plan::Plan;
use crate::commands::release::receipt::{Receipt, Standing};
use crate::commands::release::stored;
use crate::commands::verify::junit;

/// The record of a verdict that was good.
#[derive(Serialize, Clone, Copy)]
struct Passed {
    digest: Digest,
    firmware: Firmware,
    kbake: &'static str,
    /// The build, whose lock pins what went into the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<BuildId>,
}

impl Passed {
    fn path(self, plan: &Plan) -> PathBuf {
        folder(plan).join(format!("{}{}.json", self.digest.hex(), self.suffix()))
    }

    fn suffix(self) -> &'static str {
        if self.cluster.is_some() { "-cluster" } else { "" }
    }

    fn is_recorded(self, plan: &Plan) -> Result<bool> {
        Ok(fs_err::read_to_string(self.path(plan)).ok() == Some(stored::render(&self)?))
    }

    fn record(self, plan: &Plan) -> Result<()> {
        atomic::write(&self.path(plan), stored::render(&self)?)
    }
}

fn folder(plan: &Plan) -> PathBuf {
    plan.place.file.top.output.join("verdicts")
}

/// Fails unless the image of the job `id` passes, or has passed before.
pub(super) async fn verify(id: &str, trial: &Trial, baked: &Baked, plan: &Plan) -> Result<()> {
    let printer = &plan.place.printer;
    let passed = Passed {
        digest: baked.image.disk.digest,
        firmware: trial.firmware,
        kbake: env!("CARGO_PKG_VERSION"),
        cluster: trial.cluster.as_ref().map(|_| plan.lock.build),
    };
    if passed.is_recorded(plan)? {
        printer.info(&format!("{id}: this disk has passed verify before"));
        return Ok(());
    }

    printer.info(&format!("{id}: verifying"));
    caller::create_folder(&folder(plan))?;
    let verdict = trial.run(&baked.output, printer).await?;
    let report = folder(plan).join(format!("{id}{}.xml", passed.suffix()));
    atomic::write(&report, junit::render(id, &verdict.checks))?;
    if !verdict.passed {
        return refuse(verdict, baked);
    }
    passed.record(plan)
}

/// Fails if the release has a cluster, and this very disk has not formed it.
pub(super) async fn check_clustered(baked: &Baked, plan: &Plan) -> Result<()> {
    let Some(job) = plan.first_job() else { return Ok(()) };
    match Receipt::find(plan, &job.id).await? {
        Standing::Good(it) if it.outputs.clustered.contains(&baked.image.disk.digest) => Ok(()),
        _ => fail!("this disk is not the one that the job {} has tried", job.id;
            "run both jobs with the same kbake, and make each `run` script give the same bytes every time"),
    }
}

fn refuse(verdict: Verdict, baked: &Baked) -> Result<()> {
    let line = |Check { stage, name, detail, .. }: &Check| format!("\n{stage}: {name}: {detail}");
    let failures = String::from_iter(verdict.checks.iter().filter(|it| !it.passed).map(line));
    let retry = format!("`kbake verify {}` tries it again", baked.output.display());
    let hint = match (verdict.cluster_logs, verdict.console_log) {
        (Some(folder), _) => format!("the cluster's logs are in {}", folder.display()),
        (None, Some(log)) => format!("{retry}; the console is in {}", log.display()),
        (None, None) => retry,
    };
    fail!("the image failed verify, and was not published:{failures}"; "{hint}")
}
