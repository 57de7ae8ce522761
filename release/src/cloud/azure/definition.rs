//! An image definition, which says what machines its versions run on. Most of that can never change.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::image::{Firmware, Image};
use kbake_common::reject;
use serde_json::{Value, json};

use super::settings::{LONGEST_NAME, is_legal};
use crate::cloud::rest::Publish;
use crate::cloud::rest::described::{items, text};
use crate::setting_names::DEFINITION;

/// `kbake-MINOR-DISTRO-ARCH`, so that `latest` stays within one minor version of Kubernetes.
pub(super) fn default_name(image: &Image) -> String {
    let minor = Vec::from_iter(image.kubernetes.version.split('.').take(2)).join(".");
    let (start, end) =
        (format!("kbake-{minor}-{}", image.distro), format!("-{}", image.architecture));
    let start = start.chars().map(|it| if is_legal(it) { it } else { '_' });
    start.take(LONGEST_NAME - end.len()).chain(end.chars()).collect()
}

/// Generation 2 boots by UEFI, and generation 1 by BIOS.
pub(super) fn generation(image: &Image) -> &'static str {
    if image.hardware.boot_modes.contains(&Firmware::Uefi) { "V2" } else { "V1" }
}

pub(super) fn architecture(image: &Image) -> &'static str {
    if image.architecture == Architecture::Arm64 { "Arm64" } else { "x64" }
}

pub(super) fn spec(image: &Image, secure_boot: bool, name: &str, location: &str) -> Value {
    let security = json!({ "name": "SecurityType", "value": "TrustedLaunchSupported" });
    let mut features = Vec::from_iter(secure_boot.then_some(security));
    if generation(image) == "V2" && image.hardware.nvme {
        features.push(json!({ "name": "DiskControllerTypes", "value": "SCSI, NVMe" }));
        features.push(json!({ "name": "IsAcceleratedNetworkSupported", "value": "True" }));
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

/// Fails if the image cannot be a version of the definition that is `there`.
pub(super) fn check(options: &Publish, there: &Value) -> Result<()> {
    let (image, name) = (&options.image, text(there, "/name"));
    let suits = match security_type(there) {
        None => !options.features.secure_boot,
        // Those that demand a kind of machine take nothing that is staged from a plain disk.
        Some(kind) => kind.starts_with("TrustedLaunch") && kind.ends_with("Supported"),
    };
    if !suits {
        reject!("the definition {name} has the security type {}, which does not suit this image", security_type(there).unwrap_or("Standard");
            "that cannot be changed: name another with {DEFINITION}");
    }
    // Each with what Azure takes it to be if it is left out.
    let demands = [
        ("osType", "", "Linux"),
        ("osState", "", "Generalized"),
        ("hyperVGeneration", "V1", generation(image)),
        ("architecture", "x64", architecture(image)),
    ];
    for (field, unless_given, needed) in demands {
        let given = there["properties"][field].as_str().unwrap_or(unless_given);
        if !given.eq_ignore_ascii_case(needed) {
            reject!("the definition {name} has the {field} {given}, and this image needs {needed}";
                "that cannot be changed: name another with {DEFINITION}");
        }
    }
    Ok(())
}

/// `None` for a definition that is for standard machines alone.
pub(super) fn security_type(definition: &Value) -> Option<&str> {
    let feature =
        items(definition, "/properties/features").iter().find(|it| it["name"] == "SecurityType")?;
    Some(text(feature, "/value")).filter(|it| !matches!(*it, "None" | "Standard"))
}
