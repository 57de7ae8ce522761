//! One region's image: made from the disk, copied or adopted, and then waited for.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use tokio::time::Instant;

use super::Job;
use super::adopt::Stock;
use super::checks::{check_quota, check_sharing, take_stock};
use super::journal::Journal;
use crate::ami::api::Api;
use crate::ami::model::{Ami, Blueprint};
use crate::ami::wait::{LAG, until};
use crate::ami::{Published, Region, State, point};

/// How many earlier copies, failed or since removed, a new one steps over.
const GENERATIONS: u32 = 50;

/// A region that has passed its checks.
pub(super) struct Site<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) api: Api,
    pub(super) wanted: Blueprint,
    pub(super) stock: Stock,
    /// The image that an earlier run left.
    pub(super) found: Option<Ami>,
}

impl<'a> Site<'a> {
    pub(super) async fn check(job: &'a Job<'a>, api: Api) -> Result<Self> {
        let (options, wanted) = (job.options, job.blueprint(&api.region));
        let stock = take_stock(&api, &wanted).await?;
        let found = stock.image(&wanted)?.cloned();
        // Neither a block on new sharing nor the quota matters to what is public already.
        if !found.as_ref().is_some_and(|ami| ami.public) {
            check_sharing(&api, options, stock.encrypts_by_default).await?;
            if options.public {
                check_quota(&api, options.public_quota).await?;
            }
        }
        if let Some(pointer) = &options.pointer {
            let edition = (&*job.image.kubernetes.version, job.image.created);
            point::must_move(&api, pointer, edition, found.as_ref().map(|ami| &*ami.id)).await?;
        }
        Ok(Self { job, api, wanted, stock, found })
    }

    /// Sorts first the region that the others are best copied from. A copy of an encrypted image
    /// is encrypted, so a region that encrypts unasked comes last.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        (
            self.stock.encrypts_by_default && !self.wanted.encrypt,
            !self.found.as_ref().is_some_and(Ami::is_available),
            self.found.is_none(),
            self.stock.snapshot(&self.wanted, &self.job.upload_id()).is_none(),
        )
    }

    /// Gives the available image, and notes in `result` what there is so far.
    pub(super) async fn obtain(
        &self,
        source: Option<(&Region, &str)>,
        result: &mut Published,
    ) -> Result<Ami> {
        let ami = match (&self.found, source) {
            (Some(ami), _) if ami.is_available() => {
                result.state = State::Present;
                ami.clone()
            }
            (Some(ami), _) => {
                (result.state, result.ami) = (State::Updated, Some(ami.id.clone()));
                self.await_adopted().await?
            }
            (None, Some(source)) => {
                result.state = State::Copied;
                self.copy(source, result).await?
            }
            (None, None) => {
                (result.state, result.blocks) = (State::Uploaded, Some(self.job.blocks()));
                self.register(result).await?
            }
        };
        (result.ami, result.snapshot) = (Some(ami.id.clone()), ami.snapshots.first().cloned());
        self.job.verified().await?;
        Ok(ami)
    }

    async fn register(&self, result: &mut Published) -> Result<Ami> {
        let snapshot = self.upload().await?;
        result.snapshot = Some(snapshot.clone());
        for failed in self.stock.failed_images() {
            self.api.deregister(&failed.id).await?;
        }
        let Some(id) = self.api.register(&self.wanted, &snapshot).await? else {
            return self.await_adopted().await;
        };
        result.ami = Some(id.clone());
        let ami = self.await_image(&id).await?.with_context(|| format!("{id} never appeared"))?;
        Ok(Ami { snapshots: vec![snapshot], ..ami })
    }

    /// EC2 allows two copies of one name, and may not list one that a killed run has just begun.
    /// So the token follows from what is asked for, and any machine gets the same copy back.
    async fn copy(&self, source: (&Region, &str), result: &mut Published) -> Result<Ami> {
        let Blueprint { name, encrypt, kms_key, tags, .. } = &self.wanted;
        let request =
            serde_json::to_string(&(source, &self.api.region, name, encrypt, kms_key, tags))?;
        for generation in 0..GENERATIONS {
            let token = Digest::of(format!("{generation} {request}")).hex();
            let id = until(self.job.options.wait, || self.api.copy(&self.wanted, source, &token))
                .await?
                .context("the region is still at its limit of copies or images")
                .hint("--verbose shows AWS's reason; run the command again later")?;
            if self.stock.failed_images().any(|failed| failed.id == id) {
                continue;
            }
            result.ami = Some(id.clone());
            if let Some(ami) = self.await_image(&id).await? {
                return Ok(ami);
            }
        }
        bail!("{GENERATIONS} copies of this image have failed or been removed")
    }

    /// Waits for the image that has the name, and makes sure of it once it shows all of itself.
    async fn await_adopted(&self) -> Result<Ami> {
        let look = || async {
            Ok(take_stock(&self.api, &self.wanted).await?.image(&self.wanted)?.cloned())
        };
        let seen = match &self.found {
            Some(ami) => Some(ami.clone()),
            None => until(self.lag(), look).await?,
        };
        let id = seen.context("the name is taken by an image that EC2 does not list")?.id;
        let ami = self.await_image(&id).await?.with_context(|| format!("{id} is gone"))?;
        look().await?;
        Ok(ami)
    }

    /// `None` if it stays unknown for longer than a new image does.
    async fn await_image(&self, id: &str) -> Result<Option<Ami>> {
        let _task =
            self.api.progress().task(&format!("Waiting for {id} in {}", self.api.region), None);
        let known_by = Instant::now() + self.lag();
        let settled = until(self.job.options.wait, || async {
            Ok(match self.api.image(id).await? {
                Some(ami) => (!ami.is_pending()).then_some(Some(ami)),
                None => (Instant::now() >= known_by).then_some(None),
            })
        });
        match settled.await?.ok_or_else(|| self.still_pending(id))? {
            Some(ami) if !ami.is_available() => {
                let reason = ami.reason.as_deref().unwrap_or("EC2 gives no reason");
                bail!("{id} is in the state {:?}: {reason}", ami.state)
            }
            ami => Ok(ami),
        }
    }

    fn lag(&self) -> Duration {
        LAG.min(self.job.options.wait)
    }

    /// Removes what failed or killed runs left of this same image, now that `ami` is available.
    pub(super) async fn sweep(&self, ami: &Ami) -> Result<()> {
        let stock = take_stock(&self.api, &self.wanted).await?;
        let digest = Some(self.job.image.disk.digest);
        for failed in stock.failed_images().filter(|it| it.label().map(|it| it.digest) == digest) {
            self.tidy(&failed.id, self.api.deregister(&failed.id).await);
        }
        for stray in stock.strays(ami) {
            self.tidy(&stray.id, self.api.delete_snapshot(&stray.id).await);
            Journal::discard(&self.api.region, &stray.id);
        }
        Ok(())
    }

    /// What could not be removed costs a little money, and spoils nothing.
    pub(super) fn tidy(&self, id: &str, removal: Result<()>) {
        if let Err(error) = removal {
            let region = &self.api.region;
            self.api
                .progress()
                .warn(&format!("{region}: {id} is left for `kbake ami prune`: {error:#}"));
        }
    }
}
