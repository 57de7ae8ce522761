//! The jobs of a release. Each is a whole chain that needs no other, so it can have its own machine.

mod addons;
mod files;
mod hyperkube;
mod image;

use anyhow::Result;
use kbake_bake::Misfit;
use kbake_common::error::find;
use kbake_common::progress::Progress;
use kbake_common::reject;

use self::addons::AddonsJob;
use self::files::Bundle;
use self::hyperkube::HyperkubeJob;
pub(super) use self::image::ImageJob;
use super::State;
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
    Image(Box<ImageJob>),
    Addons(Box<AddonsJob>),
    Hyperkube(HyperkubeJob),
    Files(Bundle),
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
    let mut jobs = Vec::new();
    for (place, name, keys) in file.images()? {
        let kubernetes = versions.of(keys.kubernetes.as_ref().unwrap_or(&file.top.kubernetes))?;
        let image = ImageJob::new(name, keys, kubernetes, &file.top);
        let id = format!("image-{}-{}", image.name, image.version);
        jobs.push(Job { id, place, work: Work::Image(image.into()) });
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
        jobs.push(Job { id: "files".into(), place: file.upload_place(), work });
    }
    Ok(jobs)
}

impl Job {
    /// Checks what the job needs, and pins it or holds it against its pins.
    pub(super) async fn pin(&mut self, pinning: &mut Pinning<'_>) -> Result<()> {
        match &mut self.work {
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
