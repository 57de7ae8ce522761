//! The platforms for which an image can have extra packages and settings.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// A platform that needs more of a node than the default image has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum Provider {
    /// EC2 under Cluster API.
    Aws,
    /// VMware vSphere.
    Vsphere,
    /// Proxmox VE.
    Proxmox,
    /// Physical servers, and virtual machines that emulate their devices.
    Metal,
}

impl Provider {
    /// Every provider, in the order in which they are listed.
    pub const ALL: [Self; 4] = [Self::Aws, Self::Vsphere, Self::Proxmox, Self::Metal];
}

/// A set of providers. It is stored as a list in a fixed order, so that the order of the flags
/// changes no output.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Provider>", into = "Vec<Provider>")]
pub struct Providers([bool; Provider::ALL.len()]);

impl Providers {
    /// Whether `provider` is in the set.
    pub fn contains(self, provider: Provider) -> bool {
        self.0[provider as usize]
    }

    /// Whether the set has no provider.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The providers in the set.
    pub fn iter(self) -> impl Iterator<Item = Provider> {
        Provider::ALL.into_iter().filter(move |&provider| self.contains(provider))
    }
}

impl Extend<Provider> for Providers {
    fn extend<I: IntoIterator<Item = Provider>>(&mut self, providers: I) {
        for provider in providers {
            self.0[provider as usize] = true;
        }
    }
}

impl From<Vec<Provider>> for Providers {
    fn from(list: Vec<Provider>) -> Self {
        Self(Provider::ALL.map(|provider| list.contains(&provider)))
    }
}

impl From<Providers> for Vec<Provider> {
    fn from(providers: Providers) -> Self {
        providers.iter().collect()
    }
}

/// The names with commas between them, or `none`.
impl fmt::Display for Providers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("none");
        }
        f.write_str(&self.iter().map(|provider| provider.into_str()).join(","))
    }
}
