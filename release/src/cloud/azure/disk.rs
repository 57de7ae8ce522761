//! The temporary managed disk into which a VHD is uploaded. It needs no storage account.

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::size::GIB;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::arm::{Arm, Resource};
use super::definition::{self, Capabilities};
use super::pages::{self, FOOTER};
use super::staging;
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{self, Tags};
use crate::cloud::local_image::LocalImage;
use crate::net::rest::{Tolerate, endpoint};

const NAME_PREFIX: &str = "kbake-upload-";
/// How long the URL for the upload stays valid.
const ACCESS_SECONDS: u32 = 24 * 60 * 60;
/// A machine's disk has the size of its image unless the user asks for more, and a fitted image has
/// hardly any free space. So a smaller VHD is enlarged, which adds nothing to the upload.
const SMALLEST_SIZE: u64 = 8 * GIB;

type Disk = Resource<DiskProperties>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DiskProperties {
    disk_state: Option<String>,
    time_created: Option<Timestamp>,
    creation_data: CreationData,
    #[serde(default)]
    supported_capabilities: SupportedCapabilities,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CreationData {
    upload_size_bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SupportedCapabilities {
    disk_controller_types: String,
    accelerated_network: bool,
}

#[derive(Deserialize)]
struct Access {
    #[serde(rename = "accessSAS")]
    signed_url: String,
}

impl Disk {
    /// Whether an upload of `size` bytes can go on with this disk, which an earlier run has created.
    fn is_reusable(&self, size: u64, capabilities: Capabilities) -> bool {
        let DiskProperties { creation_data, supported_capabilities: own, .. } = self.properties();
        let nvme = own.disk_controller_types.to_lowercase().contains("nvme");
        self.state() != "Failed"
            && creation_data.upload_size_bytes == Some(size)
            && capabilities == Capabilities { nvme, accelerated_network: own.accelerated_network }
    }
}

/// The id of the disk for the version `version_id`, which has kbake's `tags`. Every run derives the same.
pub(super) fn id(arm: &Arm, version_id: &str, tags: &Tags) -> String {
    let digest = tags.get(label::DIGEST).map_or("", String::as_str);
    let unique = Digest::of(format!("{} {digest}", version_id.to_lowercase())).hex();
    arm.in_group(&format!("disks/{NAME_PREFIX}{}", &unique[..16]))
}

/// Uploads the VHD of the version `name` into the disk `id`, resuming an earlier run's upload.
pub(super) async fn upload(
    arm: &Arm,
    id: &str,
    location: &str,
    capabilities: Capabilities,
    local: &LocalImage<'_>,
    name: &str,
) -> Result<()> {
    let vhd = local.disk().await?;
    let image = &local.options.image;
    let size = vhd.size.max(SMALLEST_SIZE + FOOTER);
    let existing = arm.get::<Disk>(id).await?;
    if !existing.as_ref().is_some_and(|disk| disk.is_reusable(size, capabilities)) {
        if existing.is_some() {
            remove(arm, id).await?;
        }
        let mut supported = json!({
            "architecture": definition::architecture(image),
            "acceleratedNetwork": capabilities.accelerated_network,
        });
        if capabilities.nvme {
            supported["diskControllerTypes"] = "SCSI, NVME".into();
        }
        let spec = json!({
            "location": location,
            "tags": local.tags(name),
            "sku": { "name": "Standard_LRS" },
            "properties": {
                "osType": "Linux",
                "hyperVGeneration": definition::generation(image),
                "supportedCapabilities": supported,
                "creationData": { "createOption": "Upload", "uploadSizeBytes": size },
            },
        });
        arm.put(id, &spec).await?;
    }
    let disk: Disk = arm.await_settled(id).await?;
    if !matches!(disk.properties().disk_state.as_deref(), Some("ReadyToUpload" | "ActiveUpload")) {
        return Ok(());
    }

    let request = json!({ "access": "Write", "durationInSeconds": ACCESS_SECONDS });
    let grant = arm.call(Method::POST, &format!("{id}/beginGetAccess")).json(&request);
    let Access { signed_url } = arm.change(grant).await?.json()?;
    let url = endpoint(&signed_url, "the URL that Azure gave for the upload")?;
    pages::upload(&arm.rest.transfers, &url, vhd, size, name).await?;
    revoke_access(arm, id).await
}

/// Ends write access, upon which Azure checks the VHD and makes the disk usable.
async fn revoke_access(arm: &Arm, id: &str) -> Result<()> {
    arm.change(arm.call(Method::POST, &format!("{id}/endGetAccess"))).await.map(drop)
}

/// kbake's upload disks that are still in the resource group.
pub(super) async fn list(arm: &Arm) -> Result<Vec<CloudImage>> {
    let convert = |disk: Disk| CloudImage {
        readiness: Readiness::Pending,
        state: disk.state().to_lowercase(),
        registered: disk.properties().time_created,
        id: disk.id,
        name: disk.name,
        tags: disk.tags.unwrap_or_default(),
        ..CloudImage::default()
    };
    let disks = arm.list(&arm.in_group("disks")).await?.into_iter().map(convert);
    Ok(disks.filter(|disk| disk.name.starts_with(NAME_PREFIX) && disk.label().is_some()).collect())
}

/// Deletes the disk `id`, and before it the staging resources that were made from it.
pub(super) async fn remove(arm: &Arm, id: &str) -> Result<()> {
    staging::remove(arm, id).await?;
    if arm.delete(id).await.tolerate(&[409])?.is_some() {
        return Ok(());
    }
    // Azure keeps a disk that is open for writing. Revoking access closes it, even though that call
    // reports an error if the VHD is incomplete.
    _ = revoke_access(arm, id).await;
    arm.delete(id).await
}
