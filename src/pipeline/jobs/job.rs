//! Lists a release's jobs, and runs one unless its receipt shows that it is done.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use kbake_common::error::Report;
use kbake_common::fail;
use kbake_common::progress::Progress;
use serde::Serialize;
use strum::Display;

use super::addons::AddonsJob;
use super::cluster::ClusterJob;
use super::files::FileSet;
use super::folder_locks::lock_image_folders;
use super::hyperkube::HyperkubeJob;
use super::image::ImageJob;
use super::pinning::Pinning;
use super::verdict::CLUSTER_JOB;
use crate::pipeline::build::Build;
use crate::pipeline::config::{Config, Position};
use crate::pipeline::lock::{HYPERKUBE_JOB, Pins};
use crate::pipeline::receipt::{Lookup, Outputs, Receipt};
use crate::pipeline::target::ImageId;
use crate::pipeline::versions::Versions;
use crate::printer::count;

pub(crate) struct Job {
    pub(crate) id: String,
    /// The place in `kbake.toml` of the table that the job comes from.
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
#[derive(Serialize, Display)]
#[serde(rename_all = "lowercase", tag = "state", content = "error")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum State {
    Done,
    /// An earlier run has done the job, and everything that it published is still there.
    Present,
    /// It was not started, as a job that it waits for has failed.
    Withheld,
    Failed(Report),
}

/// The release's jobs. `others` are the images' further versions of Kubernetes, each with the value
/// to fetch it by. They get addons, kubeadm's images and a hyperkube image too.
pub(in crate::pipeline) fn list(
    config: &Config,
    versions: &Versions,
    others: &[(String, String)],
) -> Result<Vec<Job>> {
    let (version, release) = versions.of(&config.top.kubernetes)?;
    let (mut jobs, mut verified) = (Vec::new(), Vec::new());
    for (position, name, keys) in config.images()? {
        let kubernetes = versions.of(keys.kubernetes.as_ref().unwrap_or(&config.top.kubernetes))?;
        let image = ImageJob::new(name, keys, kubernetes, &config.top);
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
    for (own, _) in &all {
        // The top-level version's jobs copy the images of every version's kubeadm.
        let is_top_level = *own == version;
        let releases = all.iter().filter(|(other, _)| is_top_level || other == own);
        let releases = Vec::from_iter(releases.map(|(_, release)| release.clone()));
        let mut tables = config.addons(own)?;
        while let Some(first) = tables.first() {
            let (position, region) = (first.position.clone(), first.region.clone());
            let of_region = tables
                .extract_if(.., |table| table.region == region)
                .map(|table| table.keys)
                .collect();
            let work = AddonsJob::new(region, of_region, own, is_top_level, releases.clone())?;
            jobs.push(Job { id: work.id(), position, work: Work::Addons(work.into()) });
        }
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

    /// Whether the job belongs to the build with these `pins`, which an older kbake may have planned.
    pub(in crate::pipeline) fn is_part_of(&self, pins: &Pins) -> bool {
        !matches!(&self.work, Work::Addons(addons) if !addons.is_part_of(pins))
    }

    /// The node image that the job publishes, if it is an image's job.
    pub(crate) fn image(&self) -> Option<ImageId> {
        let Work::Image(image) = &self.work else { return None };
        Some(ImageId::of_any_build(&image.name, &image.version))
    }

    /// The ids of the images' jobs whose images this job bakes.
    fn baked_images(&self) -> BTreeSet<&str> {
        match &self.work {
            Work::Cluster(cluster) => cluster.image_jobs().collect(),
            Work::Image(_) => BTreeSet::from([&*self.id]),
            _ => BTreeSet::new(),
        }
    }

    /// Whether some run has done this job, and all that it published is still there.
    pub(crate) async fn is_done(&self, build: &Build) -> Result<bool> {
        Ok(matches!(Receipt::find(build, &self.id).await?, Lookup::Good(_)))
    }

    /// Fails unless [`Self::is_done`].
    pub(crate) async fn check_done(&self, build: &Build) -> Result<()> {
        if !self.is_done(build).await? {
            fail!("nothing is published until the job {} has passed", self.id;
                "run `kbake release --only {}` first", self.id);
        }
        Ok(())
    }

    /// Checks the job's inputs. It adds them to the new lock, or compares them with the lock that
    /// is followed.
    pub(in crate::pipeline) async fn pin(&mut self, pinning: &mut Pinning<'_>) -> Result<()> {
        let pinned = match &mut self.work {
            Work::Cluster(cluster) => cluster.pin(pinning),
            Work::Image(image) => image.pin(&self.id, pinning).await,
            Work::Addons(addons) => addons.pin(&self.id, pinning).await,
            Work::Hyperkube(hyperkube) => hyperkube.pin(&self.id, pinning).await,
            Work::Files(files) => files.pin(&self.id, pinning).await,
        };
        pinned.with_context(|| format!("cannot plan {}, from {}", self.id, self.position))
    }

    /// Does the job, unless its receipt shows it to be done.
    pub(in crate::pipeline) async fn complete(&self, build: &Build) -> Result<(Receipt, State)> {
        let (id, printer) = (&self.id, &build.context.printer);
        let _folder_locks = lock_image_folders(self.baked_images(), &build.context).await?;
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
                let files = files.send(&build.version, id, build).await?;
                Outputs { files, ..Outputs::default() }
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
            Work::Addons(addons) if addons.image_count() == 0 => {
                format!("render and upload {files}")
            }
            Work::Addons(addons) => {
                format!(
                    "mirror {}, render and upload {files}",
                    count(addons.image_count(), "image")
                )
            }
            Work::Hyperkube(hyperkube) => hyperkube.describe(),
            Work::Files(_) => format!("upload {files}"),
        }
    }
}
