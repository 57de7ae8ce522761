//! Implements [`Cloud`] for one region of EC2.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use kbake_common::error::Advise;
use kbake_common::image::Image;
use tokio::sync::OnceCell;

use super::account::Account;
use super::api::Api;
use super::fit::BootNeeds;
use super::import::{self, Import, Journal};
use super::settings::Ec2;
use super::trial::Instances;
use super::values::{Profile, Region};
use super::{share, usage};
use crate::cloud::cloud_image::CloudImage;
use crate::cloud::interface::{Cloud, Copier, Renamer};
use crate::cloud::label::{self, Label, Tags, TrialState};
use crate::cloud::local_image::{LocalImage, Publish};
use crate::cloud::trial::Machines;
use crate::wait::{LAG, until};

pub(super) struct Ec2Region {
    region: Region,
    account: Arc<Account>,
    settings: Ec2,
    api: OnceCell<Api>,
}

impl Ec2Region {
    pub(super) fn new(region: Region, account: Arc<Account>, settings: Ec2) -> Self {
        Self { region, account, settings, api: OnceCell::new() }
    }

    async fn api(&self) -> Result<&Api> {
        self.api.get_or_try_init(|| self.account.api(&self.region)).await
    }
}

#[async_trait]
impl Cloud for Ec2Region {
    fn place(&self) -> &str {
        self.region.as_str()
    }

    /// The profile stands for the account, whose id only a call could tell.
    fn account(&self) -> Option<String> {
        let profile = Profile::choose(&self.settings.profiles, self.region.partition());
        profile.map(str::to_owned).or_else(|| std::env::var("AWS_PROFILE").ok())
    }

    async fn images(&self) -> Result<Vec<CloudImage>> {
        Ok(self.api().await?.images(&[]).await?.into_iter().map(|ami| ami.image).collect())
    }

    async fn check_access(&self) -> Result<()> {
        self.api().await?;
        self.account.check_opted_in(&self.region).await
    }

    async fn check_sharing(&self, there: &[CloudImage]) -> Result<()> {
        share::check(self.api().await?, &self.settings, there).await
    }

    /// This does not wait for the disk's digest, because hashing can go on while blocks are uploaded.
    async fn prepare_disk(&self, local: &LocalImage<'_>) -> Result<()> {
        if !local.options.dry_run {
            Journal::folder().hint("set KBAKE_CACHE_DIR to a folder that you can write to")?;
        }
        local.raw_disk().map(drop)
    }

    async fn name_for(&self, options: &Publish, _: &[CloudImage]) -> Result<String> {
        Ok(self.settings.ami_name(&options.image))
    }

    fn common_name(&self, image: &Image) -> Option<String> {
        Some(self.settings.ami_name(image))
    }

    /// An AMI must also match in its attributes and encryption. Failed AMIs are left to `import` and `sweep`.
    async fn find_earlier(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        _: &[CloudImage],
    ) -> Result<Option<CloudImage>> {
        let import =
            Import::start(self.api().await?, &self.settings, local, name, local.tags(name)).await?;
        Ok(import.earlier_ami()?.cloned())
    }

    async fn import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        let import =
            Import::start(self.api().await?, &self.settings, local, name, local.tags(name)).await?;
        match import.earlier_ami()? {
            Some(_) => import.await_earlier_ami().await,
            None => import.register(&import.upload().await?).await,
        }
    }

    fn blocks_to_upload(&self, image: &Image) -> Option<u64> {
        Some(import::blocks(&image.disk, self.settings.all_blocks).len() as u64)
    }

    fn copier(&self) -> Option<&dyn Copier> {
        Some(self)
    }

    fn renamer(&self) -> Option<&dyn Renamer> {
        Some(self)
    }

    async fn check_trial(&self, local: &LocalImage<'_>, _: &str) -> Result<()> {
        let needs = BootNeeds::of_image(&local.options.image);
        Instances::check(self.api().await?, &self.settings.trial, &needs).await.map(drop)
    }

    /// The instance type depends on attributes that are not in the tags, so the AMI is looked up.
    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        let api = self.api().await?;
        let name = tags.get(label::NAME).context("the AMI has lost kbake's tags")?;
        let look = || async {
            Ok(api
                .images(&[("name", name)])
                .await?
                .into_iter()
                .find(|ami| ami.image.is_available()))
        };
        let ami = until(LAG, look).await?.with_context(|| format!("EC2 does not list {name}"))?;
        Ok(Box::new(Instances::check(api, &self.settings.trial, &BootNeeds::of_ami(&ami)).await?))
    }

    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()> {
        let users_tags = self.users_tags();
        let mut ids = vec![image.id.clone()];
        // The snapshots get the user's tags too, but not a trial's, which could take them past the limit of 50.
        if tags.keys().all(|key| users_tags.contains_key(key)) {
            ids.extend_from_slice(&image.snapshots);
        }
        self.api().await?.tag(&ids, tags).await
    }

    fn users_tags(&self) -> Tags {
        self.settings.users_tags()
    }

    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        share::share(self.api().await?, &self.settings, image, dry_run).await
    }

    async fn sweep(&self, image: &CloudImage) -> Result<()> {
        import::remove_leftovers(self.api().await?, image).await
    }

    fn pointer(&self, _: &str) -> Option<String> {
        self.settings.parameter.as_ref().map(ToString::to_string)
    }

    async fn pointed_at(&self, parameter: &str, _: &[CloudImage]) -> Result<Vec<CloudImage>> {
        let api = self.api().await?;
        Ok(match api.parameter(parameter).await? {
            None => Vec::new(),
            // A parameter whose AMI has been deregistered leads nowhere, and may be replaced.
            Some(id) if id.starts_with("ami-") => {
                Vec::from_iter(api.image(&id).await?.map(|ami| ami.image))
            }
            // The value may be a secret, so it must not reach a message.
            Some(_) => vec![CloudImage {
                id: "something other than an AMI".into(),
                ..CloudImage::default()
            }],
        })
    }

    async fn point(&self, parameter: &str, image: &CloudImage, _: &[CloudImage]) -> Result<()> {
        let (api, id) = (self.api().await?, &image.id);
        api.put_parameter(parameter, id).await?;
        // SSM validates the AMI after it has answered, and silently drops a value that fails.
        let read_back =
            || async { Ok(api.parameter(parameter).await?.filter(|value| value == id)) };
        (until(LAG, read_back).await?.map(drop))
            .with_context(|| format!("SSM accepted {id}, but does not give it back"))
            .hint("SSM checks the image with these credentials, which need ec2:DescribeImages; run the command again")
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        usage::users(self.api().await?).await
    }

    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>> {
        usage::sharing(self.api().await?, image).await
    }

    async fn uploads(&self) -> Result<Vec<CloudImage>> {
        usage::snapshots_without_ami(self.api().await?).await
    }

    /// The label is all that can be asked for, since the copies that kbake 0.2.0 made have no other mark.
    async fn labelled_snapshots(&self) -> Result<BTreeSet<String>> {
        let tagged = self.api().await?.snapshots(&[("tag-key", label::DIGEST)]).await?;
        let labelled = tagged.into_iter().filter(|snapshot| Label::read(&snapshot.tags).is_some());
        Ok(labelled.map(|snapshot| snapshot.id).collect())
    }

    /// If this is interrupted, the next `prune` finds the snapshots among the `uploads`.
    async fn remove(&self, image: &CloudImage) -> Result<()> {
        let api = self.api().await?;
        if image.id.starts_with("ami-") {
            api.deregister(&image.id).await?;
        }
        try_join_all(Vec::from_iter(image.snapshots.iter().map(|id| api.delete_snapshot(id))))
            .await?;
        Ok(())
    }
}

#[async_trait]
impl Copier for Ec2Region {
    fn group(&self) -> &str {
        self.region.partition()
    }

    /// A region that encrypts every snapshot would pass that on, as a copy of an encrypted AMI is encrypted.
    async fn is_poor_source(&self) -> Result<bool> {
        Ok(!self.settings.encrypts() && self.api().await?.encrypts_by_default().await?)
    }

    async fn copy(
        &self,
        local: &LocalImage<'_>,
        source: &str,
        image: &CloudImage,
    ) -> Result<CloudImage> {
        let name = self.settings.ami_name(&local.options.image);
        let tags = local.tags_in_state(&name, TrialState::NotRequested);
        let import = Import::start(self.api().await?, &self.settings, local, &name, tags).await?;
        match import.earlier_ami()? {
            Some(_) => import.await_earlier_ami().await,
            None => import.copy_from(source, &image.id).await,
        }
    }
}

#[async_trait]
impl Renamer for Ec2Region {
    /// Registers the tested AMI's snapshot a second time, so nothing is uploaded or copied.
    async fn publish_as(
        &self,
        local: &LocalImage<'_>,
        tested: &CloudImage,
        name: &str,
        tags: &Tags,
    ) -> Result<CloudImage> {
        let snapshot = tested.snapshots.first().context("the tested AMI has no snapshot")?;
        let api = self.api().await?;
        let import = Import::start(api, &self.settings, local, name, tags.clone()).await?;
        import.register(snapshot).await
    }
}
