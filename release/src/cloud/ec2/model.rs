//! What EC2 knows, as plain values that decisions can be made from.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kbake_common::image::{Firmware, Image};

use crate::cloud::label::{Label, TESTED, Tags};

#[derive(Debug, Clone, Default)]
pub(super) struct Ami {
    pub(super) id: String,
    pub(super) name: String,
    /// EC2's word, such as `pending`.
    pub(super) state: String,
    /// Why it failed.
    pub(super) reason: Option<String>,
    pub(super) registered: Option<Timestamp>,
    pub(super) deprecated: Option<Timestamp>,
    pub(super) public: bool,
    /// Against deregistration.
    pub(super) protected: bool,
    pub(super) traits: Traits,
    /// A pending image may not name them yet.
    pub(super) snapshots: Vec<String>,
    pub(super) tags: Tags,
}

impl Ami {
    pub(super) fn label(&self) -> Option<Label> {
        Label::read(&self.tags)
    }

    pub(super) fn is_available(&self) -> bool {
        self.state == "available"
    }

    pub(super) fn is_tested(&self) -> bool {
        self.tags.contains_key(TESTED)
    }

    pub(super) fn is_pending(&self) -> bool {
        matches!(&*self.state, "pending" | "transient")
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(&*self.state, "failed" | "error" | "invalid")
    }
}

/// The attributes that decide where and how an image boots.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Traits {
    /// Such as `x86_64`.
    pub(super) architecture: String,
    pub(super) bios: bool,
    pub(super) uefi: bool,
    pub(super) ena: bool,
    pub(super) imdsv2: bool,
}

impl Traits {
    pub(super) fn of(image: &Image) -> Self {
        let hardware = &image.hardware;
        Self {
            architecture: image.architecture.platform().to_owned(),
            bios: hardware.boot_modes.contains(&Firmware::Bios),
            uefi: hardware.boot_modes.contains(&Firmware::Uefi),
            ena: hardware.ena,
            imdsv2: hardware.imdsv2,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Snapshot {
    pub(super) id: String,
    /// `pending`, `completed` or `error`.
    pub(super) state: String,
    pub(super) reason: Option<String>,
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
}

/// Accounts' ids, the ARNs of organisations and units, and [`EVERYONE`].
pub(super) type Audience = BTreeSet<String>;
pub(super) const EVERYONE: &str = "all";

/// An image, as it is to be in one region.
#[derive(Debug, Clone, Default)]
pub(super) struct ImageSpec {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) traits: Traits,
    pub(super) secure_boot: bool,
    pub(super) gibibytes: i32,
    pub(super) encrypt: bool,
    pub(super) kms_key: Option<String>,
    pub(super) tags: Tags,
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
