//! `kbake release`: runs the pipeline, and prints its plan or the result of each job.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use futures_util::future::try_join_all;
use kbake_common::progress::Progress;
use serde_json::json;

use super::Outcome;
use crate::clouds;
use crate::options::release::RunOptions;
use crate::pipeline::config::{self, Config};
use crate::pipeline::schedule::{self, JobResult};
use crate::pipeline::{Context, Plan, State, finish, record};
use crate::printer::{Printer, table};

/// Make and publish the whole release that a kbake.toml describes
///
/// It uses the versions that release.lock pins, and writes that file if there is none. A rerun does
/// only what is missing.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake release
  kbake release --update packages
  kbake release --plan --json
  kbake release --only image-trixie-v1.32.3
  kbake release --only finish")]
pub(crate) struct Args {
    #[command(flatten)]
    run: RunOptions,
    /// Print the file's JSON schema, for editors
    #[arg(long, conflicts_with_all = ["file", "plan", "dry_run", "only", "update", "rollback", "force"])]
    schema: bool,
}

/// How messages of `kbake release` write the setting `name`: as a key of kbake.toml, or else as a
/// flag.
pub(super) fn spell(name: &str) -> String {
    static KEYS: LazyLock<HashSet<String>> =
        LazyLock::new(|| config::key_names(&clouds::sections()));
    if KEYS.contains(name) { format!("`{name}`") } else { format!("--{name}") }
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    if args.schema {
        printer.write(format!("{:#}\n", config::schema(&clouds::sections())).as_bytes())?;
        return Ok(Outcome::Success);
    }
    let options = &args.run;
    let config = Config::load(&options.file, &clouds::sections())?;
    let home = config::enter_folder_of(&options.file)?;

    let context = Context::new(config, clouds::ALL, options, printer)?;
    let plan = Plan::new(context, options).await?;
    if options.only_plans() {
        return show(&plan, printer).await;
    }
    let rows = schedule::carry_out(&plan, options.only.as_deref()).await;
    report(&plan, &rows, home, printer)
}

async fn show(plan: &Plan, printer: &Printer) -> Result<Outcome> {
    let are_done = try_join_all(plan.jobs.iter().map(|job| job.is_done(&plan.build))).await?;
    let (mut listed, mut rows) = (Vec::new(), Vec::new());
    for (job, is_done) in plan.jobs.iter().zip(are_done) {
        let description = job.describe(&plan.build);
        if !job.comes_first() {
            listed.push(json!({ "id": job.id, "description": description, "present": is_done }));
        }
        rows.push([
            job.id.clone(),
            if is_done { "nothing: it is done".into() } else { description },
        ]);
    }
    rows.push([finish::ID.to_owned(), finish::DESCRIPTION.to_owned()]);

    let mut result = json!({
        "version": plan.build.version,
        "build": plan.build.id(),
        "jobs": listed,
        "last": finish::ID,
        "changes": plan.changes,
    });
    if let Some(first) = plan.first_job() {
        result["first"] = json!(first.id);
    }
    let mut text =
        format!("Would release {}\n{}", plan.build.folder(), table(["JOB", "DOES"], rows));
    if let Some(changes) = &plan.changes {
        text += &format!("\nChanged since {}:\n{}", changes.since, changes.tables());
    }
    printer.result(&result, text)?;
    if plan.is_unsaved {
        printer.info("release.lock would change. It was left as it is; --plan writes it.");
        return Ok(Outcome::Failure);
    }
    Ok(Outcome::Success)
}

fn report(plan: &Plan, rows: &[JobResult], home: &Path, printer: &Printer) -> Result<Outcome> {
    let released = rows.iter().any(|row| row.id == finish::ID && matches!(row.state, State::Done));
    let record =
        released.then(|| home.join(&plan.build.context.config.top.output).join(record::JSON));
    let cells = rows.iter().map(|row| [row.state.to_string(), row.id.to_owned()]);
    let mut text = table(["STATE", "JOB"], cells);
    if let Some(record) = &record {
        text += &format!("Released {}, as {} lists\n", plan.build.folder(), record.display());
    }
    let result = json!({ "version": plan.build.version, "build": plan.build.id(), "jobs": rows, "record": record });
    printer.result(&result, text)?;

    let failures = rows.iter().filter_map(|row| match &row.state {
        State::Failed(report) => Some(report),
        _ => None,
    });
    let outcome = Outcome::after_printing(failures, printer);
    if matches!(outcome, Outcome::Failure) {
        printer.info("What is done is kept, and a rerun does only what is missing.");
    }
    Ok(outcome)
}
