//! The jobs of a release. Each is a whole chain, so it can have its own machine.
//!
//! None needs another, except that all wait for the [`cluster`] job where there is one.

mod addons;
mod cluster;
mod files;
mod hyperkube;
mod image;
mod verdict;

use anyhow::Result;
use kbake_bake::Misfit;
use kbake_common::error::{Report, find};
use kbake_common::progress::Progress;
use kbake_common::{fail, reject};
use serde::Serialize;

use self::addons::AddonsJob;
use self::cluster::ClusterJob;
use self::files::Bundle;
use self::hyperkube::HyperkubeJob;
pub(super) use self::image::ImageJob;
use super::file::{File, Place};
use super::lock::{Pins, TAKE_EDITS, Update};
use super::plan::{Plan, Versions};
use super::receipt::{Outputs, Receipt, Standing};
use super::workplace::Workplace;
use crate::printer::count;

pub(super) struct Job {
    pub(super) id: String,
    /// Where the file asks for it.
    pub(super) place: Place,
    pub(super) work: Work,
}

pub(super) enum Work {
    Cluster(ClusterJob),
    Image(Box<ImageJob>),
    Addons(Box<AddonsJob>),
    Hyperkube(HyperkubeJob),
    Files(Bundle),
}

/// What became of a job.
#[derive(Serialize)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
pub(super) enum State {
    Done,
    /// Its receipt was there, and so was all that it lists.
    Present,
    /// It was not started, as a job that it waits for has failed.
    Withheld,
    Failed(Report),
}

/// A lock in the making, and the one before it.
pub(super) struct Pinning<'a> {
    pub(super) place: &'a Workplace,
    pub(super) old: &'a Pins,
    /// With none, `old` is to be followed, and `new` is not kept.
    pub(super) update: Option<Update>,
    pub(super) new: Pins,
}

impl Pinning<'_> {
    /// Plans with the `old` lock. If that no longer fits, an update plans without it.
    async fn refit<L, T>(
        &self,
        id: &str,
        old: Option<&L>,
        plan: impl AsyncFn(Option<&L>) -> Result<T>,
    ) -> Result<T> {
        let planned = plan(old).await;
        let Some(misfit) = planned.as_ref().err().and_then(find::<Misfit>) else { return planned };
        if self.update.is_none() {
            reject!("{misfit}"; "{TAKE_EDITS}");
        }
        let planned = plan(None).await?;
        self.place.printer.info(&format!("{id} has changed, so its packages were chosen again"));
        Ok(planned)
    }
}

pub(super) fn list(file: &File, versions: &Versions) -> Result<Vec<Job>> {
    let (version, release) = versions.of(&file.top.kubernetes)?;
    let (mut jobs, mut verified) = (Vec::new(), Vec::new());
    for (place, name, keys) in file.images()? {
        let kubernetes = versions.of(keys.kubernetes.as_ref().unwrap_or(&file.top.kubernetes))?;
        let image = ImageJob::new(name, keys, kubernetes, &file.top);
        let id = format!("image-{}-{}", image.name, image.version);
        verified.extend(image.verify.then(|| (id.clone(), image.clone())));
        jobs.push(Job { id, place, work: Work::Image(image.into()) });
    }
    if file.wants_cluster()? {
        let work = Work::Cluster(ClusterJob::new(verified));
        jobs.insert(0, Job { id: cluster::ID.into(), place: file.place_of("verify"), work });
    }
    for addons in file.addons(&version)? {
        let (place, work) = (addons.place.clone(), AddonsJob::new(addons, &release)?);
        jobs.push(Job { id: work.id(), place, work: Work::Addons(work.into()) });
    }
    if let Some((place, keys)) = file.hyperkube()? {
        let work = Work::Hyperkube(HyperkubeJob { keys, release });
        jobs.push(Job { id: "hyperkube".into(), place, work });
    }
    if !file.upload.path.is_empty() {
        let work = Work::Files(Bundle { paths: file.upload.path.clone(), folder: "files".into() });
        jobs.push(Job { id: "files".into(), place: file.place_of("upload"), work });
    }
    Ok(jobs)
}

impl Job {
    /// Whether no other job may start until this one has passed.
    pub(super) fn comes_first(&self) -> bool {
        matches!(self.work, Work::Cluster(_))
    }

    /// Fails unless some run has done this job.
    pub(super) async fn check_done(&self, plan: &Plan) -> Result<()> {
        if !matches!(Receipt::find(plan, &self.id).await?, Standing::Good(_)) {
            fail!("nothing is published until the job {} has passed", self.id;
                "run `kbake release --only {}` first", self.id);
        }
        Ok(())
    }

    /// Checks what the job needs, and pins it or holds it against its pins.
    pub(super) async fn pin(&mut self, pinning: &mut Pinning<'_>) -> Result<()> {
        match &mut self.work {
            Work::Cluster(cluster) => cluster.pin(pinning),
            Work::Image(image) => image.pin(&self.id, pinning).await,
            Work::Addons(addons) => addons.pin(&self.id, pinning).await,
            Work::Hyperkube(hyperkube) => hyperkube.pin(pinning).await,
            Work::Files(files) => files.pin(&self.id, pinning).await,
        }
    }

    /// Does the job, unless its receipt shows it to be done.
    pub(super) async fn complete(&self, plan: &Plan) -> Result<(Receipt, State)> {
        let (id, printer) = (&self.id, &plan.place.printer);
        match Receipt::find(plan, id).await? {
            Standing::Good(receipt) => return Ok((*receipt, State::Present)),
            Standing::Stale(why) => printer.warn(&format!("{id} is run again: {why}")),
            Standing::Absent => {}
        }
        let outputs = match &self.work {
            Work::Cluster(cluster) => cluster.run(plan).await?,
            Work::Image(image) => image.run(id, plan).await?,
            Work::Addons(addons) => addons.run(id, plan).await?,
            Work::Hyperkube(hyperkube) => hyperkube.run(plan).await?,
            Work::Files(files) => {
                Outputs { files: files.send(id, plan).await?, ..Outputs::default() }
            }
        };
        let receipt = Receipt::leave(plan, id, outputs).await?;
        printer.info(&format!("{id}: done"));
        Ok((receipt, State::Done))
    }

    pub(super) fn describe(&self, plan: &Plan) -> String {
        let files =
            count(plan.lock.pins.files.get(&self.id).map_or(0, |files| files.len()), "file");
        match &self.work {
            Work::Cluster(cluster) => cluster.describe(),
            Work::Image(image) => image.describe(plan),
            Work::Addons(addons) if addons.routes.is_empty() => {
                format!("render and upload {files}")
            }
            Work::Addons(addons) => {
                format!("mirror {}, render and upload {files}", count(addons.routes.len(), "image"))
            }
            Work::Hyperkube(hyperkube) => hyperkube.describe(),
            Work::Files(_) => format!("upload {files}"),
        }
    }
}
