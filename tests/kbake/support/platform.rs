//! What a guest sees of a cloud: its marks in SMBIOS, and a metadata service at the usual address.
//!
//! The services exist only inside QEMU's closed network. QEMU starts tests/clouds/metadata.py for each
//! connection, so nothing listens on the host.

use std::collections::BTreeMap;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use super::{Run, write};

/// QEMU forwards only addresses of the guest's own network. This one is wide enough to hold both
/// 169.254.169.254 and Azure's wire server, 168.63.129.16.
const NETWORK: &str = "net=168.0.0.0/7,host=168.63.0.2,dns=168.63.0.3";
/// The address that DHCP gives the guest.
pub(crate) const DHCP_ADDRESS: &str = "168.63.0.15";
/// QEMU's default for a guest's first card.
pub(crate) const MAC: &str = "52:54:00:12:34:56";

#[derive(Clone, Copy)]
pub(crate) enum Cloud {
    Ec2,
    OpenStack,
    Gce,
    Azure,
}

/// What a cloud knows about a machine.
#[derive(Default)]
pub(crate) struct Instance {
    pub(crate) name: String,
    pub(crate) user_data: Vec<u8>,
    /// The SSH key of the account `admin`.
    pub(crate) key: Option<String>,
    /// Further paths below EC2's `meta-data/`, with their values.
    pub(crate) ec2_extras: BTreeMap<String, String>,
}

/// The surroundings of one guest. It must outlive the guest.
pub(crate) struct Platform {
    /// Options for QEMU.
    pub(crate) options: Vec<String>,
    /// Settings for QEMU's user network.
    pub(crate) network: Vec<String>,
    folder: TempDir,
}

impl Platform {
    /// The network alone, for a platform that has no metadata service.
    pub(crate) fn without_service() -> Self {
        let network = vec![NETWORK.to_owned(), format!("dhcpstart={DHCP_ADDRESS}")];
        Self { options: Vec::new(), network, folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn of(cloud: Cloud, instance: &Instance) -> Self {
        let mut platform = Self::without_service();
        let description = json!({
            "name": instance.name,
            "user": "admin",
            "keys": instance.key.as_slice(),
            "mac": MAC,
            "address": DHCP_ADDRESS,
            "ec2_extras": instance.ec2_extras,
        });
        write(platform.folder.path().join("instance.json"), description.to_string());
        write(platform.folder.path().join("user-data"), &instance.user_data);

        let uuid = "ec2e1916-9099-7caf-fd21-012345abcdef";
        let (service, mark) = match cloud {
            Cloud::Ec2 => ("ec2", format!("type=1,serial={uuid},uuid={uuid}")),
            Cloud::OpenStack => ("openstack", "type=1,product=OpenStack Nova".into()),
            Cloud::Gce => ("gce", "type=1,product=Google Compute Engine".into()),
            Cloud::Azure => {
                platform.serve("168.63.129.16", "azure_wire_server");
                platform.insert_azure_cd(instance);
                platform.options.extend(["-uuid".into(), uuid.replace("ec2", "a20")]);
                ("azure", "type=3,asset=7783-7084-3265-9085-8269-3286-77".into())
            }
        };
        platform.serve("169.254.169.254", service);
        platform.options.extend(["-smbios".into(), mark]);
        platform
    }

    /// Has QEMU connect the guest's calls to `address`, which has a port, with a new run of `command`.
    pub(crate) fn forward(&mut self, address: &str, command: &str) {
        self.network.push(format!("guestfwd=tcp:{address}-cmd:{command}"));
    }

    /// A line with the status, the method and the path of each request so far.
    pub(crate) fn requests(&self) -> String {
        fs_err::read_to_string(self.folder.path().join("requests")).unwrap()
    }

    fn serve(&mut self, address: &str, service: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clouds/metadata.py");
        let command = format!("python3 -S '{script}' {service} '{}'", self.folder.path().display());
        self.forward(&format!("{address}:80"), &command);
    }

    /// Azure passes the user data on a CD, and not through its service.
    fn insert_azure_cd(&mut self, Instance { name, user_data, .. }: &Instance) {
        let environment = format!(
            "<Environment xmlns='http://schemas.dmtf.org/ovf/environment/1'>
             <ProvisioningSection xmlns='{SCHEMA}'><LinuxProvisioningConfigurationSet>
               <HostName>{name}</HostName><UserName>admin</UserName><CustomData>{}</CustomData>
               <DisableSshPasswordAuthentication>true</DisableSshPasswordAuthentication>
             </LinuxProvisioningConfigurationSet></ProvisioningSection>
             <PlatformSettingsSection xmlns='{SCHEMA}'><PlatformSettings/></PlatformSettingsSection>
             </Environment>",
            BASE64_STANDARD.encode(user_data),
            SCHEMA = "http://schemas.microsoft.com/windowsazure",
        );
        let file = write(self.folder.path().join("ovf-env.xml"), environment);
        let cd = self.folder.path().join("cd.iso");
        Command::new("genisoimage").args(["-udf", "-J", "-o"]).arg(&cd).arg(file).succeeds();
        self.options.extend(["-cdrom".into(), cd.display().to_string()]);
    }
}
