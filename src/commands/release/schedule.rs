//! Runs the jobs in their order: the first alone, the others side by side, and then `finish`.

use anyhow::Result;
use futures_util::future::join_all;
use kbake_common::error::Report;
use kbake_common::progress::Progress;
use serde::Serialize;

use super::finish;
use super::jobs::{Job, State};
use super::plan::Plan;
use super::receipt::Receipt;

/// A job, and what became of it.
#[derive(Serialize)]
pub(super) struct Row<'a> {
    pub(super) id: &'a str,
    #[serde(flatten)]
    pub(super) state: State,
}

impl<'a> Row<'a> {
    fn new(id: &'a str, outcome: Result<State>) -> Self {
        let failed = |error: anyhow::Error| {
            State::Failed(Report::from(&error.context(format!("the job {id} failed"))))
        };
        Self { id, state: outcome.unwrap_or_else(failed) }
    }
}

/// Runs every job, or `only` one.
pub(super) async fn carry_out<'a>(plan: &'a Plan, only: Option<&str>) -> Vec<Row<'a>> {
    let Some(id) = only else { return run_all(plan).await };
    let Some(job) = plan.jobs.iter().find(|job| job.id == id) else {
        return vec![run_finish(plan, finish::collect(plan).await).await];
    };
    if let Some(first) = plan.first_job().filter(|first| first.id != id)
        && let Err(error) = first.check_done(plan).await
    {
        return vec![Row::new(&job.id, Err(error))];
    }
    vec![run_job(plan, job).await.0]
}

async fn run_all(plan: &Plan) -> Vec<Row<'_>> {
    let (first, others): (Vec<_>, Vec<_>) = plan.jobs.iter().partition(|job| job.comes_first());
    let (mut rows, mut receipts) = (Vec::new(), Vec::new());
    for jobs in [first, others] {
        if receipts.len() < rows.len() {
            rows.extend(jobs.iter().map(|job| Row::new(&job.id, Ok(State::Withheld))));
            continue;
        }
        for (row, receipt) in join_all(jobs.into_iter().map(|job| run_job(plan, job))).await {
            rows.push(row);
            receipts.extend(receipt);
        }
    }
    rows.push(match receipts.len() == rows.len() {
        true => run_finish(plan, Ok(receipts)).await,
        false => Row::new(finish::ID, Ok(State::Withheld)),
    });
    rows
}

/// A job that succeeds has a receipt.
async fn run_job<'a>(plan: &Plan, job: &'a Job) -> (Row<'a>, Option<Receipt>) {
    match job.complete(plan).await {
        Ok((receipt, state)) => (Row::new(&job.id, Ok(state)), Some(receipt)),
        Err(error) => {
            // The other jobs may go on for an hour before the errors are listed.
            plan.place.printer.warn(&format!("{} failed: {error}", job.id));
            (Row::new(&job.id, Err(error)), None)
        }
    }
}

async fn run_finish(plan: &Plan, receipts: Result<Vec<Receipt>>) -> Row<'static> {
    let finished = async { finish::run(plan, &receipts?).await }.await;
    Row::new(finish::ID, finished.map(|()| State::Done))
}
