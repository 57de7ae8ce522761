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

use super::glance::{Glance, GlanceImage, HIDDEN_FOR_TRIAL, hash_property};
use super::settings::OpenStack;
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{Tags, TrialState, gibibytes, has_secure_boot, is_arm64};
use crate::cloud::local_image::LocalImage;
use crate::net::Meter;
use crate::net::rest::{Call, Tolerate};
use crate::random;
use crate::setting_names::NAME;
use crate::store::content::{Content, changed};
use crate::wait::await_ready;

/// How often the file is sent if it keeps arriving damaged.
const ATTEMPTS: usize = 3;
/// How many ids are tried. Each time that the same image is published and deleted uses one up.
const MOST_IDS: usize = 100;

pub(super) struct Upload<'a> {
    pub(super) glance: &'a Glance,
    pub(super) settings: &'a OpenStack,
    pub(super) local: &'a LocalImage<'a>,
    pub(super) name: &'a str,
}

/// The properties without which a server from the image with these `tags` may get no user data.
pub(super) fn config_drive_properties(tags: &Tags) -> Tags {
    let is_arm = is_arm64(tags);
    let mut properties = Vec::new();
    // Nova names itself in SMBIOS only for x86 guests. Without that name, cloud-init does not look
    // for the metadata service.
    if is_arm {
        properties.push(("img_config_drive", "mandatory"));
    }
    // Secure Boot needs the q35 machine, where Nova would attach the config drive by SATA.
    // Debian 12's cloud kernel has no SATA driver.
    if is_arm || has_secure_boot(tags) {
        properties.extend([("hw_cdrom_bus", "scsi"), ("hw_scsi_model", "virtio-scsi")]);
    }
    properties.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Adds the `fields` of an image that waits for its trial.
///
/// No look-up by name or by property finds a hidden image, but the trial can start it by its id.
fn hide_for_trial(fields: &mut Value) {
    fields["os_hidden"] = true.into();
    fields[HIDDEN_FOR_TRIAL] = "true".into();
    for (key, value) in TrialState::Pending.tags() {
        fields[key] = value.into();
    }
}

impl Upload<'_> {
    pub(super) async fn run(&self) -> Result<CloudImage> {
        let disk = self.local.disk().await?;
        let file_fields = Tags::from([
            ("disk_format".to_owned(), if self.settings.raw { "raw" } else { "qcow2" }.to_owned()),
            (hash_property("sha256"), disk.digest.hex()),
            (hash_property("sha512"), hex::encode(disk.hash::<Sha512>(&disk.parts).await?)),
        ]);
        for _ in 0..ATTEMPTS {
            let id = self.create_record(&file_fields).await?;
            let image = self.send_and_wait(&id, &file_fields, disk).await?;
            if image.is_available() {
                return Ok(image);
            }
            self.glance.delete(&[&id]).await?;
        }
        fail!("what Glance received does not match the file's hash";
            "check the network, and run the command again")
    }

    /// The attributes and properties of the new image, apart from its id.
    fn record(&self, file_fields: &Tags) -> Value {
        let options = self.local.options;
        let image = &options.image;
        let tags = self.local.tags(self.name);
        let mut record = json!({
            "name": self.name,
            "container_format": "bare",
            "visibility": "private",
            "min_disk": gibibytes(&tags),
            "architecture": image.architecture.machine(),
            "hw_architecture": image.architecture.machine(),
            "os_type": "linux",
            "os_admin_user": image.user,
        });
        if options.test {
            hide_for_trial(&mut record);
        }
        // Not every hypervisor has UEFI, so it is asked for only where it is needed.
        if has_secure_boot(&tags) || !image.hardware.boot_modes.contains(&Firmware::Bios) {
            record["hw_firmware_type"] = "uefi".into();
        }
        if has_secure_boot(&tags) {
            record["os_secure_boot"] = "optional".into();
            record["hw_machine_type"] =
                if image.architecture == Architecture::Amd64 { "q35" } else { "virt" }.into();
        }
        // The user's properties are set before the trial, as they may decide how its server boots.
        let config_drive = config_drive_properties(&tags);
        let fields = [&tags, file_fields, &config_drive, &self.settings.properties];
        for (key, value) in fields.into_iter().flatten() {
            record[key] = value.as_str().into();
        }
        record
    }

    /// Creates the image's record unless an earlier run has, and returns its id.
    ///
    /// Names are not unique in Glance, but ids are. The id is derived from the image, so that two
    /// runs, or a retry after a lost reply, use the same record. Glance never frees a deleted id.
    async fn create_record(&self, file_fields: &Tags) -> Result<String> {
        let session = &self.glance.session;
        let project = session.project().await?;
        let digest = self.local.options.image.disk.digest;
        let mut record = self.record(file_fields);
        for counter in 0..MOST_IDS {
            let seed = format!("{project} {digest} {counter} {}", self.name);
            let id = random::uuid(&Digest::of(seed).hex());
            record["id"] = id.as_str().into();
            let call = Call::post(self.glance.url(&[]).await?).json(&record);
            let image = match session.rest.json::<GlanceImage>(call).await.tolerate(&[409])? {
                None => self.glance.find(&id).await?,
                created => created,
            };
            // An image that a user has renamed is no longer kbake's.
            if image.is_some_and(|image| image.name.as_deref() == Some(self.name)) {
                return Ok(id);
            }
        }
        fail!("Glance refuses all {MOST_IDS} ids that kbake derives for this image"; "give another {NAME}")
    }

    /// Corrects the record of a killed run, which may have had another disk format, or no trial.
    async fn update_record(&self, queued: &CloudImage, file_fields: &Tags) -> Result<()> {
        let mut fields = json!(file_fields);
        let must_hide = self.local.options.test && !queued.hidden_for_trial;
        if must_hide {
            hide_for_trial(&mut fields);
        }
        if must_hide || file_fields.iter().any(|(key, value)| queued.tags.get(key) != Some(value)) {
            self.glance.set(&queued.id, &fields).await?;
        }
        Ok(())
    }

    /// Sends the file unless Glance has it, and returns the image once it is available or has failed.
    async fn send_and_wait(
        &self,
        id: &str,
        file_fields: &Tags,
        disk: &Content,
    ) -> Result<CloudImage> {
        let progress = self.glance.session.rest.transfers.progress();
        let has_warned = AtomicBool::new(false);
        let poll = || async {
            let image = CloudImage::from(self.glance.get(id).await?);
            match &*image.state {
                "deactivated" => {
                    fail!("the image {id} has been deactivated"; "ask the cloud's administrator why")
                }
                "queued" => {
                    self.update_record(&image, file_fields).await?;
                    self.send(id, disk).await.map(|()| None)
                }
                // An upload in progress looks the same as one that Glance has lost track of.
                "saving" if !has_warned.swap(true, Relaxed) => {
                    progress.warn(&format!(
                        "waiting for another upload of {id}; if no other job is sending it, run `openstack image delete {id}` and start again"
                    ));
                    Ok(None)
                }
                _ => Ok((image.readiness != Readiness::Pending).then_some(image)),
            }
        };
        let _task = progress.task(&format!("Waiting for {}", self.name), None);
        await_ready(&format!("the upload of {id}"), self.settings.wait, poll).await
    }

    /// Sends the whole file, since Glance cannot resume an upload.
    async fn send(&self, id: &str, disk: &Content) -> Result<()> {
        let rest = &self.glance.session.rest;
        let Content { size, digest, .. } = *disk;
        let meter =
            Meter::new(rest.transfers.progress(), &format!("Uploading {}", self.name), size);
        let body = disk.body.clone();
        let call = Call::put(self.glance.url(&[id, "file"]).await?)
            .header("content-type", "application/octet-stream")
            .header("x-openstack-image-size", size)
            .body(move || body.stream(0, size).checked(digest, || Fault::Permanent(changed())))
            .metered(&meter, size);
        // 409 means that the image is no longer queued. The caller's next poll shows its new state.
        rest.send(call).await.tolerate(&[409]).map(drop).context("cannot send the disk")
    }
}
