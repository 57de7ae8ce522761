//! Where images go in OpenStack, GCE and Azure, and what they are like. Each cloud has a file.

#[cfg(feature = "azure")]
pub(crate) mod azure;
#[cfg(feature = "gce")]
pub(crate) mod gce;
mod interface;
#[cfg(feature = "openstack")]
pub(crate) mod openstack;
mod pair;

pub(crate) use self::interface::{Cloud, Options};
