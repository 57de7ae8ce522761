//! The variant of a recipe that a bake asks for, and the `[when]` conditions that it turns on.

use kbake_common::architecture::Architecture;
use kbake_common::image::Features;
use kbake_common::provider::Provider;
use serde::Deserialize;

use super::Released;

/// The options that select a recipe's `[when]` tables. Without an architecture, the recipe's
/// default is used.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Variant {
    pub(crate) architecture: Option<Architecture>,
    pub(crate) features: Features,
    /// Take the built-in recipes and keys of this earlier version of kbake.
    pub(crate) released: Option<Released>,
}

/// A condition under `[when]`. Their tables are merged into a recipe in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Condition {
    Amd64,
    Arm64,
    SecureBoot,
    Harden,
    Aws,
    Vsphere,
    Proxmox,
    Metal,
    Nvidia,
}

impl From<Provider> for Condition {
    fn from(provider: Provider) -> Self {
        match provider {
            Provider::Aws => Self::Aws,
            Provider::Vsphere => Self::Vsphere,
            Provider::Proxmox => Self::Proxmox,
            Provider::Metal => Self::Metal,
        }
    }
}

impl Variant {
    pub(crate) fn of(architecture: Architecture) -> Self {
        Self { architecture: Some(architecture), ..Self::default() }
    }

    pub(super) fn meets(self, condition: Condition) -> bool {
        match condition {
            Condition::Amd64 => self.architecture == Some(Architecture::Amd64),
            Condition::Arm64 => self.architecture == Some(Architecture::Arm64),
            Condition::SecureBoot => self.features.secure_boot,
            Condition::Harden => self.features.hardened,
            Condition::Nvidia => self.features.nvidia,
            Condition::Aws | Condition::Vsphere | Condition::Proxmox | Condition::Metal => {
                self.features.providers.iter().any(|provider| condition == provider.into())
            }
        }
    }
}
