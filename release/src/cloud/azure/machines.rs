//! A trial's machine in Azure. Its network card and its disk are parts of it, and go with it.

use anyhow::{Context, Result};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::reject;
use reqwest::Method;
use serde_json::{Value, json};

use super::arm::{Arm, provisioning_state};
use super::settings::Azure;
use crate::cloud::label::{Label, Tags};
use crate::cloud::rest::described::{items, text};
use crate::cloud::rest::has_secure_boot;
use crate::cloud::trial::{Launch, MARK, Machine, Machines, blame};
use crate::net::quote;
use crate::net::rest::{Call, Rest, Tolerate, endpoint};
use crate::random;
use crate::setting_names::SUBNET;

pub(super) struct VirtualMachines<'a> {
    arm: &'a Arm,
    /// For the console's blob, whose address carries its own signature.
    blobs: Rest,
    location: String,
    subnet: &'a str,
    size: &'a str,
    trusted_launch: bool,
}

impl<'a> VirtualMachines<'a> {
    pub(super) fn check(
        arm: &'a Arm,
        settings: &'a Azure,
        location: String,
        tags: &Tags,
    ) -> Result<Self> {
        let Some(subnet) = &settings.subnet else {
            reject!("a trial needs a subnet for its machine"; "give {SUBNET} with the id of one in {location}");
        };
        let architecture = Label::read(tags).map(|it| it.architecture).unwrap_or_default();
        let trusted_launch = has_secure_boot(tags);
        let size = settings.vm_size.as_deref().unwrap_or(match &*architecture {
            // The arm64 machines before these have no Trusted Launch.
            "arm64" if trusted_launch => "Standard_D2ps_v6",
            "arm64" => "Standard_D2ps_v5",
            _ => "Standard_D2s_v5",
        });
        Ok(Self {
            arm,
            blobs: Rest::unsigned(&arm.rest.transfers)?,
            location,
            subnet,
            size,
            trusted_launch,
        })
    }

    fn spec(&self, launch: &Launch) -> Result<Value> {
        let address =
            json!({ "name": "private", "properties": { "subnet": { "id": self.subnet } } });
        let card =
            json!({ "primary": true, "deleteOption": "Delete", "ipConfigurations": [address] });
        let key =
            json!({ "path": "/home/kbake/.ssh/authorized_keys", "keyData": key_of_nobody()? });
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
                // cloud-init reports to Azure itself.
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

    async fn serial_log(&self, id: &str) -> Result<String> {
        // There is no console until the machine runs.
        let ask = self.arm.call(Method::POST, &format!("{id}/retrieveBootDiagnosticsData"));
        let data =
            self.arm.rest.json::<Value>(ask).await.tolerate(&[404, 409])?.unwrap_or_default();
        let Some(address) = data["serialConsoleLogBlobUri"].as_str() else {
            return Ok(String::new());
        };
        let blob = self
            .blobs
            .send(Call::get(endpoint(address, "the console's address")?))
            .await
            .tolerate(&[404])?;
        // It is a page blob, and so ends with zeros.
        Ok(String::from_utf8_lossy(&blob.map(|it| it.body).unwrap_or_default()).replace('\0', ""))
    }

    /// Why Azure has given the machine up.
    async fn fault(&self, id: &str) -> Result<String> {
        let view = self.arm.get(&format!("{id}/instanceView")).await?.unwrap_or_default();
        let error = items(&view, "/statuses")
            .iter()
            .find(|it| it["level"] == "Error")
            .unwrap_or(&Value::Null);
        Ok(quote(&format!("{}: {}", text(error, "/code"), text(error, "/message")), None))
    }
}

/// Azure starts no machine without a login. Nobody has the private half of this Ed25519 key.
fn key_of_nobody() -> Result<String> {
    let key = hex::decode(random::hex()? + &random::hex()?)?;
    Ok(format!(
        "ssh-ed25519 {}",
        BASE64_STANDARD.encode([&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &key].concat())
    ))
}

#[async_trait]
impl Machines for VirtualMachines<'_> {
    async fn trials(&self) -> Result<Vec<Machine>> {
        let machine = |it: &Value| {
            Some(Machine {
                id: text(it, "/id").to_owned(),
                name: it["tags"][MARK].as_str()?.to_owned(),
            })
        };
        Ok(self
            .arm
            .list(&self.arm.in_group("virtualMachines"))
            .await?
            .iter()
            .filter_map(machine)
            .collect())
    }

    /// Its operation ends only when cloud-init has reported, so the console is watched in its place.
    async fn start(&self, launch: &Launch) -> Result<String> {
        let id = self.arm.in_group(&format!("virtualMachines/{}", launch.name));
        self.arm.rest.send(self.arm.call(Method::PUT, &id).json(&self.spec(launch)?)).await?;
        Ok(id)
    }

    async fn console(&self, id: &str) -> Result<String> {
        let machine = self.arm.get(id).await?.context("its machine has been removed")?;
        let printed = self.serial_log(id).await?;
        if provisioning_state(&machine) == "Failed" {
            return Err(blame(
                &format!("Azure could not start it: {}", self.fault(id).await?),
                &printed,
            ));
        }
        Ok(printed)
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.arm.delete(id).await
    }
}
