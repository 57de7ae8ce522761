//! The clouds that a release can publish its images to.

#[cfg(feature = "rest-cloud")]
mod cloud;
#[cfg(feature = "aws")]
mod ec2;

use crate::pipeline::target::TargetKind;

pub(crate) static ALL: &[TargetKind] = &[
    #[cfg(feature = "aws")]
    ec2::KIND,
    #[cfg(not(feature = "aws"))]
    TargetKind::lacking("aws", "ami", "amis"),
    #[cfg(feature = "openstack")]
    cloud::OPENSTACK,
    #[cfg(not(feature = "openstack"))]
    TargetKind::lacking("openstack", "openstack", "openstack"),
    #[cfg(feature = "gce")]
    cloud::GCE,
    #[cfg(not(feature = "gce"))]
    TargetKind::lacking("gce", "gce", "gce"),
    #[cfg(feature = "azure")]
    cloud::AZURE,
    #[cfg(not(feature = "azure"))]
    TargetKind::lacking("azure", "azure", "azure"),
];
