//! One region's image: made from the disk, copied or adopted, and then waited for.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use tokio::time::Instant;

use super::checks::{CheckedRegion, look_for_existing};
use super::journal::Journal;
use crate::cloud::ec2::model::{Ami, ImageSpec};
use crate::cloud::ec2::{Published, Region};
use crate::setting_names::VERBOSE;
use crate::wait::{LAG, until};

/// How many earlier copies, failed or since removed, a new one steps over.
const GENERATIONS: u32 = 50;

impl CheckedRegion<'_> {
    pub(super) async fn register(&self, result: &mut Published) -> Result<Ami> {
        let snapshot = self.upload().await?;
        result.snapshot = Some(snapshot.clone());
        for failed in self.existing.failed_images() {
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
    pub(super) async fn copy_from(
        &self,
        source: (&Region, &str),
        result: &mut Published,
    ) -> Result<Ami> {
        let ImageSpec { name, encrypt, kms_key, tags, .. } = &self.wanted;
        let request =
            serde_json::to_string(&(source, &self.api.region, name, encrypt, kms_key, tags))?;
        for generation in 0..GENERATIONS {
            let token = Digest::of(format!("{generation} {request}")).hex();
            let id = until(self.local.options.wait, || self.api.copy(&self.wanted, source, &token))
                .await?
                .context("the region is still at its limit of copies or images")
                .hint(format!("{VERBOSE} shows AWS's reason; run the command again later"))?;
            if self.existing.failed_images().any(|failed| failed.id == id) {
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
    pub(super) async fn await_adopted(&self) -> Result<Ami> {
        let look = || async {
            Ok(look_for_existing(&self.api, &self.wanted).await?.image(&self.wanted)?.cloned())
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
        let settled = until(self.local.options.wait, || async {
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
        LAG.min(self.local.options.wait)
    }

    /// Removes what failed or killed runs left of this same image, now that `ami` is available.
    pub(super) async fn remove_leftovers(&self, ami: &Ami) -> Result<()> {
        let existing = look_for_existing(&self.api, &self.wanted).await?;
        let digest = Some(self.local.image.disk.digest);
        for failed in existing.failed_images().filter(|it| it.label().map(|it| it.digest) == digest)
        {
            self.tidy(&failed.id, self.api.deregister(&failed.id).await);
        }
        for stray in existing.strays(ami) {
            self.tidy(&stray.id, self.api.delete_snapshot(&stray.id).await);
            Journal::discard(&self.api.region, &stray.id);
        }
        Ok(())
    }
}
