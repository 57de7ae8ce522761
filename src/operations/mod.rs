//! Work that joins the libraries, for a command and for a job of a release alike.

pub(crate) mod addons;
pub(crate) mod cluster;
pub(crate) mod hyperkube;
pub(crate) mod image;
pub(crate) mod image_list;
pub(crate) mod junit;
pub(crate) mod mirror;
pub(crate) mod preload;
