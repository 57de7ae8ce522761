//! Implements [`Cloud`] for one OpenStack region.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;

use super::glance::{Glance, HIDDEN_FOR_TRIAL};
use super::nova::Nova;
use super::settings::{LONGEST_NAME, OpenStack, Visibility};
use super::upload::{Upload, config_drive_properties};
use super::usage;
use crate::auth::openstack::Session;
use crate::cloud::cloud_image::CloudImage;
use crate::cloud::interface::Cloud;
use crate::cloud::label::{self, Tags, TrialState};
use crate::cloud::local_image::{LocalImage, Publish};
use crate::cloud::trial::Machines;

pub(super) struct Region {
    glance: Glance,
    settings: OpenStack,
}

impl Region {
    pub(super) fn new(session: Session, settings: OpenStack) -> Self {
        Self { glance: Glance { session }, settings }
    }

    /// Widens the image's visibility and adds its missing members. It never takes access away.
    /// Returns whether anything was missing.
    async fn grant_access(&self, id: &str, dry_run: bool) -> Result<bool> {
        let OpenStack { share, visibility, .. } = &self.settings;
        let present = self.glance.get(id).await?.visibility;
        let implied = if share.is_empty() { Visibility::Private } else { Visibility::Shared };
        let wanted = visibility.unwrap_or(implied);

        let mut new_members = share.clone();
        if present > Visibility::Shared {
            new_members.clear();
        } else if present == Visibility::Shared && !share.is_empty() {
            let members = self.glance.members(id).await?;
            new_members.retain(|project| !members.contains(project));
        }
        if !dry_run {
            if wanted > present {
                self.glance.set(id, &json!({ "visibility": wanted })).await?;
            }
            for project in &new_members {
                self.glance.add_member(id, project).await?;
            }
        }
        Ok(wanted > present || !new_members.is_empty())
    }
}

#[async_trait]
impl Cloud for Region {
    fn place(&self) -> &str {
        self.glance.session.region.as_deref().unwrap_or("default")
    }

    fn account(&self) -> Option<String> {
        Some(self.glance.session.account())
    }

    async fn images(&self) -> Result<Vec<CloudImage>> {
        Ok(self.glance.images().await?.into_iter().map(CloudImage::from).collect())
    }

    async fn check_access(&self) -> Result<()> {
        self.glance.url(&[]).await.map(drop)
    }

    async fn name_for(&self, options: &Publish, _: &[CloudImage]) -> Result<String> {
        let default_name = || label::default_name(&options.image, LONGEST_NAME, |any| any);
        Ok(self.settings.name.clone().unwrap_or_else(default_name))
    }

    /// The upload finds an unfinished image itself, because it derives the same id again.
    async fn import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        Upload { glance: &self.glance, settings: &self.settings, local, name }.run().await
    }

    /// Adds the config drive properties, which kbake 0.2.0 did not set. An image that has not passed
    /// a trial also gets the user's properties now, because they may decide how the trial's server boots.
    async fn repair(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let mut missing = config_drive_properties(&image.tags);
        missing.retain(|key, _| !image.tags.contains_key(key));
        // The user's values win, as they do in a new image.
        for (key, value) in &mut missing {
            *value = self.settings.properties.get(key).unwrap_or(value).clone();
        }
        if image.trial_state() != TrialState::Passed {
            let mut changed = self.settings.properties.clone();
            changed.retain(|key, value| image.tags.get(key) != Some(value));
            missing.extend(changed);
        }
        if !missing.is_empty() && !dry_run {
            self.glance.set(&image.id, &json!(missing)).await?;
        }
        Ok(!missing.is_empty())
    }

    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        Ok(Box::new(Nova::check(&self.glance.session, &self.settings, tags).await?))
    }

    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()> {
        self.glance.set(&image.id, &json!(tags)).await
    }

    fn users_tags(&self) -> Tags {
        self.settings.properties.clone()
    }

    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let is_hidden = image.tags.get(HIDDEN_FOR_TRIAL).is_some_and(|value| value == "true");
        if is_hidden && !dry_run {
            let visible = json!({ "os_hidden": false, HIDDEN_FOR_TRIAL: "false" });
            self.glance.set(&image.id, &visible).await?;
        }
        Ok(self.grant_access(&image.id, dry_run).await? || is_hidden)
    }

    /// There is no staging upload to remove: the disk goes straight into the image.
    async fn sweep(&self, _: &CloudImage) -> Result<()> {
        Ok(())
    }

    fn pointer(&self, _: &str) -> Option<String> {
        self.settings.pointer.clone()
    }

    /// The new image gets the tag before the old one loses it, so that a look-up always finds one.
    async fn point(&self, tag: &str, image: &CloudImage, all: &[CloudImage]) -> Result<()> {
        self.glance.add_tag(&image.id, tag).await?;
        for other in all {
            if other.id != image.id && other.has_pointer(tag) {
                self.glance.delete(&[&other.id, "tags", tag]).await?;
            }
        }
        Ok(())
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        usage::users(&self.glance.session).await
    }

    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>> {
        Ok(match self.glance.get(&image.id).await?.visibility {
            Visibility::Private => None,
            Visibility::Shared => {
                let has_members = !self.glance.members(&image.id).await?.is_empty();
                has_members.then_some("shared")
            }
            Visibility::Community | Visibility::Public => Some("public"),
        })
    }

    async fn remove(&self, image: &CloudImage) -> Result<()> {
        self.glance.delete(&[&image.id]).await
    }
}
