//! EC2's answer to each call of [`Target`].

use anyhow::{Context, Result};

use super::checks::CheckedRegion;
use crate::cloud::ec2::model::Ami;
use crate::cloud::ec2::{Published, trial};
use crate::cloud::interface::Target;

impl Target for CheckedRegion<'_> {
    type Image = Ami;
    type Ids = Published;

    /// A copy of an encrypted image is encrypted, so a region that encrypts unasked comes last.
    /// The user's subnets for a trial are in the region that they named first.
    fn rank(&self) -> impl Ord {
        (
            self.existing.encrypts_by_default && !self.wanted.encrypt,
            self.trial.is_some() && !self.is_first,
            !self.found.as_ref().is_some_and(Ami::is_available),
            self.found.is_none(),
            self.existing.snapshot(&self.wanted, &self.local.upload_id()).is_none(),
        )
    }

    fn found(&self) -> Option<&Ami> {
        self.found.as_ref()
    }

    fn is_available(ami: &Ami) -> bool {
        ami.is_available()
    }

    fn note(ami: &Ami, ids: &mut Published) {
        (ids.ami, ids.snapshot) = (Some(ami.id.clone()), ami.snapshots.first().cloned());
    }

    async fn disk_verified(&self) -> Result<()> {
        self.local.verified().await
    }

    async fn import(&self, ids: &mut Published) -> Result<Ami> {
        ids.blocks = Some(self.local.blocks());
        self.register(ids).await
    }

    async fn copy(&self, source: &Self, ami: &Ami, ids: &mut Published) -> Result<Ami> {
        self.copy_from((&source.api.region, &ami.id), ids).await
    }

    async fn adopt(&self, ids: &mut Published) -> Result<Ami> {
        ids.ami = self.found.as_ref().map(|ami| ami.id.clone());
        self.await_adopted().await
    }

    fn lacks_trial(&self, ami: &Ami) -> bool {
        self.trial.is_some() && !ami.is_tested()
    }

    async fn try_out(&self, ami: &Ami) -> Result<()> {
        let settings = self.trial.context("no trial was asked for")?;
        trial::run(&self.api, settings, &self.placements(settings).await?, ami).await.map(drop)
    }

    async fn share(&self, ami: &Ami, dry_run: bool) -> Result<bool> {
        let changes = self.pending_changes(ami).await?;
        if !dry_run {
            self.carry_out(ami, &changes).await?;
        }
        Ok(!changes.is_empty())
    }

    async fn sweep(&self, ami: &Ami) -> Result<()> {
        self.remove_leftovers(ami).await
    }
}
