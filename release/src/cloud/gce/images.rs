//! GCE's images, and the families that they are in.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture;
use kbake_common::fail;
use kbake_common::image::{Firmware, Image};
use reqwest::Method;
use serde_json::{Value, json};

use super::api::Api;
use crate::cloud::label::Tags;
use crate::cloud::rest::described::{self, text, time};
use crate::cloud::rest::{CloudImage, Readiness, await_ready};
use crate::net::rest::Tolerate;

pub(super) fn path(name: &str) -> String {
    format!("global/images/{name}")
}

pub(super) async fn list(api: &Api) -> Result<Vec<CloudImage>> {
    let mut images =
        Vec::from_iter(api.list("global/images").await?.into_iter().map(|it| image(api, it)));
    // A family yields its latest image that is not deprecated.
    images.sort_by_key(|image| Reverse(image.registered));
    let mut seen = BTreeSet::new();
    for image in images.iter_mut().filter(|it| !is_deprecated(it)) {
        let family = text(&image.described, "/family").to_owned();
        image
            .pointers
            .extend((!family.is_empty() && seen.insert(family.clone())).then_some(family));
    }
    Ok(images)
}

fn is_deprecated(image: &CloudImage) -> bool {
    !matches!(text(&image.described, "/deprecated/state"), "" | "ACTIVE")
}

fn image(api: &Api, described: Value) -> CloudImage {
    // A label cannot hold a digest or a version, so kbake's tags are the description.
    let mut tags = described::tags(
        &serde_json::from_str(text(&described, "/description")).unwrap_or_default(),
    );
    tags.extend(described::tags(&described["labels"]));
    let (name, state) = (text(&described, "/name"), text(&described, "/status"));
    CloudImage {
        id: format!("projects/{}/{}", api.project, path(name)),
        name: name.to_owned(),
        readiness: match state {
            "READY" => Readiness::Available,
            "FAILED" => Readiness::Failed,
            _ => Readiness::Pending,
        },
        state: state.to_lowercase(),
        tags,
        registered: time(&described, "/creationTimestamp"),
        pointers: Vec::new(),
        protected: false,
        described,
    }
}

/// What to make an image from. It is in no family yet, since that would yield it at once.
pub(super) fn spec(image: &Image, name: &str, tags: &Tags, tarball: &str) -> Value {
    let features = [
        ("VIRTIO_SCSI_MULTIQUEUE", true),
        ("UEFI_COMPATIBLE", image.hardware.boot_modes.contains(&Firmware::Uefi)),
        // Every kernel that drives EC2's ENA and boots from NVMe is new enough to have gVNIC too.
        ("GVNIC", image.hardware.ena && image.hardware.nvme),
    ];
    let features =
        features.into_iter().filter(|(_, has)| *has).map(|(feature, _)| json!({ "type": feature }));
    json!({
        "name": name,
        "description": json!(tags).to_string(),
        "architecture": if image.architecture == Architecture::Arm64 { "ARM64" } else { "X86_64" },
        "guestOsFeatures": Value::from_iter(features),
        "rawDisk": { "source": tarball },
    })
}

/// A name that is taken may have been taken by another run with the same image.
pub(super) async fn insert(api: &Api, spec: &Value) -> Result<()> {
    api.change(api.once(Method::POST, "global/images")?.json(spec)).await.tolerate(&[409]).map(drop)
}

pub(super) async fn await_available(api: &Api, name: &str) -> Result<CloudImage> {
    let look = || async {
        let found =
            api.get(&path(name)).await?.with_context(|| format!("{name} has been removed"))?;
        Ok(Some(image(api, found)).filter(|it| it.readiness != Readiness::Pending))
    };
    let image = await_ready(&format!("the import of {name}"), api.wait, look).await?;
    if !image.is_available() {
        fail!("GCE could not import {name}"; "run again, which makes it anew");
    }
    Ok(image)
}

pub(super) async fn add_labels(api: &Api, name: &str, labels: &Tags) -> Result<()> {
    let now = api.get(&path(name)).await?.with_context(|| format!("{name} has been removed"))?;
    let mut all = described::tags(&now["labels"]);
    all.extend(labels.clone());
    let change = json!({ "labels": all, "labelFingerprint": now["labelFingerprint"] });
    let set = api
        .change(api.call(Method::POST, &format!("{}/setLabels", path(name))).json(&change))
        .await;
    // The fingerprint has changed, perhaps by this very call with its reply lost.
    if set.tolerate(&[412])?.is_none()
        && api.get(&path(name)).await?.is_none_or(|now| described::tags(&now["labels"]) != all)
    {
        fail!("another job has changed the labels of {name} at the same time"; "run again");
    }
    Ok(())
}

/// Makes `family` yield `image`, which takes deprecating those of its images that were made later.
pub(super) async fn lead_family(
    api: &Api,
    family: &str,
    image: &CloudImage,
    all: &[CloudImage],
) -> Result<()> {
    let deprecation = |name: &str, status: Value| {
        anyhow::Ok(api.once(Method::POST, &format!("{}/deprecate", path(name)))?.json(&status))
    };
    if is_deprecated(image) {
        api.change(deprecation(&image.name, json!({ "state": "ACTIVE" }))?).await?;
    }
    if image.described["family"] != family {
        api.change(api.once(Method::PATCH, &path(&image.name))?.json(&json!({ "family": family })))
            .await?;
    }
    let is_ahead = |it: &&CloudImage| {
        it.described["family"] == family && it.registered > image.registered && !is_deprecated(it)
    };
    // The earliest first, so that the family yields no third image in between.
    for later in Vec::from_iter(all.iter().rev().filter(is_ahead)) {
        let status = json!({ "state": "DEPRECATED", "replacement": image.described["selfLink"] });
        api.change(deprecation(&later.name, status)?).await?;
    }
    Ok(())
}
