//! GCE's images, and the families that they belong to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kbake_common::architecture::Architecture;
use kbake_common::fail;
use kbake_common::image::{Firmware, Image};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Api;
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{self, Tags};
use crate::net::rest::Tolerate;
use crate::wait::await_ready;

/// An image as GCE describes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GceImage {
    name: String,
    self_link: String,
    status: String,
    creation_timestamp: Timestamp,
    /// Holds kbake's tags as JSON, because a label cannot hold a digest or a version.
    description: Option<String>,
    #[serde(default)]
    labels: Tags,
    label_fingerprint: Option<String>,
    pub(super) family: Option<String>,
    deprecated: Option<Deprecation>,
}

#[derive(Deserialize)]
struct Deprecation {
    state: Option<String>,
}

impl GceImage {
    fn is_deprecated(&self) -> bool {
        let state = self.deprecated.as_ref().and_then(|deprecation| deprecation.state.as_deref());
        state.is_some_and(|state| state != "ACTIVE")
    }

    fn into_cloud_image(self, api: &Api, pointers: Vec<String>) -> CloudImage {
        // An image that a user derived from kbake's may have a copy of the description.
        let mut tags = (self.description.and_then(|text| serde_json::from_str(&text).ok()))
            .filter(|tags: &Tags| tags.get(label::NAME) == Some(&self.name))
            .unwrap_or_default();
        tags.extend(self.labels);
        CloudImage {
            id: id(api, &self.name),
            name: self.name,
            readiness: match &*self.status {
                "READY" => Readiness::Available,
                "FAILED" => Readiness::Failed,
                _ => Readiness::Pending,
            },
            state: self.status.to_lowercase(),
            tags,
            registered: Some(self.creation_timestamp),
            pointers,
            ..CloudImage::default()
        }
    }
}

/// The path of the image `name` within its project.
pub(super) fn path(name: &str) -> String {
    format!("global/images/{name}")
}

/// The id by which users start an instance from the image `name`.
pub(super) fn id(api: &Api, name: &str) -> String {
    format!("projects/{}/{}", api.project, path(name))
}

/// All images of the project, the newest first.
pub(super) async fn list(api: &Api) -> Result<Vec<CloudImage>> {
    let mut families_seen = BTreeSet::new();
    let convert = |image: GceImage| {
        // A family resolves to its newest image that is ready and not deprecated.
        let is_usable = image.status == "READY" && !image.is_deprecated();
        let family =
            image.family.clone().filter(|family| is_usable && families_seen.insert(family.clone()));
        image.into_cloud_image(api, Vec::from_iter(family))
    };
    Ok(newest_first(api).await?.into_iter().map(convert).collect())
}

async fn newest_first(api: &Api) -> Result<Vec<GceImage>> {
    let mut images = api.list::<GceImage>("global/images").await?;
    images.sort_by_key(|image| Reverse(image.creation_timestamp));
    Ok(images)
}

async fn get(api: &Api, name: &str) -> Result<GceImage> {
    api.get(&path(name)).await?.with_context(|| format!("the image {name} has been deleted"))
}

/// The request that creates an image, apart from its source. It has no family and none of the
/// user's labels, because users would find the image by those before it has passed its trial.
pub(super) fn spec(image: &Image, name: &str, tags: &Tags) -> Value {
    let mut features = vec![json!({ "type": "VIRTIO_SCSI_MULTIQUEUE" })];
    if image.hardware.boot_modes.contains(&Firmware::Uefi) {
        features.push(json!({ "type": "UEFI_COMPATIBLE" }));
    }
    // Every kernel that drives EC2's ENA and boots from NVMe is new enough to have gVNIC too.
    if image.hardware.ena && image.hardware.nvme {
        features.push(json!({ "type": "GVNIC" }));
    }
    json!({
        "name": name,
        "description": json!(tags).to_string(),
        "architecture": if image.architecture == Architecture::Arm64 { "ARM64" } else { "X86_64" },
        "guestOsFeatures": features,
    })
}

/// Creates an image. A name that is taken is no error: another run may be publishing the same disk.
pub(super) async fn insert(api: &Api, spec: &Value) -> Result<()> {
    let call = api.idempotent_call(Method::POST, "global/images")?.json(spec);
    api.change(call).await.tolerate(&[409]).map(drop)
}

/// Waits until GCE has imported the image `name`, and fails if the import has failed.
pub(super) async fn await_available(api: &Api, name: &str) -> Result<CloudImage> {
    let poll = || async {
        let image = get(api, name).await?.into_cloud_image(api, Vec::new());
        Ok((image.readiness != Readiness::Pending).then_some(image))
    };
    let image = await_ready(&format!("the import of {name}"), api.wait, poll).await?;
    if !image.is_available() {
        fail!("GCE could not import the image {name}"; "run the command again to retry the import");
    }
    Ok(image)
}

/// Adds labels to the image `name`, or changes their values.
pub(super) async fn add_labels(api: &Api, name: &str, added: &Tags) -> Result<()> {
    let GceImage { mut labels, label_fingerprint, .. } = get(api, name).await?;
    labels.extend(added.clone());
    let body = json!({ "labels": labels, "labelFingerprint": label_fingerprint });
    let call = api.call(Method::POST, &format!("{}/setLabels", path(name))).json(&body);
    let Err(error) = api.change(call).await else { return Ok(()) };
    // If the first reply was lost, the retry is refused for its old fingerprint, with the labels set.
    if get(api, name).await?.labels == labels {
        return Ok(());
    }
    Err(error.context(format!("cannot set the labels of the image {name}")))
}

/// Makes `family` resolve to the image `name`, which means deprecating the family's newer images.
pub(super) async fn make_current(api: &Api, family: &str, name: &str) -> Result<()> {
    let image = get(api, name).await?;
    if image.is_deprecated() {
        set_deprecation(api, name, json!({ "state": "ACTIVE" })).await?;
    }
    if image.family.as_deref() != Some(family) {
        let patch = api.idempotent_call(Method::PATCH, &path(name))?;
        api.change(patch.json(&json!({ "family": family }))).await?;
    }
    // Oldest first, so that the family goes straight from its present image to this one.
    for other in newest_first(api).await?.into_iter().rev() {
        let is_newer = other.creation_timestamp > image.creation_timestamp;
        if is_newer && other.family.as_deref() == Some(family) && !other.is_deprecated() {
            let status = json!({ "state": "DEPRECATED", "replacement": image.self_link });
            set_deprecation(api, &other.name, status).await?;
        }
    }
    Ok(())
}

async fn set_deprecation(api: &Api, name: &str, status: Value) -> Result<()> {
    let call = api.idempotent_call(Method::POST, &format!("{}/deprecate", path(name)))?;
    api.change(call.json(&status)).await
}
