//! The list of jobs, and what is the same for each.

use std::sync::Arc;

use anyhow::Result;
use kbake_common::error::Report;
use kbake_common::fail;
use kbake_common::progress::Progress;
use serde::Serialize;

use super::addons::AddonsJob;
use super::cluster::ClusterJob;
use super::files::FileSet;
use super::hyperkube::HyperkubeJob;
use super::image::ImageJob;
use super::pinning::Pinning;
use super::verdict::CLUSTER_JOB;
use crate::pipeline::build::Build;
use crate::pipeline::config::{Config, Position};
use crate::pipeline::lock::HYPERKUBE_JOB;
use crate::pipeline::receipt::{Lookup, Outputs, Receipt};
use crate::pipeline::target::ImageId;
use crate::pipeline::versions::Versions;
use crate::printer::count;

pub(crate) struct Job {
    pub(crate) id: String,
    /// Where the file asks for it.
    pub(crate) position: Position,
    work: Work,
}

enum Work {
    Cluster(ClusterJob),
    Image(Box<ImageJob>),
    Addons(Box<AddonsJob>),
    Hyperkube(HyperkubeJob),
    Files(FileSet),
}

/// What became of a job.
#[derive(Serialize)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
pub(crate) enum State {
    Done,
    /// Its receipt was there, and so was all that it lists.
    Present,
    /// It was not started, as a job that it waits for has failed.
    Withheld,
    Failed(Report),
}

/// `others` are the further versions that get kubeadm's images and hyperkube, with their releases.
pub(in crate::pipeline) fn list(
    config: &Config,
    versions: &Versions,
    others: &[(String, String)],
) -> Result<Vec<Job>> {
    let (version, release) = versions.of(&config.top.kubernetes)?;
    let (mut jobs, mut verified) = (Vec::new(), Vec::new());
    let addons: Arc<[_]> = config.addons(&version)?.into();
    for (position, name, keys) in config.images()? {
        let kubernetes = versions.of(keys.kubernetes.as_ref().unwrap_or(&config.top.kubernetes))?;
        let image = ImageJob::new(name, keys, kubernetes, &config.top, addons.clone());
        let id = format!("image-{}-{}", image.name, image.version);
        verified.extend(image.verify.then(|| (id.clone(), image.clone())));
        jobs.push(Job { id, position, work: Work::Image(image.into()) });
    }
    if config.wants_cluster()? {
        let work = Work::Cluster(ClusterJob::new(verified));
        jobs.insert(
            0,
            Job { id: CLUSTER_JOB.into(), position: config.position_of("verify"), work },
        );
    }
    let all = [&[(version.clone(), release)], others].concat();
    for addons in config.addons(&version)? {
        let releases = all.iter().map(|(_, release)| release.clone()).collect();
        let (position, work) = (addons.position.clone(), AddonsJob::new(addons, releases)?);
        jobs.push(Job { id: work.id(), position, work: Work::Addons(work.into()) });
    }
    for (own, release) in all {
        let Some((position, keys)) = config.hyperkube()? else { break };
        let id =
            if own == version { HYPERKUBE_JOB.into() } else { format!("{HYPERKUBE_JOB}-{own}") };
        let work = Work::Hyperkube(HyperkubeJob { keys, version: own, release });
        jobs.push(Job { id, position, work });
    }
    if !config.upload.path.is_empty() {
        let work =
            Work::Files(FileSet { paths: config.upload.path.clone(), folder: "files".into() });
        jobs.push(Job { id: "files".into(), position: config.position_of("upload"), work });
    }
    Ok(jobs)
}

impl Job {
    /// Whether no other job may start until this one has passed.
    pub(crate) fn comes_first(&self) -> bool {
        matches!(self.work, Work::Cluster(_))
    }

    /// The image that it publishes, if it is such a job.
    pub(crate) fn image(&self) -> Option<ImageId> {
        let Work::Image(image) = &self.work else { return None };
        Some(ImageId::of_any_build(&image.name, &image.version))
    }

    /// Whether some run has done this job, and all that it published is still there.
    pub(crate) async fn is_done(&self, build: &Build) -> Result<bool> {
        Ok(matches!(Receipt::find(build, &self.id).await?, Lookup::Good(_)))
    }

    /// Fails unless it is.
    pub(crate) async fn check_done(&self, build: &Build) -> Result<()> {
        if !self.is_done(build).await? {
            fail!("nothing is published until the job {} has passed", self.id;
                "run `kbake release --only {}` first", self.id);
        }
        Ok(())
    }

    /// Checks what the job needs, and pins it or holds it against its pins.
    pub(in crate::pipeline) async fn pin(&mut self, pinning: &mut Pinning<'_>) -> Result<()> {
        match &mut self.work {
            Work::Cluster(cluster) => cluster.pin(pinning),
            Work::Image(image) => image.pin(&self.id, pinning).await,
            Work::Addons(addons) => addons.pin(&self.id, pinning).await,
            Work::Hyperkube(hyperkube) => hyperkube.pin(&self.id, pinning).await,
            Work::Files(files) => files.pin(&self.id, pinning).await,
        }
    }

    /// Does the job, unless its receipt shows it to be done.
    pub(in crate::pipeline) async fn complete(&self, build: &Build) -> Result<(Receipt, State)> {
        let (id, printer) = (&self.id, &build.context.printer);
        match Receipt::find(build, id).await? {
            Lookup::Good(receipt) => return Ok((*receipt, State::Present)),
            Lookup::Stale(why) => printer.warn(&format!("{id} is run again: {why}")),
            Lookup::Absent => {}
        }
        let outputs = match &self.work {
            Work::Cluster(cluster) => cluster.run(build).await?,
            Work::Image(image) => image.run(id, build).await?,
            Work::Addons(addons) => addons.run(id, build).await?,
            Work::Hyperkube(hyperkube) => hyperkube.run(id, build).await?,
            Work::Files(files) => {
                Outputs { files: files.send(id, build).await?, ..Outputs::default() }
            }
        };
        let receipt = Receipt::leave(build, id, outputs).await?;
        printer.info(&format!("{id}: done"));
        Ok((receipt, State::Done))
    }

    pub(crate) fn describe(&self, build: &Build) -> String {
        let files =
            count(build.lock.pins.files.get(&self.id).map_or(0, |files| files.len()), "file");
        match &self.work {
            Work::Cluster(cluster) => cluster.describe(),
            Work::Image(image) => image.describe(build),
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
