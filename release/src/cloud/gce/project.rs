//! GCE's answer to each call of [`Cloud`].

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::fail;
use serde_json::json;
use url::Url;

use super::api::Api;
use super::instances::Instances;
use super::settings::{Gce, LONGEST_NAME, is_legal};
use super::{images, policy};
use crate::cloud::label::{self, Tags};
use crate::cloud::rest::described::{items, text};
use crate::cloud::rest::{Cloud, CloudImage, LocalImage, Publish};
use crate::cloud::trial::Machines;
use crate::net::Meter;
use crate::net::rest::below;
use crate::setting_names::NAME;
use crate::store::gcs::Bucket;
use crate::store::{Comparison, Expect, Store};

pub(super) struct Project {
    pub(super) api: Api,
    pub(super) settings: Gce,
}

impl Project {
    /// The bucket, and the name in it of the tarball for the image called `name`.
    fn tarball(&self, name: &str) -> Result<(Bucket, String)> {
        let (bucket, prefix) = self.settings.staging()?;
        Ok((
            Bucket::new(self.api.rest.clone(), bucket)?,
            format!("{prefix}{}/{name}.tar.gz", self.api.project),
        ))
    }

    /// Uploads the tarball unless it is there, and returns its address.
    async fn stage(&self, local: &LocalImage<'_>, name: &str) -> Result<Url> {
        let ((bucket, key), tarball) = (self.tarball(name)?, local.disk().await?);
        let store = bucket.into_store();
        if store.compare(&key, tarball).await? != Comparison::Same {
            let meter = Meter::new(
                self.api.rest.transfers.progress(),
                &format!("Uploading {name}"),
                tarball.size,
            );
            let is_there = store.write(&key, tarball, Expect::Any, &meter).await?;
            if !is_there && store.compare(&key, tarball).await? != Comparison::Same {
                fail!("another job has written {key} at the same time"; "run again");
            }
        }
        let path = [self.settings.staging()?.0].into_iter().chain(key.split('/'));
        Ok(below(&"https://storage.googleapis.com".parse()?, path))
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
        let (bucket, key) = self.tarball(&"n".repeat(LONGEST_NAME))?;
        let surveyed = bucket.into_store().survey(&[key], true).await;
        surveyed.with_context(|| {
            format!("cannot use {}", self.settings.bucket.as_deref().unwrap_or_default())
        })
    }

    async fn name_for(&self, options: &Publish, there: &[CloudImage]) -> Result<String> {
        let legal =
            |it: char| Some(it.to_ascii_lowercase()).filter(|it| is_legal(*it)).unwrap_or('-');
        let name = self
            .settings
            .name
            .clone()
            .unwrap_or_else(|| label::default_name(&options.image, LONGEST_NAME, legal));
        // An image has one family, so joining another would move the first one back.
        let present =
            there.iter().find(|it| it.name == name).map_or("", |it| text(&it.described, "/family"));
        if self
            .settings
            .family
            .as_ref()
            .is_some_and(|wanted| !present.is_empty() && present != wanted)
        {
            fail!("{name} is in the family {present} already"; "publish it once more under another {NAME}");
        }
        Ok(name)
    }

    async fn import(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        unfinished: Option<&CloudImage>,
    ) -> Result<CloudImage> {
        let tarball =
            if unfinished.is_none() { Some(self.stage(local, name).await?) } else { None };
        let _task = self.api.rest.transfers.progress().task(&format!("Importing {name}"), None);
        let tags = local.tags(name);
        if let Some(tarball) = tarball {
            let mut spec = images::spec(&local.options.image, name, &tags, tarball.as_str());
            spec["labels"] = json!(self.settings.labels);
            if let Some(location) = &self.settings.storage_location {
                spec["storageLocations"] = json!([location]);
            }
            images::insert(&self.api, &spec).await?;
        }
        let image = images::await_available(&self.api, name).await?;
        if image.tags.get(label::DIGEST) != tags.get(label::DIGEST) {
            fail!("another job has taken the name {name} for another disk"; "choose another name");
        }
        Ok(image)
    }

    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        Ok(Box::new(Instances::check(&self.api, &self.settings, tags).await?))
    }

    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()> {
        images::add_labels(&self.api, &image.name, tags).await
    }

    fn users_tags(&self) -> &Tags {
        &self.settings.labels
    }

    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let everyone = self.settings.public.then_some(policy::EVERYONE);
        let members =
            Vec::from_iter(self.settings.share.iter().map(String::as_str).chain(everyone));
        Ok(!members.is_empty() && policy::grant(&self.api, &image.name, &members, dry_run).await?)
    }

    async fn sweep(&self, image: &CloudImage) -> Result<()> {
        let (bucket, key) = self.tarball(&image.name)?;
        bucket.delete(&key).await
    }

    fn pointer(&self, _: &str) -> Option<String> {
        self.settings.family.clone()
    }

    async fn point(&self, family: &str, image: &CloudImage, all: &[CloudImage]) -> Result<()> {
        images::lead_family(&self.api, family, image, all).await
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        let (disks, templates) = tokio::try_join!(
            self.api.list("aggregated/disks"),
            self.api.list("aggregated/instanceTemplates")
        )?;
        let mut users = BTreeMap::new();
        // The project may go by its number, and a template may leave it out. So only the name counts.
        let mut note = |image: &str, user: String| {
            if let Some((_, name)) = image.split_once("global/images/") {
                users.insert(format!("projects/{}/{}", self.api.project, images::path(name)), user);
            }
        };
        for disk in &disks {
            note(text(disk, "/sourceImage"), format!("the disk {}", text(disk, "/name")));
        }
        for template in &templates {
            for disk in items(template, "/properties/disks") {
                note(
                    text(disk, "/initializeParams/sourceImage"),
                    format!("the template {}", text(template, "/name")),
                );
            }
        }
        Ok(users)
    }

    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>> {
        let policy = policy::read(&self.api, &image.name).await?;
        let kinds = policy::members(&policy)
            .map(|it| if it == policy::EVERYONE { "public" } else { "shared" });
        Ok(kinds.min())
    }

    async fn remove(&self, image: &CloudImage) -> Result<()> {
        self.api.delete(&images::path(&image.name)).await
    }
}
