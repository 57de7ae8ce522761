//! The clouds that kbake publishes to. Each has a file with its flags, which are also the keys of its
//! table in `kbake.toml`. The commands in `commands/cloud`, and the release's job here, serve them all.

#[cfg(feature = "azure")]
pub(crate) mod azure;
#[cfg(feature = "aws")]
pub(crate) mod ec2;
#[cfg(feature = "gce")]
pub(crate) mod gce;
#[cfg(feature = "any-cloud")]
pub(crate) mod interface;
#[cfg(feature = "rest-cloud")]
mod key_value;
#[cfg(feature = "openstack")]
pub(crate) mod openstack;
#[cfg(feature = "any-cloud")]
pub(crate) mod publish_flags;
#[cfg(feature = "any-cloud")]
mod recorded_image;
#[cfg(feature = "any-cloud")]
mod release_job;

use crate::pipeline::config::Section;
use crate::pipeline::target::TargetKind;

/// Every cloud that `kbake.toml` can have a table for, including those that this build leaves out.
pub(crate) static ALL: &[TargetKind] = &[
    #[cfg(feature = "aws")]
    release_job::kind::<ec2::Ec2>(),
    #[cfg(not(feature = "aws"))]
    TargetKind::lacking("aws", "ami", "amis"),
    #[cfg(feature = "openstack")]
    release_job::kind::<openstack::OpenStack>(),
    #[cfg(not(feature = "openstack"))]
    TargetKind::lacking("openstack", "openstack", "openstack"),
    #[cfg(feature = "gce")]
    release_job::kind::<gce::Gce>(),
    #[cfg(not(feature = "gce"))]
    TargetKind::lacking("gce", "gce", "gce"),
    #[cfg(feature = "azure")]
    release_job::kind::<azure::Azure>(),
    #[cfg(not(feature = "azure"))]
    TargetKind::lacking("azure", "azure", "azure"),
];

/// The clouds' tables.
pub(crate) fn sections() -> Vec<Section> {
    ALL.iter().map(|kind| kind.section).collect()
}
