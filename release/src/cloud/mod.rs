//! Turns a baked disk into a machine image in a cloud, and lists, tests and prunes those images.
//!
//! Each of those jobs is written once, as a method of [`Images`]. A cloud's folder supplies only
//! that cloud's calls, by implementing the trait in `interface`.
//!
//! | module | job |
//! |---|---|
//! | `publish` | check, import, test, copy to other regions, and share |
//! | `trial` | start a machine from an image, read its verdict, and remove it |
//! | `trial_record` | remember beside the disk that it has not passed a trial |
//! | `pointer` | move the name under which users find the current image |
//! | `list`, `prune` | show kbake's images, and remove the old ones |
//! | `publication` | the result of publishing, and the file that stores it |
//!
//! A *place* is where a cloud keeps a set of images: a region of EC2 or OpenStack, a project of
//! GCE, or a gallery of Azure.

#[cfg(feature = "azure")]
mod azure;
mod cloud_image;
#[cfg(feature = "aws")]
pub mod ec2;
#[cfg(feature = "gce")]
mod gce;
mod images;
mod interface;
mod label;
mod list;
mod local_image;
#[cfg(feature = "openstack")]
mod openstack;
mod pointer;
mod prune;
mod publication;
mod publish;
mod raw_disk;
mod state;
mod test_image;
mod trial;
mod trial_record;

#[cfg(feature = "azure")]
pub use self::azure::Azure;
#[cfg(feature = "gce")]
pub use self::gce::Gce;
pub use self::images::{Images, Settings};
pub use self::label::Label;
pub use self::list::ListedImage;
pub use self::local_image::{Overrides, Publish};
#[cfg(feature = "openstack")]
pub use self::openstack::{OpenStack, Visibility};
pub use self::prune::{PruneRules, PrunedItem};
pub use self::publication::{PlaceResult, Publication, ResultFile};
pub use self::raw_disk::RawDiskFile;
pub use self::state::State;
pub use self::trial::{DEFAULT_TRIAL_TIMEOUT, TrialResult};
pub use crate::wait::DEFAULT_WAIT;
