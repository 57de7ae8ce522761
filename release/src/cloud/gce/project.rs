//! Implements [`Cloud`] for one GCE project.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::fail;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::api::Api;
use super::images::{self, GceImage};
use super::instances::Instances;
use super::settings::{Gce, LONGEST_NAME, is_name_character};
use super::{policy, usage};
use crate::cloud::cloud_image::CloudImage;
use crate::cloud::interface::{Cloud, Renamer};
use crate::cloud::label::{self, Tags, TrialState};
use crate::cloud::local_image::{LocalImage, Publish};
use crate::cloud::trial::Machines;
use crate::net::Meter;
use crate::net::rest::below;
use crate::setting_names::NAME;
use crate::store::gcs::Bucket;
use crate::store::{Comparison, Expect, Store};

pub(super) struct Project {
    api: Api,
    settings: Gce,
    /// The result of [`policy::project_sharing`], which is the same for every image.
    project_sharing: OnceCell<Option<&'static str>>,
}

impl Project {
    pub(super) fn new(api: Api, settings: Gce) -> Self {
        Self { api, settings, project_sharing: OnceCell::new() }
    }

    /// The staging bucket, and the key in it of the tarball for the image `name`.
    fn tarball_location(&self, name: &str) -> Result<(Bucket, String)> {
        let (bucket, prefix) = self.settings.staging()?;
        let key = format!("{prefix}{}/{name}.tar.gz", self.api.project);
        Ok((Bucket::new(self.api.rest.clone(), bucket)?, key))
    }

    /// Uploads the tarball to the staging bucket unless it is there already, and returns its URL.
    async fn upload_tarball(&self, local: &LocalImage<'_>, name: &str) -> Result<Url> {
        let (bucket, key) = self.tarball_location(name)?;
        let store = bucket.into_store();
        let tarball = local.disk().await?;
        if store.compare(&key, tarball).await? != Comparison::Same {
            let progress = self.api.rest.transfers.progress();
            let meter = Meter::new(progress, &format!("Uploading {name}"), tarball.size);
            let is_written = store.write(&key, tarball, Expect::Any, &meter).await?;
            if !is_written && store.compare(&key, tarball).await? != Comparison::Same {
                fail!("another job has written {key} at the same time"; "run the command again");
            }
        }
        let path = [self.settings.staging()?.0].into_iter().chain(key.split('/'));
        Ok(below(&"https://storage.googleapis.com".parse()?, path))
    }

    /// Creates the image `name` from `source`, which is a field of the request and its value, and
    /// waits until it is available. With no source, it only waits for an image that is being created.
    async fn create(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        tags: &Tags,
        source: Option<(&str, Value)>,
    ) -> Result<CloudImage> {
        let _task = self.api.rest.transfers.progress().task(&format!("Importing {name}"), None);
        if let Some((field, value)) = source {
            let mut spec = images::spec(&local.options.image, name, tags);
            spec[field] = value;
            // Users can filter on labels, but not on the description that holds kbake's other tags.
            spec["labels"] = json!(TrialState::read(tags).tags());
            if let Some(location) = &self.settings.storage_location {
                spec["storageLocations"] = json!([location]);
            }
            images::insert(&self.api, &spec).await?;
        }
        let image = images::await_available(&self.api, name).await?;
        if image.tags.get(label::DIGEST) != tags.get(label::DIGEST) {
            fail!("another job has taken the name {name} for another disk"; "give another {NAME}");
        }
        Ok(image)
    }
}

#[async_trait]
impl Cloud for Project {
    fn place(&self) -> &str {
        &self.api.project
    }

    async fn images(&self) -> Result<Vec<CloudImage>> {
        images::list(&self.api).await
    }

    async fn check_access(&self) -> Result<()> {
        let (name, _) = self.settings.staging()?;
        let (bucket, longest_key) = self.tarball_location(&"n".repeat(LONGEST_NAME))?;
        let checked = bucket.into_store().survey(&[longest_key], true).await;
        checked.with_context(|| format!("cannot use the bucket {name}"))
    }

    async fn name_for(&self, options: &Publish, _: &[CloudImage]) -> Result<String> {
        let sanitize = |character: char| {
            let lower = character.to_ascii_lowercase();
            if is_name_character(lower) { lower } else { '-' }
        };
        let default_name = || label::default_name(&options.image, LONGEST_NAME, sanitize);
        let name = self.settings.name.clone().unwrap_or_else(default_name);
        // An image has one family. Moving it would make its first family fall back to an older image.
        if let Some(wanted) = &self.settings.family
            && let Some(existing) = self.api.get::<GceImage>(&images::path(&name)).await?
            && let Some(family) = existing.family.filter(|family| family != wanted)
        {
            fail!("the image {name} is in the family {family} already";
                "to have it in {wanted} too, publish it under another {NAME}");
        }
        Ok(name)
    }

    async fn import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        let tarball = self.upload_tarball(local, name).await?;
        let source = ("rawDisk", json!({ "source": tarball.as_str() }));
        self.create(local, name, &local.tags(name), Some(source)).await
    }

    async fn resume_import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        self.create(local, name, &local.tags(name), None).await
    }

    fn renamer(&self) -> Option<&dyn Renamer> {
        Some(self)
    }

    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        Ok(Box::new(Instances::check(&self.api, &self.settings, tags).await?))
    }

    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()> {
        images::add_labels(&self.api, &image.name, tags).await
    }

    fn users_tags(&self) -> Tags {
        self.settings.labels.clone()
    }

    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let mut members = Vec::from_iter(self.settings.share.iter().map(String::as_str));
        if self.settings.public {
            members.push(policy::EVERYONE);
        }
        Ok(!members.is_empty() && policy::grant(&self.api, &image.name, &members, dry_run).await?)
    }

    async fn sweep(&self, image: &CloudImage) -> Result<()> {
        let (bucket, key) = self.tarball_location(&image.name)?;
        bucket.delete(&key).await
    }

    fn pointer(&self, _: &str) -> Option<String> {
        self.settings.family.clone()
    }

    async fn point(&self, family: &str, image: &CloudImage, _: &[CloudImage]) -> Result<()> {
        images::make_current(&self.api, family, &image.name).await
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        usage::users(&self.api).await
    }

    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>> {
        if let Some(sharing) = policy::image_sharing(&self.api, &image.name).await? {
            return Ok(Some(sharing));
        }
        self.project_sharing.get_or_try_init(|| policy::project_sharing(&self.api)).await.copied()
    }

    async fn remove(&self, image: &CloudImage) -> Result<()> {
        self.api.delete(&images::path(&image.name)).await
    }
}

#[async_trait]
impl Renamer for Project {
    async fn publish_as(
        &self,
        local: &LocalImage<'_>,
        tested: &CloudImage,
        name: &str,
        tags: &Tags,
    ) -> Result<CloudImage> {
        let source = ("sourceImage", json!(tested.id));
        self.create(local, name, tags, Some(source)).await
    }
}
