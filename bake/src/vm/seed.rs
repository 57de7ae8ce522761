//! The NoCloud seed that tells cloud-init what a guest is: a FAT volume labelled CIDATA.

use std::io::Write;

use anyhow::Result;
use kbake_common::size::MIB;
use serde_json::{Value, json};

use super::disk::Disk;

/// The settings for cloud-init. They are written as JSON, which is valid YAML with no quoting
/// pitfalls.
pub struct Seed {
    hostname: String,
    user_data: Value,
    network: Option<Value>,
}

impl Seed {
    /// A seed for a machine that gets its address by DHCP. `user_data` is a cloud-config.
    pub fn new(hostname: &str, user_data: Value) -> Self {
        Self { hostname: hostname.to_owned(), user_data, network: None }
    }

    /// Uses this cloud-init network configuration in place of DHCP.
    pub fn with_network(self, network: Value) -> Self {
        Self { network: Some(network), ..self }
    }

    /// An entry of `write_files` for a script that runs at the end of every boot.
    pub(crate) fn per_boot_script(text: &str) -> Value {
        Self::script("/var/lib/cloud/scripts/per-boot/kbake-verify", text)
    }

    /// An entry of `write_files` for a script.
    pub(crate) fn script(path: &str, text: &str) -> Value {
        json!({ "path": path, "content": text, "permissions": "0755" })
    }

    /// Writes the seed to a new disk.
    pub fn write(&self) -> Result<Disk> {
        let meta_data = json!({ "instance-id": self.hostname, "local-hostname": self.hostname });
        let mut files = vec![
            ("meta-data", meta_data.to_string()),
            ("user-data", format!("#cloud-config\n{}\n", self.user_data)),
        ];
        files.extend(self.network.iter().map(|network| ("network-config", network.to_string())));

        let disk = Disk::blank(2 * MIB)?;
        let label = fatfs::FormatVolumeOptions::new().volume_label(*b"cidata     ");
        fatfs::format_volume(disk.file(), label)?;
        let volume = fatfs::FileSystem::new(disk.file(), fatfs::FsOptions::new())?;
        for (name, text) in files {
            volume.root_dir().create_file(name)?.write_all(text.as_bytes())?;
        }
        volume.unmount()?;
        Ok(disk)
    }
}
