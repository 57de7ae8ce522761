//! The instance for a trial in GCE. It has no external address and no service account, and GCE
//! deletes it at a deadline even if kbake is killed.

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use kbake_common::reject;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::{Api, last_segment};
use super::settings::Gce;
use crate::cloud::label::{Tags, gibibytes, has_secure_boot, is_arm64};
use crate::cloud::trial::{Launch, MARK, Machine, Machines};
use crate::net::rest::Tolerate;
use crate::setting_names::{MACHINE_TYPE, SUBNET, ZONE};

/// GCE's minimum for a boot disk.
const SMALLEST_DISK_GIB: u64 = 10;
const DEFAULT_NETWORK: &str = "global/networks/default";
/// GCE's deadline comes this long before the instance powers itself off, which would stop GCE's clock.
const DEADLINE_LEAD_SECONDS: u64 = 120;

pub(super) struct Instances<'a> {
    api: &'a Api,
    zone: &'a str,
    machine_type: String,
    interface: Value,
    disk_gib: u64,
    secure_boot: bool,
}

#[derive(Deserialize)]
struct Instance {
    name: String,
    /// The zone's URL.
    zone: String,
    status: String,
    #[serde(default)]
    labels: Tags,
}

#[derive(Deserialize)]
struct MachineType {
    architecture: Option<String>,
}

#[derive(Deserialize)]
struct Network {
    /// Their URLs. A legacy network has no such list, and spans all regions.
    subnetworks: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SerialOutput {
    contents: String,
}

impl<'a> Instances<'a> {
    /// Checks that the zone, the machine type and the network suit an image with these `tags`.
    pub(super) async fn check(api: &'a Api, settings: &'a Gce, tags: &Tags) -> Result<Self> {
        let Some(zone) = &settings.zone else {
            reject!("a trial needs a zone for its machine"; "give {ZONE}, such as europe-west4-a");
        };
        let is_arm = is_arm64(tags);
        let default_type = if is_arm { "t2a-standard-1" } else { "e2-medium" };
        let name = settings.machine_type.as_deref().unwrap_or(default_type);
        let machine_type = format!("zones/{zone}/machineTypes/{name}");
        // GCE answers 400 for a zone that does not exist, and 404 for a type that does not.
        let found = api.get::<MachineType>(&machine_type).await.tolerate(&[400])?.flatten();
        let Some(MachineType { architecture }) = found else {
            reject!("there is no zone {zone} that has the machine type {name}"; "check {ZONE}, or give {MACHINE_TYPE}");
        };
        if architecture.as_deref() == Some(if is_arm { "X86_64" } else { "ARM64" }) {
            reject!("the machine type {name} has another architecture than the image";
                "give {MACHINE_TYPE} with one such as {default_type}");
        }
        let region = zone.rsplit_once('-').map_or(&**zone, |(region, _)| region);
        Ok(Self {
            api,
            zone,
            machine_type,
            interface: network_interface(api, settings.subnet.as_deref(), region).await?,
            disk_gib: gibibytes(tags).max(SMALLEST_DISK_GIB),
            secure_boot: has_secure_boot(tags),
        })
    }
}

/// The instance's interface on `subnet`, or else on the default network. Fails if `region` lacks it.
///
/// A role may allow using a network without reading it, so a look-up that is denied is no error.
async fn network_interface(api: &Api, subnet: Option<&str>, region: &str) -> Result<Value> {
    let in_region = format!("regions/{region}/subnetworks/");
    let Some(subnet) = subnet else {
        let spans_region = |network: Network| {
            network.subnetworks.is_none_or(|urls| urls.iter().any(|url| url.contains(&in_region)))
        };
        let look_up = api.get(DEFAULT_NETWORK).await.tolerate(&[403])?;
        if look_up.is_some_and(|network| !network.is_some_and(spans_region)) {
            reject!("the project has no default network in {region} for the trial's machine"; "give {SUBNET}");
        }
        return Ok(json!({ "network": DEFAULT_NETWORK }));
    };
    let path = match subnet.split_once("/projects/") {
        Some((_, in_url)) => format!("projects/{in_url}"),
        None if subnet.contains('/') => subnet.to_owned(),
        None => format!("{in_region}{subnet}"),
    };
    let look_up = api.get::<IgnoredAny>(&path).await.tolerate(&[403])?;
    if !path.contains(&in_region) || look_up.is_some_and(|found| found.is_none()) {
        reject!("there is no subnet {subnet:?} in {region}";
            "give {SUBNET} with one that `gcloud compute networks subnets list` shows for that region");
    }
    Ok(json!({ "subnetwork": path }))
}

/// An instance's path in the project, which serves as its id.
fn path(zone: &str, name: &str) -> String {
    format!("zones/{zone}/instances/{name}")
}

#[async_trait]
impl Machines for Instances<'_> {
    /// Zones that do not answer are skipped: GCE deletes a trial's instance there at its deadline.
    async fn trials(&self) -> Result<Vec<Machine>> {
        let as_trial = |mut instance: Instance| {
            let name = instance.labels.remove(MARK)?;
            Some(Machine { id: path(last_segment(&instance.zone), &instance.name), name })
        };
        Ok(self.api.aggregated("instances").await?.items.into_iter().filter_map(as_trial).collect())
    }

    async fn start(&self, launch: &Launch) -> Result<String> {
        let disk = json!({ "sourceImage": launch.image, "diskSizeGb": self.disk_gib.to_string() });
        let seconds = launch.lifetime.as_secs() - DEADLINE_LEAD_SECONDS;
        let mut instance = json!({
            "name": launch.name,
            "labels": { MARK: launch.name },
            "machineType": self.machine_type,
            "disks": [{ "boot": true, "autoDelete": true, "initializeParams": disk }],
            "networkInterfaces": [self.interface],
            "metadata": { "items": [{ "key": "user-data", "value": launch.user_data }] },
            "scheduling": {
                "maxRunDuration": { "seconds": seconds.to_string() },
                "instanceTerminationAction": "DELETE",
            },
        });
        if self.secure_boot {
            instance["shieldedInstanceConfig"] = json!({ "enableSecureBoot": true });
        }
        let call =
            self.api.idempotent_call(Method::POST, &format!("zones/{}/instances", self.zone))?;
        self.api.change(call.json(&instance)).await?;
        Ok(path(self.zone, &launch.name))
    }

    async fn console(&self, id: &str) -> Result<String> {
        let instance: Instance =
            self.api.get(id).await?.context("the trial's machine has been deleted")?;
        match &*instance.status {
            "RUNNING" => {
                let output = self.api.get::<SerialOutput>(&format!("{id}/serialPort")).await?;
                Ok(output.unwrap_or_default().contents)
            }
            "PENDING" | "PROVISIONING" | "STAGING" => Ok(String::new()),
            status => bail!("the trial's machine is {}", status.to_lowercase()),
        }
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.api.delete(id).await
    }
}
