//! The image versions in a gallery. kbake's name for one is `DEFINITION/VERSION`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kbake_common::image::Image;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::arm::{Arm, Resource};
use super::settings::{region_id, version_numbers};
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{self, Tags};

pub(super) type Version = Resource<VersionProperties>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VersionProperties {
    publishing_profile: PublishingProfile,
    #[serde(default)]
    safety_profile: SafetyProfile,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PublishingProfile {
    pub(super) target_regions: Vec<TargetRegion>,
    #[serde(default)]
    pub(super) exclude_from_latest: bool,
    /// Azure sets this, and refuses it in an update.
    #[serde(skip_serializing)]
    published_date: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_of_life_date: Option<Timestamp>,
    /// Written back unchanged, since an update replaces the whole profile.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TargetRegion {
    pub(super) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) exclude_from_latest: Option<bool>,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SafetyProfile {
    block_deletion_before_end_of_life: bool,
}

impl PublishingProfile {
    /// The ids of the regions that the version is replicated to.
    pub(super) fn regions(&self) -> BTreeSet<String> {
        self.target_regions.iter().map(|region| region_id(&region.name)).collect()
    }

    pub(super) fn add_regions(&mut self, ids: &BTreeSet<String>) {
        for name in ids - &self.regions() {
            self.target_regions.push(TargetRegion { name, ..TargetRegion::default() });
        }
    }
}

impl Version {
    pub(super) fn profile(&self) -> &PublishingProfile {
        &self.properties().publishing_profile
    }

    pub(super) fn to_cloud_image(&self, definition: &str, pointers: Vec<String>) -> CloudImage {
        let profile = self.profile();
        // kbake includes or replicates a version only once it has been created. If such an update
        // fails, the version stays usable where it was, and machines may depend on it.
        let was_created = !profile.exclude_from_latest || profile.target_regions.len() > 1;
        let is_before_end_of_life =
            profile.end_of_life_date.is_some_and(|end| Timestamp::now() < end);
        let name = format!("{definition}/{}", self.name);
        let mut tags = self.tags.clone().unwrap_or_default();
        // Users copy kbake's tags to versions of their own. Azure's names ignore letter case.
        if !tags.get(label::NAME).is_some_and(|tagged| tagged.eq_ignore_ascii_case(&name)) {
            tags.retain(|key, _| !key.starts_with("kbake"));
        }
        CloudImage {
            id: self.id.clone(),
            name,
            definition: Some(definition.to_owned()),
            readiness: match self.state() {
                "Succeeded" => Readiness::Available,
                "Failed" if was_created => Readiness::Available,
                "Failed" => Readiness::Failed,
                _ => Readiness::Pending,
            },
            state: self.state().to_lowercase(),
            tags,
            registered: profile.published_date,
            pointers,
            protected: is_before_end_of_life
                && self.properties().safety_profile.block_deletion_before_end_of_life,
            ..CloudImage::default()
        }
    }
}

/// The definition's part of the name `DEFINITION/VERSION`.
pub(super) fn definition_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(definition, _)| definition)
}

/// The versions of the definition with this id, the highest first.
pub(super) async fn list(arm: &Arm, definition: &str) -> Result<Vec<Version>> {
    let mut versions = arm.list::<Version>(&format!("{definition}/versions")).await?;
    versions.sort_by_key(|version| Reverse(version_numbers(&version.name)));
    Ok(versions)
}

/// The request that creates a version from `storage`, in one region and excluded from `latest`.
pub(super) fn spec(storage: Value, location: &str) -> Value {
    let properties = json!({
        "publishingProfile": { "excludeFromLatest": true, "targetRegions": [{ "name": location }] },
        "storageProfile": storage,
    });
    json!({ "location": location, "properties": properties })
}

/// `132.3.N` for Kubernetes 1.32.3, where N is above that of every such version in `taken`.
pub(super) fn next_version<'a>(
    image: &Image,
    taken: impl Iterator<Item = &'a str>,
) -> Result<String> {
    let text = &image.kubernetes.version;
    let kubernetes = label::version(text)
        .with_context(|| format!("the image's Kubernetes version {text:?} is not like v1.32.3"))?;
    let first = i32::try_from(kubernetes.major * 100 + kubernetes.minor)?;
    let second = i32::try_from(kubernetes.patch)?;
    let same_patch = taken.filter_map(version_numbers).filter(|it| it[..2] == [first, second]);
    let third = same_patch.map(|[.., third]| i64::from(third) + 1).max().unwrap_or(0);
    Ok(format!("{first}.{second}.{third}"))
}

/// Reads the tags and the publishing profile of the version `id`, edits them, and writes them back.
pub(super) async fn update(
    arm: &Arm,
    id: &str,
    edit: impl FnOnce(&mut Tags, &mut PublishingProfile) + Send,
) -> Result<()> {
    let version: Version = arm.await_settled(id).await?;
    let mut profile = version.profile().clone();
    let mut tags = version.tags.unwrap_or_default();
    edit(&mut tags, &mut profile);
    // The storage profile is required, but must not name the source disk, which has been deleted.
    let properties = json!({ "publishingProfile": profile, "storageProfile": {} });
    let body = json!({ "tags": tags, "properties": properties });
    arm.change(arm.call(Method::PATCH, id).json(&body)).await.map(drop)
}
