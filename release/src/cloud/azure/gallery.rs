//! Azure's answer to each call of [`Cloud`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::try_join_all;
use kbake_common::{fail, reject};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::arm::{Arm, provisioning_state};
use super::machines::VirtualMachines;
use super::settings::{Azure, region_id};
use super::{definition, disk, staging, versions};
use crate::cloud::label::{self, Tags};
use crate::cloud::rest::described::{items, text, time};
use crate::cloud::rest::{Cloud, CloudImage, LocalImage, Publish};
use crate::cloud::trial::Machines;
use crate::net::rest::Tolerate;
use crate::setting_names::{IMAGE_VERSION, REGION};

pub(super) struct Gallery {
    arm: Arm,
    settings: Azure,
    id: String,
    described: OnceCell<Value>,
}

impl Gallery {
    pub(super) fn new(arm: Arm, settings: Azure) -> Self {
        let id = arm.in_group(&format!("galleries/{}", settings.gallery));
        Self { arm, settings, id, described: OnceCell::new() }
    }

    async fn described(&self) -> Result<&Value> {
        let Azure { resource_group, gallery, .. } = &self.settings;
        let look = || async {
            let Some(found) = self.arm.get(&self.id).await? else {
                fail!("the subscription has no such gallery in {resource_group}";
                    "make it with `az sig create --resource-group {resource_group} --gallery-name {gallery}`");
            };
            Ok(found)
        };
        self.described.get_or_try_init(look).await
    }

    async fn location(&self) -> Result<String> {
        Ok(region_id(text(self.described().await?, "/location")))
    }

    /// Makes the version in the gallery's own region alone, where `latest` does not yield it.
    async fn create(&self, local: &LocalImage<'_>, name: &str, id: &str) -> Result<()> {
        let (arm, location, mut tags) = (&self.arm, self.location().await?, local.tags(name));
        let Publish { image, features, .. } = local.options;
        let definition = versions::definition_of(name);
        let definition_id = format!("{}/images/{definition}", self.id);
        let described = match arm
            .get(&definition_id)
            .await?
            .filter(|it| provisioning_state(it) == "Succeeded")
        {
            Some(found) => found,
            None => {
                let spec = definition::spec(image, features.secure_boot, definition, &location);
                arm.change(arm.call(Method::PUT, &definition_id).json(&spec)).await.map(|_| spec)?
            }
        };
        let disk = disk::id(arm, id, &tags);
        disk::upload(arm, &disk, &location, local, name).await?;

        // A PUT would give this disk's tags to a version that another job has made meanwhile.
        if arm.get(id).await?.is_some() {
            return Ok(());
        }
        let storage = match definition::security_type(&described).is_some() {
            true => {
                json!({ "source": { "id": staging::make(arm, &disk, image, &location).await? } })
            }
            false => json!({ "osDiskImage": { "source": { "id": disk } } }),
        };
        tags.extend(self.settings.tags.clone());
        let mut spec = versions::spec(storage, &location);
        spec["tags"] = json!(tags);
        let _task = arm.rest.transfers.progress().task(&format!("Waiting for {name}"), None);
        arm.change(arm.call(Method::PUT, id).json(&spec)).await.map(drop)
    }
}

#[async_trait]
impl Cloud for Gallery {
    fn place(&self) -> &str {
        &self.settings.gallery
    }

    async fn images(&self) -> Result<Vec<CloudImage>> {
        self.described().await?;
        let definitions = self.arm.list(&format!("{}/images", self.id)).await?;
        let lists = Vec::from_iter(definitions.iter().map(|it| versions::list(&self.arm, it)));
        Ok(try_join_all(lists).await?.concat())
    }

    async fn check_access(&self) -> Result<()> {
        self.described().await?;
        for region in &self.settings.regions {
            // Any call into a region tells whether there is one. Without the right to it, replication will.
            let usage = self.arm.in_subscription(&format!(
                "locations/{}/usages",
                region_id(region).replace('/', "")
            ));
            let answer =
                self.arm.rest.send(self.arm.call(Method::GET, &usage)).await.tolerate(&[403]);
            if answer.tolerate(&[400, 404])?.is_none() {
                reject!("the subscription has no region {region:?}"; "give {REGION} with names that `az account list-locations` shows");
            }
        }
        Ok(())
    }

    async fn name_for(&self, options: &Publish, there: &[CloudImage]) -> Result<String> {
        let image = &options.image;
        let mut name =
            self.settings.definition.clone().unwrap_or_else(|| definition::default_name(image));
        if let Some(found) = self.arm.get(&format!("{}/images/{name}", self.id)).await? {
            definition::check(options, &found)?;
            // Azure takes a name in any case, and lists it as it was first written.
            name = text(&found, "/name").to_owned();
        }
        let siblings =
            Vec::from_iter(there.iter().filter(|it| versions::definition_of(&it.name) == name));
        let same =
            siblings.iter().find(|it| it.label().is_some_and(|it| it.digest == image.disk.digest));
        Ok(match (&self.settings.version, same) {
            (Some(version), _) => format!("{name}/{version}"),
            (None, Some(same)) => same.name.clone(),
            (None, None) => format!("{name}/{}", versions::next_version(image, &siblings)?),
        })
    }

    async fn import(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        unfinished: Option<&CloudImage>,
    ) -> Result<CloudImage> {
        let id = format!("{}/images/{}", self.id, name.replace('/', "/versions/"));
        if unfinished.is_none() {
            self.create(local, name, &id).await?;
        }
        let version = versions::image(
            versions::definition_of(name),
            versions::await_settled(&self.arm, &id).await?,
        );
        if version.tags.get(label::DIGEST) != local.tags(name).get(label::DIGEST) {
            fail!("another job has taken {name} for another disk"; "run again, or choose another {IMAGE_VERSION}");
        }
        if !version.is_available() {
            fail!("Azure could not make {name}"; "run again, which makes it anew");
        }
        Ok(version)
    }

    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        Ok(Box::new(VirtualMachines::check(
            &self.arm,
            &self.settings,
            self.location().await?,
            tags,
        )?))
    }

    async fn tag(&self, image: &CloudImage, added: &Tags) -> Result<()> {
        versions::update(&self.arm, &image.id, |tags, _| {
            added.iter().for_each(|(key, value)| tags[key] = value.as_str().into());
        })
        .await
    }

    fn users_tags(&self) -> &Tags {
        &self.settings.tags
    }

    /// Who may use a version is the gallery's matter. What is left is where they can.
    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let wanted = BTreeSet::from_iter(self.settings.regions.iter().map(|it| region_id(it)));
        let lacking = &wanted - &BTreeSet::from_iter(versions::regions(&image.described));
        // After a replication that failed, the regions are listed and do not have it.
        let is_due = !lacking.is_empty() || provisioning_state(&image.described) == "Failed";
        if is_due && !dry_run {
            let _task = self
                .arm
                .rest
                .transfers
                .progress()
                .task(&format!("Replicating {}", image.name), None);
            let add = |_: &mut Value, profile: &mut Value| {
                let regions = items(profile, "/targetRegions").iter().cloned();
                profile["targetRegions"] =
                    regions.chain(lacking.iter().map(|name| json!({ "name": name }))).collect();
            };
            versions::update(&self.arm, &image.id, add).await?;
        }
        Ok(is_due)
    }

    async fn sweep(&self, image: &CloudImage) -> Result<()> {
        let disk = disk::id(&self.arm, &image.id, &image.tags);
        if self.arm.get(&disk).await?.is_some() {
            disk::remove(&self.arm, &disk).await?;
        }
        Ok(())
    }

    fn pointer(&self, name: &str) -> Option<String> {
        (!self.settings.exclude_from_latest).then(|| versions::latest(name))
    }

    async fn point(&self, latest: &str, image: &CloudImage, all: &[CloudImage]) -> Result<()> {
        let included = all.iter().filter(|it| {
            versions::latest(&it.name) == latest && !versions::is_excluded(&it.described)
        });
        let mut higher =
            Vec::from_iter(included.filter(|it| versions::order(it) > versions::order(image)));
        // The lowest first, so that `latest` yields no third version in between.
        higher.sort_by_key(|it| versions::order(it));
        let changes = Vec::from_iter(
            [(image, false)].into_iter().chain(higher.into_iter().map(|it| (it, true))),
        );
        for (version, exclude) in changes {
            versions::update(&self.arm, &version.id, |_, profile| {
                profile["excludeFromLatest"] = exclude.into()
            })
            .await?;
        }
        Ok(())
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        let mut users = BTreeMap::new();
        for (kind, profile) in
            [("virtualMachines", ""), ("virtualMachineScaleSets", "/virtualMachineProfile")]
        {
            for user in self.arm.list(&self.arm.in_subscription(kind)).await? {
                let field = |name| {
                    text(
                        &user,
                        &format!("/properties{profile}/storageProfile/imageReference/{name}"),
                    )
                };
                // One that was started from `latest` names the definition, and says which version that was.
                let id = match field("id").to_lowercase() {
                    id if id.contains("/versions/") && !id.ends_with("/latest") => id,
                    id => format!(
                        "{}/versions/{}",
                        id.trim_end_matches("/versions/latest"),
                        field("exactVersion")
                    ),
                };
                users.insert(id, text(&user, "/name").to_owned());
            }
        }
        Ok(users)
    }

    async fn sharing(&self, _: &CloudImage) -> Result<Option<&'static str>> {
        Ok(match text(self.described().await?, "/properties/sharingProfile/permissions") {
            "Community" => Some("public"),
            "Groups" => Some("shared"),
            _ => None,
        })
    }

    async fn uploads(&self) -> Result<Vec<CloudImage>> {
        let upload = |disk: Value| CloudImage {
            name: text(&disk, "/name").to_owned(),
            registered: time(&disk, "/properties/timeCreated"),
            ..versions::image("", disk)
        };
        let disks = self.arm.list(&self.arm.in_group("disks")).await?.into_iter().map(upload);
        Ok(disks
            .filter(|it| it.name.starts_with(disk::NAME_PREFIX) && it.label().is_some())
            .collect())
    }

    async fn remove(&self, image: &CloudImage) -> Result<()> {
        match image.name.contains('/') {
            true => self.arm.delete(&image.id).await,
            false => disk::remove(&self.arm, &image.id).await,
        }
    }
}
