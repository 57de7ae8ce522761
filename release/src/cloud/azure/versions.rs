//! The versions in a gallery. kbake calls each `DEFINITION/VERSION`.

use anyhow::{Context, Result};
use kbake_common::fail;
use kbake_common::image::Image;
use reqwest::Method;
use serde_json::{Value, json};

use super::arm::{Arm, provisioning_state};
use super::settings::{numbers, region_id};
use crate::cloud::label;
use crate::cloud::rest::described::{self, items, text, time};
use crate::cloud::rest::{CloudImage, Readiness, await_ready};

const PROFILE: &str = "/properties/publishingProfile";

/// The pointer of the definition that the version `name` is in.
pub(super) fn latest(name: &str) -> String {
    format!("{}/latest", definition_of(name))
}

pub(super) fn definition_of(name: &str) -> &str {
    name.split('/').next().unwrap_or_default()
}

pub(super) fn order(version: &CloudImage) -> Option<[i32; 3]> {
    numbers(version.name.rsplit('/').next()?)
}

pub(super) fn is_excluded(version: &Value) -> bool {
    version["properties"]["publishingProfile"]["excludeFromLatest"] == true
}

pub(super) fn regions(version: &Value) -> Vec<String> {
    let regions = items(version, &format!("{PROFILE}/targetRegions"));
    regions.iter().map(|it| region_id(text(it, "/name"))).collect()
}

/// A new version from `storage`, in one region, where `latest` does not yield it.
pub(super) fn spec(storage: Value, location: &str) -> Value {
    let properties = json!({
        "publishingProfile": { "excludeFromLatest": true, "targetRegions": [{ "name": location }] },
        "storageProfile": storage,
    });
    json!({ "location": location, "properties": properties })
}

/// Those of one `definition`.
pub(super) async fn list(arm: &Arm, definition: &Value) -> Result<Vec<CloudImage>> {
    let listed = arm.list(&format!("{}/versions", text(definition, "/id"))).await?;
    let mut versions =
        Vec::from_iter(listed.into_iter().map(|it| image(text(definition, "/name"), it)));
    // `latest` is the highest, and not the newest.
    let included = versions.iter_mut().filter(|it| !is_excluded(&it.described));
    if let Some(highest) = included.max_by_key(|it| order(it)) {
        highest.pointers.push(latest(&highest.name));
    }
    Ok(versions)
}

pub(super) fn image(definition: &str, described: Value) -> CloudImage {
    let state = provisioning_state(&described);
    // A change that fails leaves a version usable where it was, and machines may depend on it.
    let has_been_ready = !is_excluded(&described) || regions(&described).len() > 1;
    CloudImage {
        id: text(&described, "/id").to_owned(),
        name: format!("{definition}/{}", text(&described, "/name")),
        readiness: match state {
            "Succeeded" => Readiness::Available,
            "Failed" if has_been_ready => Readiness::Available,
            "Failed" => Readiness::Failed,
            _ => Readiness::Pending,
        },
        state: state.to_lowercase(),
        tags: described::tags(&described["tags"]),
        registered: time(&described, &format!("{PROFILE}/publishedDate")),
        pointers: Vec::new(),
        protected: false,
        described,
    }
}

/// `132.3.N` for Kubernetes 1.32.3, where N counts its images, so that a higher version is a later one.
pub(super) fn next_version(image: &Image, siblings: &[&CloudImage]) -> Result<String> {
    let version = label::version(&image.kubernetes.version)
        .context("the image's version of Kubernetes is none")?;
    let start =
        [i32::try_from(version.major * 100 + version.minor)?, i32::try_from(version.patch)?];
    let taken = siblings.iter().filter_map(|it| order(it)).filter(|it| it[..2] == start);
    let count = taken.map(|it| i64::from(it[2]) + 1).max().unwrap_or(0);
    Ok(format!("{}.{}.{count}", start[0], start[1]))
}

/// Waits until Azure is doing nothing to the version.
pub(super) async fn await_settled(arm: &Arm, id: &str) -> Result<Value> {
    let look = || async {
        let Some(version) = arm.get(id).await? else { fail!("{id} has been removed"; "run again") };
        Ok(Some(version).filter(|it| matches!(provisioning_state(it), "Succeeded" | "Failed")))
    };
    await_ready(&format!("the work on {id}"), arm.wait, look).await
}

/// Applies `change` to the version's tags and its publishing profile. Azure replaces each whole.
pub(super) async fn update(
    arm: &Arm,
    id: &str,
    change: impl FnOnce(&mut Value, &mut Value) + Send,
) -> Result<()> {
    let mut version = await_settled(arm, id).await?;
    let (mut tags, mut profile) =
        (version["tags"].take(), version["properties"]["publishingProfile"].take());
    if let Some(fields) = profile.as_object_mut() {
        fields.remove("publishedDate");
    }
    change(&mut tags, &mut profile);
    // The storage profile is required, and must not name the disk, which has gone.
    let update = json!({ "tags": tags, "properties": { "publishingProfile": profile, "storageProfile": {} } });
    arm.change(arm.call(Method::PATCH, id).json(&update)).await.map(drop)
}
