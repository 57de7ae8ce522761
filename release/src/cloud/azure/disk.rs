//! The managed disk that carries a VHD into Azure. It needs no storage account.

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use reqwest::Method;
use serde_json::{Value, json};

use super::arm::{Arm, provisioning_state};
use super::{definition, pages, staging};
use crate::cloud::label::{self, Tags};
use crate::cloud::rest::described::text;
use crate::cloud::rest::{LocalImage, await_ready};
use crate::net::rest::{Tolerate, endpoint};

pub(super) const NAME_PREFIX: &str = "kbake-upload-";
/// As long as an upload is taken to last at the most.
const ACCESS_SECONDS: u32 = 24 * 60 * 60;

/// The id of the disk for the version `version`, which has kbake's `tags`.
pub(super) fn id(arm: &Arm, version: &str, tags: &Tags) -> String {
    let digest = tags.get(label::DIGEST).map_or("", String::as_str);
    let unique = Digest::of(format!("{} {digest}", version.to_lowercase())).hex();
    arm.in_group(&format!("disks/{NAME_PREFIX}{}", &unique[..16]))
}

/// Makes the disk `id` hold the VHD, going on from what an earlier run sent.
pub(super) async fn upload(
    arm: &Arm,
    id: &str,
    location: &str,
    local: &LocalImage<'_>,
    name: &str,
) -> Result<()> {
    let (vhd, image) = (local.disk().await?, &local.options.image);
    let found = arm.get(id).await?;
    if found.as_ref().is_some_and(|it| provisioning_state(it) == "Failed") {
        remove(arm, id).await?;
    }
    if found.is_none_or(|it| provisioning_state(&it) == "Failed") {
        let spec = json!({
            "location": location,
            "tags": local.tags(name),
            "sku": { "name": "Standard_LRS" },
            "properties": {
                "osType": "Linux",
                "hyperVGeneration": definition::generation(image),
                "supportedCapabilities": { "architecture": definition::architecture(image) },
                "creationData": { "createOption": "Upload", "uploadSizeBytes": vhd.size },
            },
        });
        arm.change(arm.call(Method::PUT, id).json(&spec)).await?;
    }
    if !is_open(&await_settled(arm, id).await?) {
        return Ok(());
    }

    let access = json!({ "access": "Write", "durationInSeconds": ACCESS_SECONDS });
    let granted =
        arm.change(arm.call(Method::POST, &format!("{id}/beginGetAccess")).json(&access)).await?;
    let url = endpoint(text(&granted, "/accessSAS"), "the address that Azure gave for the upload")?;
    pages::upload(&arm.rest.transfers, &url, vhd, name).await?;
    // This is what makes the upload a disk.
    end_access(arm, id).await
}

fn is_open(disk: &Value) -> bool {
    matches!(text(disk, "/properties/diskState"), "ReadyToUpload" | "ActiveUpload")
}

async fn await_settled(arm: &Arm, id: &str) -> Result<Value> {
    let look = || async {
        let disk = arm.get(id).await?.context("the disk for the upload has been removed")?;
        Ok(Some(disk).filter(|it| !provisioning_state(it).ends_with("ing")))
    };
    await_ready("the disk for the upload", arm.wait, look).await
}

async fn end_access(arm: &Arm, id: &str) -> Result<()> {
    arm.change(arm.call(Method::POST, &format!("{id}/endGetAccess"))).await.map(drop)
}

/// Removes the disk, and before that whatever was staged from it.
pub(super) async fn remove(arm: &Arm, id: &str) -> Result<()> {
    staging::remove(arm, id).await?;
    if arm.delete(id).await.tolerate(&[409])?.is_some() {
        return Ok(());
    }
    // A disk stays while it can be written to. Azure then finds fault with what it holds, which is no matter.
    _ = end_access(arm, id).await;
    arm.delete(id).await
}
