//! Implements [`Cloud`] for one Azure Compute Gallery.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::try_join_all;
use kbake_common::{fail, reject};
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::OnceCell;

use super::arm::{Arm, Named, Resource};
use super::definition::{self, Capabilities, Definition};
use super::machines::VirtualMachines;
use super::naming::Naming;
use super::settings::{Azure, region_id};
use super::versions::{self, Version, definition_of};
use super::{disk, latest, staging, usage};
use crate::cloud::cloud_image::CloudImage;
use crate::cloud::interface::Cloud;
use crate::cloud::label::{self, Tags};
use crate::cloud::local_image::{LocalImage, Publish};
use crate::cloud::trial::Machines;
use crate::net::rest::Tolerate;
use crate::setting_names::{IMAGE_VERSION, REGION};

pub(super) struct Gallery {
    arm: Arm,
    settings: Azure,
    id: String,
    resource: OnceCell<Resource<GalleryProperties>>,
    /// The result of [`usage::shared_scopes`], which is the same for every version.
    shared_scopes: OnceCell<Option<Vec<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GalleryProperties {
    sharing_profile: Option<SharingProfile>,
    #[serde(default)]
    soft_delete_policy: SoftDeletePolicy,
}

#[derive(Deserialize)]
struct SharingProfile {
    permissions: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SoftDeletePolicy {
    is_soft_delete_enabled: bool,
}

impl Gallery {
    pub(super) fn new(arm: Arm, settings: Azure) -> Self {
        let id = arm.in_group(&format!("galleries/{}", settings.gallery));
        Self { arm, settings, id, resource: OnceCell::new(), shared_scopes: OnceCell::new() }
    }

    /// The gallery as Azure describes it. Fails if it does not exist.
    async fn resource(&self) -> Result<&Resource<GalleryProperties>> {
        let Azure { resource_group, gallery, .. } = &self.settings;
        let fetch = || async {
            let Some(found) = self.arm.get(&self.id).await? else {
                fail!("the resource group {resource_group} has no gallery {gallery}";
                    "create it with `az sig create --resource-group {resource_group} --gallery-name {gallery}`");
            };
            Ok(found)
        };
        self.resource.get_or_try_init(fetch).await
    }

    async fn location(&self) -> Result<String> {
        Ok(region_id(&self.resource().await?.location))
    }

    fn definition_id(&self, name: &str) -> String {
        format!("{}/images/{name}", self.id)
    }

    fn version_id(&self, name: &str) -> String {
        self.definition_id(&name.replace('/', "/versions/"))
    }

    /// Creates the version `name`, only in the gallery's own region and excluded from `latest`.
    async fn create_version(&self, local: &LocalImage<'_>, name: &str, id: &str) -> Result<()> {
        let arm = &self.arm;
        let image = &local.options.image;
        let location = self.location().await?;
        let definition_id = self.definition_id(definition_of(name));
        if arm.get::<Definition>(&definition_id).await?.is_none_or(|it| it.state() != "Succeeded") {
            let capabilities = Capabilities::of_image(image);
            let is_signed = image.features.secure_boot;
            let spec =
                definition::spec(image, capabilities, is_signed, definition_of(name), &location);
            arm.put(&definition_id, &spec).await?;
        }
        let definition: Definition = arm.await_settled(&definition_id).await?;
        let capabilities = definition.capabilities();
        let tags = local.tags(name);
        let disk_id = disk::id(arm, id, &tags);
        disk::upload(arm, &disk_id, &location, capabilities, local, name).await?;

        // If another job has created the version meanwhile, a PUT would overwrite its tags with ours.
        if arm.get::<IgnoredAny>(id).await?.is_some() {
            return Ok(());
        }
        let storage = if definition.security_type().is_some() {
            let source = staging::make(arm, &disk_id, image, capabilities, &location).await?;
            json!({ "source": { "id": source } })
        } else {
            json!({ "osDiskImage": { "source": { "id": disk_id } } })
        };
        let mut spec = versions::spec(storage, &location);
        spec["tags"] = json!(tags);
        let _task = arm.rest.transfers.progress().task(&format!("Waiting for {name}"), None);
        arm.put(id, &spec).await
    }
}

#[async_trait]
impl Cloud for Gallery {
    fn place(&self) -> &str {
        &self.settings.gallery
    }

    fn account(&self) -> Option<String> {
        let (group, _) = self.id.split_once("/providers/")?;
        Some(group.to_lowercase())
    }

    async fn images(&self) -> Result<Vec<CloudImage>> {
        self.resource().await?;
        let definitions = self.arm.list::<Named>(&format!("{}/images", self.id)).await?;
        let list_versions = |Named { name }| async move {
            let versions = versions::list(&self.arm, &self.definition_id(&name)).await?;
            anyhow::Ok(latest::with_pointers(&name, &versions))
        };
        Ok(try_join_all(Vec::from_iter(definitions.into_iter().map(list_versions))).await?.concat())
    }

    async fn check_access(&self) -> Result<()> {
        self.resource().await?;
        for region in &self.settings.regions {
            // Any request to a region shows whether it exists. If that is denied, replication finds out.
            let path = format!("locations/{}/usages", region_id(region).replace('/', ""));
            let call = self.arm.call(Method::GET, &self.arm.in_subscription(&path));
            if self.arm.rest.send(call).await.tolerate(&[403]).tolerate(&[400, 404])?.is_none() {
                reject!("the subscription has no region {region:?}"; "give {REGION} with names that `az account list-locations` shows");
            }
        }
        Ok(())
    }

    async fn name_for(&self, options: &Publish, existing: &[CloudImage]) -> Result<String> {
        let has_soft_delete =
            self.resource().await?.properties().soft_delete_policy.is_soft_delete_enabled;
        let Self { arm, settings, id, .. } = self;
        Naming { arm, settings, gallery_id: id, has_soft_delete, options }.choose(existing).await
    }

    async fn import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        self.create_version(local, name, &self.version_id(name)).await?;
        self.resume_import(local, name).await
    }

    async fn resume_import(&self, local: &LocalImage<'_>, name: &str) -> Result<CloudImage> {
        let version: Version = self.arm.await_settled(&self.version_id(name)).await?;
        let version = version.to_cloud_image(definition_of(name), Vec::new());
        if version.tags.get(label::DIGEST) != local.tags(name).get(label::DIGEST) {
            fail!("another job has taken {name} for another disk"; "run the command again, or give another {IMAGE_VERSION}");
        }
        if !version.is_available() {
            fail!("Azure could not create the version {name}"; "run the command again to retry");
        }
        Ok(version)
    }

    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        let location = self.location().await?;
        Ok(Box::new(VirtualMachines::check(&self.arm, &self.settings, location, tags).await?))
    }

    async fn tag(&self, image: &CloudImage, added: &Tags) -> Result<()> {
        versions::update(&self.arm, &image.id, |tags, _| tags.extend(added.clone())).await
    }

    fn users_tags(&self) -> Tags {
        self.settings.tags.clone()
    }

    /// Azure shares whole galleries, so for a version, sharing means replicating it to the user's regions.
    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let wanted = BTreeSet::from_iter(self.settings.regions.iter().map(|name| region_id(name)));
        let version: Version = self.arm.await_settled(&image.id).await?;
        // After a failed replication, the version lists regions that do not have it.
        let must_replicate =
            !wanted.is_subset(&version.profile().regions()) || version.state() == "Failed";
        if must_replicate && !dry_run {
            let progress = self.arm.rest.transfers.progress();
            let _task = progress.task(&format!("Replicating {}", image.name), None);
            versions::update(&self.arm, &image.id, |_, profile| profile.add_regions(&wanted))
                .await?;
        }
        Ok(must_replicate)
    }

    async fn sweep(&self, image: &CloudImage) -> Result<()> {
        let disk_id = disk::id(&self.arm, &image.id, &image.tags);
        if self.arm.get::<IgnoredAny>(&disk_id).await?.is_some() {
            disk::remove(&self.arm, &disk_id).await?;
        }
        Ok(())
    }

    fn pointer(&self, name: &str) -> Option<String> {
        (!self.settings.exclude_from_latest).then(|| latest::pointer(definition_of(name)))
    }

    async fn pointed_at(&self, pointer: &str, all: &[CloudImage]) -> Result<Vec<CloudImage>> {
        Ok(latest::targets(pointer, all))
    }

    async fn point(&self, _: &str, image: &CloudImage, _: &[CloudImage]) -> Result<()> {
        latest::move_to(&self.arm, &self.definition_id(definition_of(&image.name)), &image.id).await
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        usage::users(&self.arm, &self.resource().await?.id).await
    }

    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>> {
        let gallery = self.resource().await?;
        match gallery.properties().sharing_profile.as_ref().map(|profile| &*profile.permissions) {
            None | Some("Private") => {}
            Some("Community") => return Ok(Some("public")),
            Some(_) => return Ok(Some("shared")),
        }
        let look_up = || usage::shared_scopes(&self.arm, &gallery.id);
        let Some(scopes) = self.shared_scopes.get_or_try_init(look_up).await? else {
            return Ok(Some("may be shared: reading the gallery's role assignments was denied"));
        };
        let path = format!("{}/", image.id.to_lowercase());
        let has_role = scopes.iter().any(|scope| path.starts_with(&format!("{scope}/")));
        Ok(has_role.then_some("shared by a role on the gallery"))
    }

    async fn uploads(&self) -> Result<Vec<CloudImage>> {
        disk::list(&self.arm).await
    }

    async fn remove(&self, image: &CloudImage) -> Result<()> {
        let is_version = image.name.contains('/');
        if is_version {
            self.arm.delete(&image.id).await
        } else {
            disk::remove(&self.arm, &image.id).await
        }
    }
}
