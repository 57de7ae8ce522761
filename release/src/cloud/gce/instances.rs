//! A trial's machine in GCE. It has no outside address and no service account, and GCE itself ends it in time.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use kbake_common::reject;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::Api;
use super::settings::Gce;
use crate::cloud::label::{Label, Tags};
use crate::cloud::rest::described::text;
use crate::cloud::rest::{gibibytes, has_secure_boot};
use crate::cloud::trial::{Launch, MARK, Machine, Machines};
use crate::net::rest::Tolerate;
use crate::setting_names::{MACHINE_TYPE, ZONE};

/// In gigabytes. GCE's kinds of disk start at this size.
const SMALLEST_DISK: u64 = 10;

pub(super) struct Instances<'a> {
    api: &'a Api,
    zone: &'a str,
    machine_type: String,
    interface: Value,
    disk_size: u64,
    secure_boot: bool,
}

impl<'a> Instances<'a> {
    pub(super) async fn check(api: &'a Api, settings: &'a Gce, tags: &Tags) -> Result<Self> {
        let Some(zone) = &settings.zone else {
            reject!("a trial needs a zone for its machine"; "give {ZONE}, such as europe-west4-a");
        };
        let is_arm = Label::read(tags).is_some_and(|it| it.architecture == "arm64");
        let name = settings.machine_type.as_deref().unwrap_or(if is_arm {
            "t2a-standard-1"
        } else {
            "e2-medium"
        });
        let machine_type = format!("zones/{zone}/machineTypes/{name}");
        if api.get(&machine_type).await.tolerate(&[400])?.flatten().is_none() {
            reject!("there is no zone {zone} that has the machine type {name}"; "check {ZONE}, or give {MACHINE_TYPE}");
        }
        let region = zone.rsplit_once('-').map_or(&**zone, |(region, _)| region);
        let interface = match &settings.subnet {
            Some(path) if path.contains('/') => json!({ "subnetwork": path }),
            Some(name) => json!({ "subnetwork": format!("regions/{region}/subnetworks/{name}") }),
            None => json!({ "network": "global/networks/default" }),
        };
        Ok(Self {
            api,
            zone,
            machine_type,
            interface,
            disk_size: gibibytes(tags).max(SMALLEST_DISK),
            secure_boot: has_secure_boot(tags),
        })
    }
}

/// A machine's id is its path in the project.
fn id(zone: &str, name: &str) -> String {
    format!("zones/{zone}/instances/{name}")
}

#[async_trait]
impl Machines for Instances<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        let machine = |it: &Value| {
            let (zone, name) =
                (text(it, "/zone").rsplit('/').next()?, it["labels"][MARK].as_str()?);
            Some(Machine { id: id(zone, text(it, "/name")), name: name.to_owned() })
        };
        Ok(self.api.list("aggregated/instances").await?.iter().filter_map(machine).collect())
    }

    async fn start(&self, launch: &Launch) -> Result<String> {
        let source =
            json!({ "sourceImage": launch.image, "diskSizeGb": self.disk_size.to_string() });
        let mut instance = json!({
            "name": launch.name,
            "labels": { MARK: launch.name },
            "machineType": self.machine_type,
            "disks": [{ "boot": true, "autoDelete": true, "initializeParams": source }],
            "networkInterfaces": [self.interface],
            "metadata": { "items": [{ "key": "user-data", "value": launch.user_data }] },
            // Less than the machine gives itself, since that clock stops once it has powered off.
            "scheduling": {
                "maxRunDuration": { "seconds": (launch.lifetime.as_secs() - 120).to_string() },
                "instanceTerminationAction": "DELETE",
            },
        });
        if self.secure_boot {
            instance["shieldedInstanceConfig"] = json!({ "enableSecureBoot": true });
        }
        let call = self.api.once(Method::POST, &format!("zones/{}/instances", self.zone))?;
        self.api.change(call.json(&instance)).await?;
        Ok(id(self.zone, &launch.name))
    }

    async fn console(&self, id: &str) -> Result<String> {
        let instance = self.api.get(id).await?.context("its machine has been removed")?;
        match text(&instance, "/status") {
            "RUNNING" => {
                let printed = self.api.get(&format!("{id}/serialPort")).await?;
                Ok(text(&printed.unwrap_or_default(), "/contents").to_owned())
            }
            "PENDING" | "PROVISIONING" | "STAGING" => Ok(String::new()),
            status => bail!("its machine is {}", status.to_lowercase()),
        }
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.api.delete(id).await
    }
}
