//! The virtual machine for a trial in Azure. Its network card and its disk are deleted with it.

use anyhow::{Context, Error, Result, anyhow};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::reject;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arm::{Arm, Named, Resource};
use super::definition::{NamedValue, value_of};
use super::settings::{Azure, region_id};
use crate::cloud::label::{Tags, has_secure_boot, is_arm64};
use crate::cloud::trial::{Launch, MARK, Machine, Machines, blame};
use crate::net::quote;
use crate::net::rest::{Call, Rest, Tolerate, endpoint};
use crate::random;
use crate::setting_names::{SUBNET, VM_SIZE};

pub(super) struct VirtualMachines<'a> {
    arm: &'a Arm,
    /// A client without credentials, for the console's blob, whose URL is signed already.
    blobs: Rest,
    location: String,
    subnet: &'a str,
    size: &'a str,
    trusted_launch: bool,
}

#[derive(Deserialize)]
struct VirtualNetwork {
    subnets: Vec<Named>,
}

/// A machine size, or another product that a region offers.
#[derive(Deserialize)]
struct Sku {
    name: String,
    #[serde(default)]
    capabilities: Vec<NamedValue>,
    #[serde(default)]
    restrictions: Vec<Restriction>,
}

#[derive(Deserialize)]
struct Restriction {
    /// `Location` if the subscription may not use the size anywhere in the region, or else `Zone`.
    #[serde(rename = "type")]
    scope: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BootDiagnostics {
    serial_console_log_blob_uri: Option<String>,
}

#[derive(Deserialize)]
struct InstanceView {
    statuses: Vec<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    level: String,
    code: String,
    message: String,
}

impl<'a> VirtualMachines<'a> {
    /// Checks that the subnet and the machine size suit an image with these `tags` in `location`.
    pub(super) async fn check(
        arm: &'a Arm,
        settings: &'a Azure,
        location: String,
        tags: &Tags,
    ) -> Result<Self> {
        let Some(subnet) = &settings.subnet else {
            reject!("a trial needs a subnet for its machine"; "give {SUBNET} with the id of one in {location}");
        };
        let is_arm = is_arm64(tags);
        let trusted_launch = has_secure_boot(tags);
        let size = settings.vm_size.as_deref().unwrap_or(match (is_arm, trusted_launch) {
            // The arm64 sizes before v6 have no Trusted Launch.
            (true, true) => "Standard_D2ps_v6",
            (true, false) => "Standard_D2ps_v5",
            (false, _) => "Standard_D2s_v5",
        });
        let blobs = Rest::unsigned(&arm.rest.transfers)?;
        let machines = Self { arm, blobs, location, subnet, size, trusted_launch };
        // A role may allow starting a machine without these look-ups, so a denied one is no error.
        machines.check_subnet().await.tolerate(&[403])?;
        machines.check_size(is_arm).await.tolerate(&[403])?;
        Ok(machines)
    }

    async fn check_subnet(&self) -> Result<()> {
        let Self { subnet, location, .. } = self;
        let lower = subnet.to_lowercase();
        let (_, name) = lower.rsplit_once("/subnets/").context("the subnet's id has no name")?;
        let network_id = subnet.rsplitn(3, '/').last().unwrap_or(subnet);
        let has_subnet = |network: Resource<VirtualNetwork>| {
            region_id(&network.location) == *location
                && network.properties().subnets.iter().any(|it| it.name.eq_ignore_ascii_case(name))
        };
        if !self.arm.get(network_id).await?.is_some_and(has_subnet) {
            reject!("there is no subnet {subnet} in the gallery's region, {location}";
                "give {SUBNET} with the id of one in that region");
        }
        Ok(())
    }

    async fn check_size(&self, is_arm: bool) -> Result<()> {
        let Self { arm, size, location, .. } = self;
        let call = arm.call(Method::GET, &arm.in_subscription("skus"));
        let skus: Vec<Sku> =
            arm.list_from(call.query("$filter", &format!("location eq '{location}'"))).await?;
        let is_offered = |sku: &&Sku| {
            sku.name.eq_ignore_ascii_case(size)
                && sku.restrictions.iter().all(|restriction| restriction.scope != "Location")
        };
        let has = |sku: &Sku, name, value| value_of(&sku.capabilities, name) == Some(value);
        let problem = match skus.iter().find(is_offered) {
            None => "is not available to the subscription there",
            Some(sku) if has(sku, "CpuArchitectureType", "Arm64") != is_arm => {
                "has another architecture than the image"
            }
            Some(sku) if self.trusted_launch && has(sku, "TrustedLaunchDisabled", "True") => {
                "has no Trusted Launch, which Secure Boot needs"
            }
            Some(_) => return Ok(()),
        };
        reject!("the trial cannot run in {location}: the size {size} {problem}";
            "give {VM_SIZE} with one that `az vm list-skus --location {location}` shows")
    }

    /// The request that creates the machine. Like a user's, it leaves the disk at the image's size.
    fn spec(&self, launch: &Launch) -> Result<Value> {
        let address =
            json!({ "name": "private", "properties": { "subnet": { "id": self.subnet } } });
        let card =
            json!({ "primary": true, "deleteOption": "Delete", "ipConfigurations": [address] });
        let key =
            json!({ "path": "/home/kbake/.ssh/authorized_keys", "keyData": unusable_ssh_key()? });
        let mut properties = json!({
            "hardwareProfile": { "vmSize": self.size },
            "storageProfile": {
                "imageReference": { "id": launch.image },
                "osDisk": { "createOption": "FromImage", "deleteOption": "Delete" },
            },
            "osProfile": {
                "computerName": launch.name,
                "adminUsername": "kbake",
                "customData": BASE64_STANDARD.encode(&launch.user_data),
                // The image has no Azure agent: cloud-init reports to Azure that the machine is ready.
                "allowExtensionOperations": false,
                "linuxConfiguration": { "provisionVMAgent": false, "disablePasswordAuthentication": true, "ssh": { "publicKeys": [key] } },
            },
            "networkProfile": {
                "networkApiVersion": "2020-11-01",
                "networkInterfaceConfigurations": [{ "name": launch.name, "properties": card }],
            },
            "diagnosticsProfile": { "bootDiagnostics": { "enabled": true } },
        });
        if self.trusted_launch {
            let uefi = json!({ "secureBootEnabled": true, "vTpmEnabled": true });
            properties["securityProfile"] =
                json!({ "securityType": "TrustedLaunch", "uefiSettings": uefi });
        }
        Ok(
            json!({ "location": self.location, "tags": { MARK: launch.name }, "properties": properties }),
        )
    }

    /// What the machine has printed so far. Azure answers 404 or 409 until it is running.
    async fn serial_log(&self, id: &str) -> Result<String> {
        let call = self.arm.call(Method::POST, &format!("{id}/retrieveBootDiagnosticsData"));
        let reply = self.arm.rest.json::<BootDiagnostics>(call).await.tolerate(&[404, 409])?;
        let Some(url) = reply.and_then(|reply| reply.serial_console_log_blob_uri) else {
            return Ok(String::new());
        };
        let call = Call::get(endpoint(&url, "the URL that Azure gave for the console")?);
        let log = self.blobs.send(call).await.tolerate(&[404])?.map(|reply| reply.body);
        // The log is a page blob, which is padded with zeros.
        Ok(String::from_utf8_lossy(&log.unwrap_or_default()).replace('\0', ""))
    }

    /// The error for a machine that Azure has failed to start, and that has printed `log`.
    ///
    /// Only a failure of the guest's provisioning is the image's fault. A lack of capacity is not.
    async fn start_failure(&self, id: &str, log: &str) -> Result<Error> {
        let view = self.arm.get::<InstanceView>(&format!("{id}/instanceView")).await?;
        let mut statuses = view.into_iter().flat_map(|view| view.statuses);
        let what = "Azure could not start the trial's machine";
        let Some(Status { code, message, .. }) = statuses.find(|status| status.level == "Error")
        else {
            return Ok(anyhow!("{what}, and gave no reason"));
        };
        let what = format!("{what}: {}", quote(&format!("{code}: {message}"), None));
        // A code is like `ProvisioningState/failed/OSProvisioningTimedOut`.
        let is_guests_fault = code.split('/').any(|part| part.starts_with("OSProvisioning"));
        Ok(if is_guests_fault { blame(&what, log) } else { anyhow!(what) })
    }
}

/// A random Ed25519 public key that has no private key. Azure starts no machine without a login.
fn unusable_ssh_key() -> Result<String> {
    // In SSH's wire format, the key's type and its 32 bytes each follow their length.
    let mut key = b"\0\0\0\x0bssh-ed25519\0\0\0\x20".to_vec();
    key.extend(hex::decode(random::hex()? + &random::hex()?)?);
    Ok(format!("ssh-ed25519 {}", BASE64_STANDARD.encode(key)))
}

#[async_trait]
impl Machines for VirtualMachines<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        let as_trial =
            |machine: Resource| Some(Machine { name: machine.tags?.remove(MARK)?, id: machine.id });
        let machines = self.arm.list(&self.arm.in_group("virtualMachines")).await?;
        Ok(machines.into_iter().filter_map(as_trial).collect())
    }

    /// This does not wait for Azure's operation, which ends only once cloud-init has reported.
    /// A broken image never gets that far, and the console shows why much sooner.
    async fn start(&self, launch: &Launch) -> Result<String> {
        let id = self.arm.in_group(&format!("virtualMachines/{}", launch.name));
        self.arm.rest.send(self.arm.call(Method::PUT, &id).json(&self.spec(launch)?)).await?;
        Ok(id)
    }

    async fn console(&self, id: &str) -> Result<String> {
        let machine: Resource =
            self.arm.get(id).await?.context("the trial's machine has been deleted")?;
        let log = self.serial_log(id).await?;
        if machine.state() == "Failed" {
            return Err(self.start_failure(id, &log).await?);
        }
        Ok(log)
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.arm.delete(id).await
    }
}
