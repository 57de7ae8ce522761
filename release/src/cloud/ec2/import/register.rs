//! Registers or copies an AMI, and waits until it is available.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use tokio::time::Instant;

use super::existing::Existing;
use super::spec;
use crate::cloud::cloud_image::CloudImage;
use crate::cloud::ec2::api::Api;
use crate::cloud::ec2::model::AmiSpec;
use crate::cloud::ec2::settings::Ec2;
use crate::cloud::label::Tags;
use crate::cloud::local_image::LocalImage;
use crate::setting_names::{VERBOSE, WAIT};
use crate::wait::{LAG, until};

/// How many client tokens a copy tries. Each earlier copy that failed or was removed has used one up.
const MOST_COPY_TOKENS: u32 = 50;

/// The work of making one AMI in one region.
pub(in crate::cloud::ec2) struct Import<'a> {
    pub(super) api: &'a Api,
    pub(super) settings: &'a Ec2,
    pub(super) local: &'a LocalImage<'a>,
    pub(super) wanted: AmiSpec,
    pub(super) existing: Existing,
}

impl<'a> Import<'a> {
    /// Looks up what earlier runs have left of the AMI called `name`. `tags` are kbake's own tags for it.
    pub(crate) async fn start(
        api: &'a Api,
        settings: &'a Ec2,
        local: &'a LocalImage<'a>,
        name: &str,
        tags: Tags,
    ) -> Result<Self> {
        let wanted = spec::ami(settings, &api.region, local, name, tags);
        let existing = Existing::look_up_for(api, &wanted).await?;
        Ok(Self { api, settings, local, wanted, existing })
    }

    /// The available or pending AMI that an earlier run made. Fails if a different AMI has the name.
    pub(crate) fn earlier_ami(&self) -> Result<Option<&CloudImage>> {
        Ok(self.existing.ami(&self.wanted)?.map(|ami| &ami.image))
    }

    /// Registers a complete snapshot as the AMI.
    pub(crate) async fn register(&self, snapshot: &str) -> Result<CloudImage> {
        // A failed AMI still holds the name.
        for failed in self.existing.failed_amis() {
            self.api.deregister(&failed.image.id).await?;
        }
        let Some(id) = self.api.register(&self.wanted, snapshot).await? else {
            return self.await_earlier_ami().await;
        };
        let ami =
            self.await_available(&id).await?.with_context(|| format!("{id} never appeared"))?;
        Ok(CloudImage { snapshots: vec![snapshot.to_owned()], ..ami })
    }

    /// Copies the AMI `source_id` from `source_region`.
    ///
    /// EC2 allows two copies with one name, and may not yet list a copy that a killed run has begun.
    /// So the client token is derived from the request, and a rerun on any machine gets the same copy back.
    pub(crate) async fn copy_from(
        &self,
        source_region: &str,
        source_id: &str,
    ) -> Result<CloudImage> {
        let AmiSpec { name, encrypt, kms_key, tags, .. } = &self.wanted;
        let source = (source_region, source_id);
        let request =
            serde_json::to_string(&(source, &self.api.region, name, encrypt, kms_key, tags))?;
        for attempt in 0..MOST_COPY_TOKENS {
            let token = Digest::of(format!("{attempt} {request}")).hex();
            let id = until(self.settings.wait, || self.api.copy(&self.wanted, source, &token))
                .await?
                .context("the region is still at its limit of copies or images")
                .hint(format!("{VERBOSE} shows AWS's reason; run the command again later"))?;
            if self.existing.failed_amis().any(|failed| failed.image.id == id) {
                continue;
            }
            if let Some(ami) = self.await_available(&id).await? {
                return Ok(ami);
            }
        }
        bail!("{MOST_COPY_TOKENS} copies of this image have failed or been removed")
    }

    /// Waits for the AMI that already has the name, and fails if it turns out to differ from the wanted one.
    pub(crate) async fn await_earlier_ami(&self) -> Result<CloudImage> {
        let look_up_and_compare = || async {
            Ok(Existing::look_up_for(self.api, &self.wanted)
                .await?
                .ami(&self.wanted)?
                .map(|ami| ami.image.clone()))
        };
        let earlier = match self.earlier_ami()? {
            Some(ami) => Some(ami.clone()),
            None => until(self.lag(), look_up_and_compare).await?,
        };
        let id = earlier.context("the name is taken by an image that EC2 does not list")?.id;
        let ami = self.await_available(&id).await?.with_context(|| format!("{id} is gone"))?;
        // A pending copy does not show its attributes, so they can be compared only now.
        look_up_and_compare().await?;
        Ok(ami)
    }

    /// Returns `None` if EC2 still does not know the AMI after the time that a new one takes to appear.
    async fn await_available(&self, id: &str) -> Result<Option<CloudImage>> {
        let _task =
            self.api.progress().task(&format!("Waiting for {id} in {}", self.api.region), None);
        let known_by = Instant::now() + self.lag();
        let settled = until(self.settings.wait, || async {
            Ok(match self.api.image(id).await? {
                Some(ami) => (!ami.is_pending()).then_some(Some(ami)),
                None => (Instant::now() >= known_by).then_some(None),
            })
        });
        match settled.await?.ok_or_else(|| self.still_pending(id))? {
            Some(ami) if !ami.image.is_available() => {
                let reason = ami.failure_reason.as_deref().unwrap_or("EC2 gives no reason");
                bail!("{id} is in the state {:?}: {reason}", ami.image.state)
            }
            ami => Ok(ami.map(|ami| ami.image)),
        }
    }

    /// How long to wait for something new to appear in EC2's replies.
    fn lag(&self) -> Duration {
        LAG.min(self.settings.wait)
    }

    /// The error for an AMI or a snapshot that has outlasted the user's limit on waiting.
    pub(super) fn still_pending(&self, id: &str) -> anyhow::Error {
        let wait = jiff::SignedDuration::try_from(self.settings.wait).unwrap_or_default();
        anyhow!("{id} is still pending after {wait:#}")
            .hint(format!("AWS continues the work: run the command again, or give a longer {WAIT}"))
    }
}
