//! What stands between an uploaded disk and a definition for Trusted Launch, which takes no disk.
//!
//! That is a managed image. As there are none for arm64, it is there a version in a gallery of its own,
//! which nobody shares. Both are named after the disk, so that whoever finds the disk can remove them.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::image::Image;
use reqwest::Method;
use serde_json::{Value, json};

use super::arm::{Arm, provisioning_state};
use super::{definition, versions};
use crate::cloud::rest::await_ready;
use crate::net::rest::Tolerate;

/// Makes of `disk`, which holds `image`, a source that such a definition takes, and returns its id.
pub(super) async fn make(arm: &Arm, disk: &str, image: &Image, location: &str) -> Result<String> {
    if image.architecture == Architecture::Amd64 {
        let os =
            json!({ "osType": "Linux", "osState": "Generalized", "managedDisk": { "id": disk } });
        let properties = json!({ "hyperVGeneration": "V2", "storageProfile": { "osDisk": os } });
        let id = managed_image(disk);
        ensure(arm, &id, json!({ "location": location, "properties": properties })).await?;
        return Ok(id);
    }
    let [gallery, definition, version] = gallery_path(disk);
    ensure(arm, &gallery, json!({ "location": location })).await?;
    ensure(arm, &definition, definition::spec(image, false, "staging", location)).await?;
    let storage = json!({ "osDiskImage": { "source": { "id": disk } } });
    ensure(arm, &version, versions::spec(storage, location)).await?;
    Ok(version)
}

/// Makes the resource `id`, unless an earlier run has.
async fn ensure(arm: &Arm, id: &str, spec: Value) -> Result<()> {
    if arm.get(id).await?.is_some() {
        if provisioning_state(&versions::await_settled(arm, id).await?) == "Succeeded" {
            return Ok(());
        }
        arm.delete(id).await?;
    }
    arm.change(arm.call(Method::PUT, id).json(&spec)).await.map(drop)
}

/// Removes whatever was made of `disk`. Whoever may not do that has made nothing.
pub(super) async fn remove(arm: &Arm, disk: &str) -> Result<()> {
    arm.delete(&managed_image(disk)).await.tolerate(&[403])?;
    let path = gallery_path(disk);
    if arm.get(&path[0]).await.tolerate(&[403])?.flatten().is_none() {
        return Ok(());
    }
    for id in path.iter().rev() {
        // For a while, Azure takes a parent to have the child that it has just removed.
        let delete = || async { arm.delete(id).await.tolerate(&[409]) };
        await_ready(&format!("the removal of {id}"), arm.wait, delete).await?;
    }
    Ok(())
}

fn managed_image(disk: &str) -> String {
    let (provider, name) = split(disk);
    format!("{provider}/images/{name}")
}

/// The ids of the gallery, of its definition and of that one's version.
fn gallery_path(disk: &str) -> [String; 3] {
    let (provider, name) = split(disk);
    // A gallery's name can have no dash.
    let gallery = format!("{provider}/galleries/{}", name.replace('-', "_"));
    let definition = format!("{gallery}/images/staging");
    let version = format!("{definition}/versions/1.0.0");
    [gallery, definition, version]
}

fn split(disk: &str) -> (&str, &str) {
    disk.rsplit_once("/disks/").expect("it is a disk's id")
}
