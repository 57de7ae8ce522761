//! `kbake release`: the whole release from one file.
//!
//! [`plan`] checks everything and settles the lock. The [`jobs`] then run side by side, and each
//! leaves a [`receipt`]. Once every receipt is good, [`finish`] moves the pointers.

#[cfg_attr(not(feature = "aws"), path = "no_amis.rs")]
mod amis;
mod file;
mod finish;
mod jobs;
mod lock;
mod plan;
mod receipt;
mod record;
mod schedule;
mod stored;
mod workplace;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use serde_json::json;

use self::file::File;
use self::jobs::State;
use self::lock::Update;
use self::plan::Plan;
use self::schedule::Row;
use self::workplace::Workplace;
use super::Outcome;
use crate::printer::{Printer, table};

pub(super) const FILE: &str = "kbake.toml";

/// Make and publish the whole release that a kbake.toml describes
///
/// It follows release.lock, and writes one if there is none. A rerun does only what is missing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake release
  kbake release --update packages
  kbake release --plan --json
  kbake release --only image-trixie-v1.32.3
  kbake release --only finish")]
pub(crate) struct Args {
    /// The release's file; the paths in it, and release.lock, are relative to its folder
    #[arg(default_value = FILE)]
    file: PathBuf,
    /// Check everything, write the lock, list the jobs, and change nothing else
    #[arg(long, visible_alias = "dry-run", conflicts_with = "only")]
    plan: bool,
    /// Run one job of the plan; `finish` checks every job's receipt and moves the pointers
    #[arg(long, value_name = "ID")]
    only: Option<String>,
    /// Let release.lock change, which makes a new build
    #[arg(long, value_enum, value_name = "WHAT", conflicts_with = "only")]
    update: Option<Update>,
    /// Let the pointers move to an older version or build
    #[arg(long)]
    rollback: bool,
    /// Replace files of this build that are at a destination with other content
    #[arg(long)]
    force: bool,
    /// Print the file's JSON schema, for editors
    #[arg(long, conflicts_with_all = ["file", "plan", "only", "update", "rollback", "force"])]
    schema: bool,
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    if args.schema {
        printer.write(format!("{:#}\n", file::schema()).as_bytes())?;
        return Ok(Outcome::Success);
    }
    let file = File::load(&args.file)?;
    let home = args.file.parent().unwrap_or(Path::new(""));
    // Text such as a distro or a preloaded image may be a path, so there is no list to rewrite.
    std::env::set_current_dir(Path::new(".").join(home))
        .with_context(|| format!("cannot enter {}", home.display()))
        .invalid()?;

    let place = Workplace::new(file, &args, printer)?;
    let plan = Plan::settle(place, &args).await?;
    if args.plan {
        return show(&plan, printer);
    }
    let rows = schedule::carry_out(&plan, args.only.as_deref()).await;
    report(&plan, &rows, home, printer)
}

fn show(plan: &Plan, printer: &Printer) -> Result<Outcome> {
    let side_by_side = plan.jobs.iter().filter(|job| !job.comes_first());
    let listed = side_by_side.map(|job| json!({ "id": job.id, "description": job.describe(plan) }));
    let mut result = json!({
        "version": plan.version,
        "build": plan.lock.build,
        "jobs": Vec::from_iter(listed),
        "last": finish::ID,
    });
    if let Some(first) = plan.first_job() {
        result["first"] = json!(first.id);
    }
    let jobs = plan.jobs.iter().map(|job| [job.id.clone(), job.describe(plan)]);
    let last = [finish::ID.to_owned(), finish::DESCRIPTION.to_owned()];
    let jobs = table(["JOB", "DOES"], jobs.chain([last]));
    printer.result(&result, format!("Would release {}\n{jobs}", plan.folder()))?;
    Ok(Outcome::Success)
}

fn report(plan: &Plan, rows: &[Row], home: &Path, printer: &Printer) -> Result<Outcome> {
    let released = rows.iter().any(|row| row.id == finish::ID && matches!(row.state, State::Done));
    let record = released.then(|| home.join(&plan.place.file.top.output).join(record::JSON));
    let cells = rows.iter().map(|Row { id, state }| {
        let state = match state {
            State::Done => "done",
            State::Present => "present",
            State::Withheld => "withheld",
            State::Failed(_) => "failed",
        };
        [state, id].map(str::to_owned)
    });
    let mut text = table(["STATE", "JOB"], cells);
    if let Some(record) = &record {
        text += &format!("Released {}, as {} lists\n", plan.folder(), record.display());
    }
    let result = json!({ "version": plan.version, "build": plan.lock.build, "jobs": rows, "record": record });
    printer.result(&result, text)?;

    let mut outcome = Outcome::Success;
    for row in rows {
        if let State::Failed(report) = &row.state {
            printer.error(report);
            outcome = Outcome::Failure;
        }
    }
    if matches!(outcome, Outcome::Failure) {
        printer.info("What is done is kept, and a rerun does only what is missing.");
    }
    Ok(outcome)
}
