//! Tests of the built binary, in one executable so that they link once and share images.

mod addons;
#[cfg(feature = "aws")]
mod amis;
#[cfg(all(feature = "aws", feature = "azure", feature = "gce", feature = "openstack"))]
mod clouds;
mod clusters;
mod downloads;
mod images;
mod manual;
mod provisioners;
mod releases;
mod support;
mod transfers;
