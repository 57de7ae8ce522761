//! The temporary source for a version of a Trusted Launch definition, which takes no disk as a source.
//!
//! For amd64 the source is a managed image. Azure has none for arm64, so there it is a version in a
//! private gallery. Both are named after the upload disk, so that they can be found and deleted with it.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::image::Image;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::arm::Arm;
use super::definition::{self, Capabilities};
use super::versions;
use crate::net::rest::Tolerate;
use crate::wait::await_ready;

/// Makes the source from the disk `disk_id`, which holds `image`, and returns the source's id.
pub(super) async fn make(
    arm: &Arm,
    disk_id: &str,
    image: &Image,
    capabilities: Capabilities,
    location: &str,
) -> Result<String> {
    if image.architecture == Architecture::Amd64 {
        let disk = json!({ "osType": "Linux", "osState": "Generalized", "managedDisk": { "id": disk_id } });
        let properties = json!({ "hyperVGeneration": "V2", "storageProfile": { "osDisk": disk } });
        let id = managed_image_id(disk_id);
        ensure(arm, &id, json!({ "location": location, "properties": properties })).await?;
        return Ok(id);
    }
    let [gallery, definition, version] = gallery_ids(disk_id);
    ensure(arm, &gallery, json!({ "location": location })).await?;
    let spec = definition::spec(image, capabilities, false, "staging", location);
    ensure(arm, &definition, spec).await?;
    let storage = json!({ "osDiskImage": { "source": { "id": disk_id } } });
    ensure(arm, &version, versions::spec(storage, location)).await?;
    Ok(version)
}

/// Creates the resource `id`, unless an earlier run has created it successfully.
async fn ensure(arm: &Arm, id: &str, spec: Value) -> Result<()> {
    if arm.get::<IgnoredAny>(id).await?.is_some() {
        if arm.await_settled::<()>(id).await?.state() == "Succeeded" {
            return Ok(());
        }
        arm.delete(id).await?;
    }
    arm.put(id, &spec).await
}

/// Deletes whatever [`make`] made from the disk `disk_id`.
///
/// A 403 is no error: users who publish no signed images need no rights to these kinds of resource.
pub(super) async fn remove(arm: &Arm, disk_id: &str) -> Result<()> {
    arm.delete(&managed_image_id(disk_id)).await.tolerate(&[403])?;
    let ids = gallery_ids(disk_id);
    if arm.get::<IgnoredAny>(&ids[0]).await.tolerate(&[403])?.flatten().is_none() {
        return Ok(());
    }
    for id in ids.iter().rev() {
        // For a while after a child is deleted, Azure still refuses to delete its parent.
        let try_delete = || async { arm.delete(id).await.tolerate(&[409]) };
        await_ready(&format!("the deletion of {id}"), arm.wait, try_delete).await?;
    }
    Ok(())
}

fn managed_image_id(disk_id: &str) -> String {
    let (provider, name) = split_disk_id(disk_id);
    format!("{provider}/images/{name}")
}

/// The ids of the private gallery, its definition and its version.
fn gallery_ids(disk_id: &str) -> [String; 3] {
    let (provider, name) = split_disk_id(disk_id);
    // A gallery's name may not have a dash.
    let gallery = format!("{provider}/galleries/{}", name.replace('-', "_"));
    let definition = format!("{gallery}/images/staging");
    let version = format!("{definition}/versions/1.0.0");
    [gallery, definition, version]
}

fn split_disk_id(id: &str) -> (&str, &str) {
    id.rsplit_once("/disks/").expect("every disk's id has /disks/ before its name")
}
