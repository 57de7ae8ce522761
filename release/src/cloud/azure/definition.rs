//! An image definition, which says what kind of machine its versions run on. Azure lets little of
//! that change once the definition exists.

use anyhow::Result;
use itertools::Itertools;
use kbake_common::architecture::Architecture;
use kbake_common::image::{Firmware, Image};
use kbake_common::reject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arm::Resource;
use super::settings::{LONGEST_NAME, is_name_character};
use crate::setting_names::DEFINITION;

const SECURITY_TYPE: &str = "SecurityType";
const DISK_CONTROLLERS: &str = "DiskControllerTypes";
const ACCELERATED_NETWORK: &str = "IsAcceleratedNetworkSupported";

pub(super) type Definition = Resource<DefinitionProperties>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DefinitionProperties {
    os_type: String,
    os_state: String,
    hyper_v_generation: Option<String>,
    architecture: Option<String>,
    #[serde(default)]
    features: Vec<NamedValue>,
}

/// A feature of a definition, or a capability of a machine size.
#[derive(Deserialize)]
pub(super) struct NamedValue {
    name: String,
    value: String,
}

/// The value called `name`, in any letter case.
pub(super) fn value_of<'a>(values: &'a [NamedValue], name: &str) -> Option<&'a str> {
    values.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(|entry| &*entry.value)
}

/// `kbake-MINOR-DISTRO-ARCH`, so that `latest` stays within one minor version of Kubernetes.
/// Signed images need another security type, so their definition's name ends in `-secureboot`.
pub(super) fn default_name(image: &Image, secure_boot: bool) -> String {
    let minor = image.kubernetes.version.split('.').take(2).join(".");
    let start = format!("kbake-{minor}-{}", image.distro);
    let start = start.replace(|character| !is_name_character(character), "_");
    let end = format!("-{}{}", image.architecture, if secure_boot { "-secureboot" } else { "" });
    start.chars().take(LONGEST_NAME - end.len()).chain(end.chars()).collect()
}

/// The Hyper-V generation: 2 boots by UEFI, and 1 by BIOS.
pub(super) fn generation(image: &Image) -> &'static str {
    if image.hardware.boot_modes.contains(&Firmware::Uefi) { "V2" } else { "V1" }
}

pub(super) fn architecture(image: &Image) -> &'static str {
    if image.architecture == Architecture::Arm64 { "Arm64" } else { "x64" }
}

/// The hardware that a definition declares. Azure refuses a source disk that declares less.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Capabilities {
    pub(super) nvme: bool,
    pub(super) accelerated_network: bool,
}

impl Capabilities {
    /// What kbake declares in a new definition for `image`.
    pub(super) fn of_image(image: &Image) -> Self {
        let is_modern = generation(image) == "V2" && image.hardware.nvme;
        Self { nvme: is_modern, accelerated_network: is_modern }
    }
}

/// The request that creates the definition `name` for images like `image`.
pub(super) fn spec(
    image: &Image,
    capabilities: Capabilities,
    trusted_launch: bool,
    name: &str,
    location: &str,
) -> Value {
    let mut features = Vec::new();
    if trusted_launch {
        features.push(json!({ "name": SECURITY_TYPE, "value": "TrustedLaunchSupported" }));
    }
    if capabilities.nvme {
        features.push(json!({ "name": DISK_CONTROLLERS, "value": "SCSI, NVMe" }));
    }
    if capabilities.accelerated_network {
        features.push(json!({ "name": ACCELERATED_NETWORK, "value": "True" }));
    }
    json!({
        "location": location,
        "properties": {
            "osType": "Linux",
            "osState": "Generalized",
            "hyperVGeneration": generation(image),
            "architecture": architecture(image),
            "identifier": { "publisher": "kbake", "offer": "kubernetes", "sku": name },
            "features": features,
        },
    })
}

impl Definition {
    /// `None` for a definition that is only for standard machines.
    pub(super) fn security_type(&self) -> Option<&str> {
        value_of(&self.properties().features, SECURITY_TYPE)
            .filter(|value| !matches!(*value, "None" | "Standard"))
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let has = |name, word| {
            value_of(&self.properties().features, name)
                .is_some_and(|value| value.to_lowercase().contains(word))
        };
        Capabilities {
            nvme: has(DISK_CONTROLLERS, "nvme"),
            accelerated_network: has(ACCELERATED_NETWORK, "true"),
        }
    }

    /// Fails if machines of this definition's security type could not boot the image.
    pub(super) fn check_security_type(&self, is_signed: bool) -> Result<()> {
        let problem = match self.security_type() {
            None if is_signed => "its machines cannot use this image's Secure Boot",
            None => return Ok(()),
            // Types without `Supported` take only images that were captured from such a machine.
            Some(kind) if !(kind.starts_with("TrustedLaunch") && kind.ends_with("Supported")) => {
                "it takes no uploaded disk"
            }
            Some(_) if is_signed => return Ok(()),
            // Azure's tools start Trusted Launch machines by default wherever a definition allows it.
            Some(_) => "its Trusted Launch machines cannot boot an image without Secure Boot",
        };
        let kind = self.security_type().unwrap_or("Standard");
        reject!("the definition {} has the security type {kind}, so {problem}", self.name;
            "give {DEFINITION} with a new name, and kbake creates a definition that suits the image")
    }

    /// Fails if this definition is for another system or other hardware than `image` has.
    pub(super) fn check_hardware(&self, image: &Image) -> Result<()> {
        let own = self.properties();
        let declares_nvme = self.capabilities().nvme && !image.hardware.nvme;
        let comparisons = [
            ("osType", &*own.os_type, "Linux"),
            ("osState", &*own.os_state, "Generalized"),
            (
                "hyperVGeneration",
                own.hyper_v_generation.as_deref().unwrap_or("V1"),
                generation(image),
            ),
            ("architecture", own.architecture.as_deref().unwrap_or("x64"), architecture(image)),
            ("disk controller", if declares_nvme { "NVMe" } else { "SCSI" }, "SCSI"),
        ];
        for (field, present, needed) in comparisons {
            if !present.eq_ignore_ascii_case(needed) {
                reject!("the definition {} has the {field} {present}, and this image needs {needed}", self.name;
                    "give {DEFINITION} with a new name, and kbake creates a definition that suits the image");
            }
        }
        Ok(())
    }
}
