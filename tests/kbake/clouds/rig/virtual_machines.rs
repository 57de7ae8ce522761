//! The machines of the stand-in for Azure.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::server::{Call, Reply, not_found, require};
use super::text;
use crate::images::rig::shell;
use crate::support::platform;
use crate::support::trial::{Behaviour, Machine, from_base64};

/// The only virtual network. It has the subnet `two`.
pub(super) const NETWORK: &str =
    "/subscriptions/sub/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/one";

pub(super) fn network() -> Value {
    let properties = json!({ "provisioningState": "Succeeded", "subnets": [{ "name": "two" }] });
    json!({ "id": NETWORK, "name": "one", "location": "westeurope", "properties": properties })
}

/// The machine sizes of West Europe.
pub(super) fn sizes() -> Vec<Value> {
    let size = |name, architecture, lacks_trusted_launch| {
        let capabilities = json!([
            { "name": "CpuArchitectureType", "value": architecture },
            { "name": "TrustedLaunchDisabled", "value": lacks_trusted_launch },
        ]);
        json!({ "name": name, "capabilities": capabilities, "restrictions": [] })
    };
    vec![
        size("Standard_D2s_v5", "x64", "False"),
        size("Standard_D2ps_v5", "Arm64", "True"),
        size("Standard_D2ps_v6", "Arm64", "False"),
        json!({ "name": "Standard_M8ms", "restrictions": [{ "type": "Location" }] }),
    ]
}

#[derive(Default)]
pub(crate) struct VirtualMachines {
    pub(crate) behaviour: Behaviour,
    pub(crate) started: usize,
    /// The error code with which each new machine fails.
    pub(crate) failure: Option<&'static str>,
    pub(super) running: BTreeMap<String, Machine>,
}

/// Writes the disk in `vhd` to `folder`, as `disk.raw`.
pub(super) fn unpack(vhd: &File, folder: &Path) {
    shell(
        folder,
        &format!(
            "qemu-img convert -f vpc -O raw /proc/{}/fd/{} disk.raw",
            std::process::id(),
            vhd.as_raw_fd()
        ),
    );
}

impl VirtualMachines {
    pub(super) fn start(
        &mut self,
        id: &str,
        machine: &Value,
        vhds: &BTreeMap<String, Arc<File>>,
    ) -> Result<(), Reply> {
        let (properties, system) = (&machine["properties"], &machine["properties"]["osProfile"]);
        let vhd = vhds
            .get(&text(&properties["storageProfile"]["imageReference"]["id"]))
            .ok_or_else(not_found)?;
        // The login must be a valid key, because trixie's cloud-init cannot hash a password.
        let key = text(&system["linuxConfiguration"]["ssh"]["publicKeys"][0]["keyData"]);
        assert!(system["adminPassword"].is_null());
        shell(Path::new("/"), &format!("ssh-keygen -l -f - <<<'{key}'"));
        require(
            properties["diagnosticsProfile"]["bootDiagnostics"]["enabled"] == true,
            409,
            "OperationNotAllowed",
        )?;
        let is_ampere = text(&properties["hardwareProfile"]["vmSize"]).ends_with("ps_v5");
        require(!is_ampere || properties["securityProfile"].is_null(), 400, "BadRequest")?;
        // Azure accepts other values, but those would leave the disk or the network card behind.
        let card = &properties["networkProfile"]["networkInterfaceConfigurations"][0]["properties"];
        assert!(
            properties["storageProfile"]["osDisk"]["deleteOption"] == "Delete"
                && card["deleteOption"] == "Delete"
        );
        let machine = Machine::start(
            platform::Cloud::Azure,
            self.behaviour,
            &from_base64(&text(&system["customData"])),
            |folder| {
                unpack(vhd, folder.path());
                // Without this field, the machine's disk has the size of the image.
                if let Some(size) = properties["storageProfile"]["osDisk"]["diskSizeGB"].as_u64() {
                    shell(folder.path(), &format!("truncate -s {size}G disk.raw"));
                }
                folder.path().join("disk.raw")
            },
        );
        self.started += 1;
        self.running.insert(id.to_owned(), machine);
        Ok(())
    }

    pub(super) fn diagnostics(&self, id: &str, call: &Call) -> Result<Reply, Reply> {
        require(self.running.contains_key(id), 404, "ResourceNotFound")?;
        Ok(Reply::json(
            &json!({ "serialConsoleLogBlobUri": format!("{}/console{id}?sig=secret", call.origin()) }),
        ))
    }

    pub(super) fn console(&mut self, path: &str) -> Result<Reply, Reply> {
        let printed = self
            .running
            .get_mut(&path["/console".len()..])
            .and_then(Machine::console)
            .ok_or_else(not_found)?;
        Ok(Reply::new(200, printed + "\0\0\0"))
    }
}
