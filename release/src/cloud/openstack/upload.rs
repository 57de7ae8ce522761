//! Gets a disk into Glance: creates the image's record, sends the file, and compares the hashes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::image::Firmware;
use kbake_common::retry::Fault;
use serde_json::{Value, json};
use sha2::Sha512;

use super::glance::{self, Glance, hash_property};
use super::settings::OpenStack;
use crate::cloud::rest::{CloudImage, LocalImage, Readiness, await_ready, described, gibibytes};
use crate::net::Meter;
use crate::net::rest::{Call, Refusal, Tolerate};
use crate::random;
use crate::store::content::{Content, changed};

/// How often the file is sent if it keeps arriving damaged.
const ROUNDS: usize = 3;
/// How often one image may have been published and removed again.
const MOST_IDS: usize = 100;

pub(super) struct Upload<'a> {
    pub(super) glance: &'a Glance,
    pub(super) settings: &'a OpenStack,
    pub(super) local: &'a LocalImage<'a>,
    pub(super) name: &'a str,
}

impl Upload<'_> {
    pub(super) async fn run(&self) -> Result<CloudImage> {
        let disk = self.local.disk().await?;
        let record = self.record(disk).await?;
        for _ in 0..ROUNDS {
            let image = self.create(&record).await?;
            let image = self.fill(&image, &record, disk).await?;
            if image.is_available() {
                return Ok(image);
            }
            self.glance.delete(&[&image.id]).await?;
        }
        fail!("what Glance received does not match the file's hash"; "check the network, and run again")
    }

    /// The image as it is to be, but for its id.
    async fn record(&self, disk: &Content) -> Result<Value> {
        let (image, tags) = (&self.local.options.image, self.local.tags(self.name));
        let mut record = json!({
            "name": self.name,
            "disk_format": if self.settings.raw { "raw" } else { "qcow2" },
            "container_format": "bare",
            "visibility": "private",
            "min_disk": gibibytes(&tags),
            "architecture": image.architecture.machine(),
            "hw_architecture": image.architecture.machine(),
            "os_type": "linux",
            "os_admin_user": image.user,
            hash_property("sha256"): disk.digest.hex(),
            hash_property("sha512"): hex::encode(disk.hash::<Sha512>(&disk.parts).await?),
        });
        // Not every hypervisor has UEFI, so it is asked for only where it is needed.
        let secure_boot = self.local.options.features.secure_boot;
        if secure_boot || !image.hardware.boot_modes.contains(&Firmware::Bios) {
            record["hw_firmware_type"] = "uefi".into();
        }
        if secure_boot {
            record["os_secure_boot"] = "optional".into();
            record["hw_machine_type"] =
                if image.architecture == Architecture::Amd64 { "q35" } else { "virt" }.into();
        }
        // The user's are there from the start, as they may decide how the trial's machine boots.
        for (key, value) in tags.iter().chain(&self.settings.properties) {
            record[key] = value.as_str().into();
        }
        Ok(record)
    }

    /// Names are not unique in Glance, but ids are. So the id follows from the image, and two runs,
    /// or one whose reply was lost, meet at the same record. An id that was deleted stays taken.
    async fn create(&self, record: &Value) -> Result<CloudImage> {
        let (project, digest) =
            (self.glance.0.project().await?, self.local.options.image.disk.digest);
        for round in 0..MOST_IDS {
            let id = random::uuid(
                &Digest::of(format!("{project} {digest} {round} {}", self.name)).hex(),
            );
            let mut record = record.clone();
            record["id"] = id.as_str().into();
            let call = Call::post(self.glance.url(&[]).await?).json(&record);
            let created = self.glance.0.rest.json(call).await.tolerate(&[409])?.map(glance::image);
            let found = if created.is_some() { created } else { self.glance.image(&id).await? };
            // A user may have renamed one, and so made it their own.
            if let Some(image) = found.filter(|it| it.name == self.name) {
                return Ok(image);
            }
        }
        fail!("Glance refuses every id for this image"; "choose another name")
    }

    /// Sends the file unless Glance has it, and returns the image once that is available or has failed.
    async fn fill(&self, image: &CloudImage, record: &Value, disk: &Content) -> Result<CloudImage> {
        let (id, transfers) = (&image.id, &self.glance.0.rest.transfers);
        let has_warned = AtomicBool::new(false);
        let look = || async {
            let image =
                self.glance.image(id).await?.with_context(|| format!("{id} has been removed"))?;
            match &*image.state {
                "deactivated" => {
                    fail!("{id} has been deactivated"; "ask the cloud's administrator why")
                }
                "queued" => self.send(&image, record, disk).await.map(|()| None),
                // Nothing tells an upload that is under way from one that Glance has lost track of.
                "saving" if !has_warned.swap(true, Relaxed) => {
                    transfers.progress().warn(&format!(
                        "waiting for another upload of {id}; if no other job is sending it, run `openstack image delete {id}` and start again"
                    ));
                    Ok(None)
                }
                _ => Ok(Some(image).filter(|it| it.readiness != Readiness::Pending)),
            }
        };
        let _task = transfers.progress().task(&format!("Waiting for {}", self.name), None);
        await_ready(&format!("the upload of {id}"), self.settings.wait, look).await
    }

    /// Glance cannot resume, so each attempt sends the whole file.
    async fn send(&self, image: &CloudImage, record: &Value, disk: &Content) -> Result<()> {
        // The killed run that made the record may have had the disk in another format.
        let mut stale = described::tags(record);
        stale.retain(|key, value| {
            (key == "disk_format" || key.starts_with(&hash_property("")))
                && image.tags.get(key) != Some(value)
        });
        if !stale.is_empty() {
            self.glance.set(&image.id, &stale).await?;
        }

        let rest = &self.glance.0.rest;
        let meter =
            Meter::new(rest.transfers.progress(), &format!("Uploading {}", self.name), disk.size);
        let (body, size, digest) = (disk.body.clone(), disk.size, disk.digest);
        let call = Call::put(self.glance.url(&[&image.id, "file"]).await?)
            .header("content-type", "application/octet-stream")
            .header("x-openstack-image-size", size)
            .body(move || body.stream(0, size).checked(digest, || Fault::Permanent(changed())))
            .metered(&meter, size);
        match rest.send(call).await {
            // It is no longer queued, which the next look will explain.
            Err(error) if Refusal::status_of(&error) == Some(409) => Ok(()),
            sent => sent.map(drop).context("cannot send the disk"),
        }
    }
}
