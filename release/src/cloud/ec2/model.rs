//! EC2's replies as plain values, so that the code that decides needs none of the SDK's types.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kbake_common::image::{Firmware, Image};

use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{self, Label, Tags};

/// The tag that says whether `used` or `all` blocks of the disk were uploaded.
pub(super) const BLOCKS_TAG: &str = "kbake:blocks";
/// The tag that says whether an AMI boots from NVMe, for which EC2 has no attribute.
pub(super) const NVME_TAG: &str = "kbake:nvme";
/// The tag of a snapshot that kbake uploaded. Its value is a digest of the list of blocks.
pub(super) const UPLOAD_TAG: &str = "kbake:upload";
/// The tag of a snapshot that kbake copied from another region. Its value is the source AMI's id.
pub(super) const COPY_TAG: &str = "kbake:copy";

/// An AMI: what every cloud's images have, and what only EC2's do.
#[derive(Debug, Clone, Default)]
pub(super) struct Ami {
    pub(super) image: CloudImage,
    pub(super) boot: BootAttributes,
    pub(super) failure_reason: Option<String>,
}

impl Ami {
    /// Whether EC2 is still making it. A disabled AMI is not ready either, but never becomes so by waiting.
    pub(super) fn is_pending(&self) -> bool {
        matches!(&*self.image.state, "pending" | "transient")
    }

    pub(super) fn has_failed(&self) -> bool {
        self.image.readiness == Readiness::Failed
    }
}

/// The attributes of an AMI that decide which instance types can boot it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct BootAttributes {
    /// EC2's name for the architecture, such as `x86_64`.
    pub(super) architecture: String,
    pub(super) bios: bool,
    pub(super) uefi: bool,
    pub(super) ena: bool,
    pub(super) imdsv2: bool,
}

impl BootAttributes {
    /// Each attribute that is not as `wanted`, with both values, worded to follow "has".
    pub(super) fn differences(&self, wanted: &Self) -> Vec<String> {
        let pairs = self.described().into_iter().zip(wanted.described());
        let unequal = pairs.filter(|(found, wanted)| found != wanted);
        unequal
            .map(|((name, found), (_, wanted))| {
                format!("{name} {found} where the image needs {wanted}")
            })
            .collect()
    }

    /// EC2's name for the firmware that the AMI boots with.
    pub(super) fn boot_mode(&self) -> &'static str {
        match (self.bios, self.uefi) {
            (true, true) => "uefi-preferred",
            (false, true) => "uefi",
            (_, false) => "legacy-bios",
        }
    }

    /// Each attribute's name, and its value as EC2 shows it.
    fn described(&self) -> [(&'static str, &str); 4] {
        [
            ("the architecture", &self.architecture),
            ("the boot mode", self.boot_mode()),
            ("ENA support", if self.ena { "on" } else { "off" }),
            ("IMDSv2", if self.imdsv2 { "required" } else { "optional" }),
        ]
    }

    pub(super) fn of(image: &Image) -> Self {
        let hardware = &image.hardware;
        Self {
            architecture: image.architecture.platform().to_owned(),
            // An instance type that lacks UEFI would boot a signed image by BIOS, without Secure Boot.
            bios: hardware.boot_modes.contains(&Firmware::Bios) && !image.features.secure_boot,
            uefi: hardware.boot_modes.contains(&Firmware::Uefi),
            ena: hardware.ena,
            imdsv2: hardware.imdsv2,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Snapshot {
    pub(super) id: String,
    pub(super) description: String,
    /// `pending`, `completed` or `error`.
    pub(super) state: String,
    pub(super) failure_reason: Option<String>,
    pub(super) started: Option<Timestamp>,
    pub(super) encrypted: bool,
    pub(super) kms_key: Option<String>,
    pub(super) tags: Tags,
}

impl Snapshot {
    pub(super) fn is_complete(&self) -> bool {
        self.state == "completed"
    }

    pub(super) fn is_pending(&self) -> bool {
        self.state == "pending"
    }

    /// Whether kbake uploaded or copied it. Tags alone do not prove that, because users copy them to
    /// volumes and backups. So the description must match too, which cannot be changed after creation.
    pub(super) fn is_from_kbake(&self) -> bool {
        let is_upload = self.tags.contains_key(UPLOAD_TAG)
            && self.tags.get(label::NAME) == Some(&self.description);
        let is_copy = self.tags.contains_key(COPY_TAG)
            && self.description.starts_with("Copied for DestinationAmi");
        Label::read(&self.tags).is_some() && (is_upload || is_copy)
    }
}

/// Who an AMI or a snapshot is shared with: account ids, ARNs of organisations and units, and [`EVERYONE`].
pub(super) type Grantees = BTreeSet<String>;
pub(super) const EVERYONE: &str = "all";

/// The AMI that is wanted in one region.
#[derive(Debug, Clone, Default)]
pub(super) struct AmiSpec {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) boot: BootAttributes,
    pub(super) secure_boot: bool,
    pub(super) gibibytes: i32,
    pub(super) encrypt: bool,
    pub(super) kms_key: Option<String>,
    pub(super) tags: Tags,
    /// These always hold the real name, since an AMI with a temporary name hands its snapshot on.
    pub(super) snapshot_tags: Tags,
}

#[derive(Debug, Clone, Default)]
pub(super) struct InstanceType {
    pub(super) name: String,
    pub(super) architectures: Vec<String>,
    pub(super) bios: bool,
    pub(super) uefi: bool,
    pub(super) needs_ena: bool,
    pub(super) needs_nvme: bool,
    pub(super) is_current: bool,
    pub(super) cpus: u32,
    pub(super) mebibytes: u32,
}
