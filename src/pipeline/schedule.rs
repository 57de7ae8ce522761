//! Runs the jobs: first the cluster's, if there is one, then all others in parallel, and last
//! `finish`.

use anyhow::Result;
use futures_util::future::join_all;
use kbake_common::error::Report;
use kbake_common::progress::Progress;
use serde::Serialize;

use super::build::Build;
use super::finish;
use super::jobs::{Job, State};
use super::plan::Plan;
use super::receipt::Receipt;

/// A job, and what became of it.
#[derive(Serialize)]
pub(crate) struct JobResult<'a> {
    pub(crate) id: &'a str,
    #[serde(flatten)]
    pub(crate) state: State,
}

impl<'a> JobResult<'a> {
    fn new(id: &'a str, outcome: Result<State>) -> Self {
        let failed = |error: anyhow::Error| {
            State::Failed(Report::from(&error.context(format!("the job {id} failed"))))
        };
        Self { id, state: outcome.unwrap_or_else(failed) }
    }
}

/// Runs every job, or `only` one.
pub(crate) async fn carry_out<'a>(plan: &'a Plan, only: Option<&str>) -> Vec<JobResult<'a>> {
    let Some(id) = only else { return run_all(plan).await };
    let Some(job) = plan.jobs.iter().find(|job| job.id == id) else {
        return vec![run_finish(&plan.build, finish::collect(&plan.build, &plan.jobs).await).await];
    };
    if let Some(first) = plan.first_job().filter(|first| first.id != id)
        && let Err(error) = first.check_done(&plan.build).await
    {
        return vec![JobResult::new(&job.id, Err(error))];
    }
    vec![run_job(&plan.build, job).await.0]
}

async fn run_all(plan: &Plan) -> Vec<JobResult<'_>> {
    let (first, others): (Vec<_>, Vec<_>) = plan.jobs.iter().partition(|job| job.comes_first());
    let (mut results, mut receipts) = (Vec::new(), Vec::new());
    for jobs in [first, others] {
        let has_failure = receipts.len() < results.len();
        if has_failure {
            results.extend(jobs.iter().map(|job| JobResult::new(&job.id, Ok(State::Withheld))));
            continue;
        }
        for (result, receipt) in
            join_all(jobs.into_iter().map(|job| run_job(&plan.build, job))).await
        {
            results.push(result);
            receipts.extend(receipt);
        }
    }
    if receipts.len() == results.len() {
        results.push(run_finish(&plan.build, Ok(receipts)).await);
    } else {
        results.push(JobResult::new(finish::ID, Ok(State::Withheld)));
    }
    results
}

/// Runs a job. Returns its result, and its receipt if it has succeeded.
async fn run_job<'a>(build: &Build, job: &'a Job) -> (JobResult<'a>, Option<Receipt>) {
    match job.complete(build).await {
        Ok((receipt, state)) => (JobResult::new(&job.id, Ok(state)), Some(receipt)),
        Err(error) => {
            // Warn at once: the errors are listed only when all jobs have ended, which can take an
            // hour.
            build.context.printer.warn(&format!("{} failed: {error}", job.id));
            (JobResult::new(&job.id, Err(error)), None)
        }
    }
}

async fn run_finish(build: &Build, receipts: Result<Vec<Receipt>>) -> JobResult<'static> {
    let finished = async { finish::run(build, &receipts?).await }.await;
    JobResult::new(finish::ID, finished.map(|()| State::Done))
}
