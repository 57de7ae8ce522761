//! Work that needs more than one of the libraries, and that both a command and a release's job do.

pub(crate) mod addons;
pub(crate) mod cluster;
pub(crate) mod hyperkube;
pub(crate) mod image;
pub(crate) mod image_list;
pub(crate) mod junit;
pub(crate) mod mirror;
pub(crate) mod preload;
#[cfg(feature = "any-cloud")]
pub(crate) mod publish_checks;
pub(crate) mod verify_record;
