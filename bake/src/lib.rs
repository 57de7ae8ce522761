//! Bakes Kubernetes node images from Debian archives, and verifies them by booting.
//!
//! [`Plan::new`] checks a [`Request`] and [`Plan::run`] bakes it. A program that uses either must
//! call [`run_if_sandbox`] first thing in `main`.
//!
//! A module imports only from its own row and the rows below.
//!
//! | modules | hold |
//! |---|---|
//! | `verify`, `shell`, `diff`, `doctor`, `hyperkube`, `packages` | the commands other than the bake itself |
//! | `vm` | running guests under QEMU |
//! | `image` | the request, the plan, the list of stages and the output folder |
//! | `changelogs` | the CVEs that an upgrade of packages fixes |
//! | `stages` | each stage of a bake |
//! | `lock`, `formats` | `kbake.lock`, and the formats of a disk |
//! | `kubernetes`, `recipe`, `debian`, `image_archive`, `saved_images` | reading and checking the inputs |
//! | `context`, `download`, `sandbox`, `cache` | the services that the stages use |
//! | `ext4`, `software` | how a tree is written into a file system, and what is installed in it |
//! | `host`, `unpack`, `data`, `identity`, `urls`, `setting_names` | this machine, and small helpers |

mod cache;
mod changelogs;
mod context;
mod data;
mod debian;
pub mod diff;
pub mod doctor;
mod download;
mod ext4;
mod formats;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod hyperkube;
mod identity;
mod image;
mod image_archive;
mod kubernetes;
mod lock;
mod packages;
mod recipe;
mod sandbox;
mod saved_images;
mod setting_names;
mod shell;
mod software;
mod stages;
mod unpack;
mod urls;
mod verify;
// Public only for kbake's own tests, and free to change.
#[doc(hidden)]
pub mod vm;

pub use crate::cache::{Inventory, Pruning, Tally, prune_cache};
pub use crate::changelogs::Fixes;
pub use crate::formats::{Format, RawDisk};
pub use crate::hyperkube::{Hyperkube, HyperkubeLock};
pub use crate::image::{Baked, Plan, Request, Summary};
pub use crate::kubernetes::{ResolvedKubernetes, SourceCode, kubeadm_images, resolve_kubernetes};
pub use crate::lock::{Change, DiskSize, Lock, LockMismatch};
pub use crate::packages::{PackageQuery, PackageUpdate, UpdateSearch};
pub use crate::recipe::{Distro, distros};
pub use crate::sandbox::run_if_sandbox;
pub use crate::saved_images::unpack_images;
pub use crate::shell::run_shell;
pub use crate::stages::node::OwnValues;
pub use crate::stages::preload::Pull;
pub use crate::verify::{
    Addon, BootTime, Check, Cluster, MissingImages, Timed, Verdict, Verification,
    check_without_booting,
};
