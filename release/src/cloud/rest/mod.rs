//! OpenStack, GCE and Azure behind one interface. Each supplies the calls of [`Cloud`].

mod images;
mod interface;
mod local_image;
mod point;
mod prune;
mod publication;
mod publish;

pub use self::images::{Images, Listed};
pub(super) use self::interface::{Cloud, CloudImage, Readiness, await_ready};
pub(super) use self::local_image::LocalImage;
pub use self::local_image::Publish;
#[cfg(any(feature = "gce", feature = "openstack"))]
pub(super) use self::local_image::gibibytes;
pub(super) use self::local_image::has_secure_boot;
pub use self::prune::Pruned;
pub use self::publication::{Publication, Published};
