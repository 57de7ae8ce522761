//! The stages of a bake, which `image` calls in this order.
//!
//! | stage | does |
//! |---|---|
//! | [`resolve`] | Verifies the repositories, and chooses the packages. |
//! | [`preload`] | Gathers the container images that the node is to hold. |
//! | [`fetch`] | Downloads the packages, beside the next stage. |
//! | [`install`] | Has dpkg install them. |
//! | [`node`] | Adds Kubernetes, the runtime, the overlays and the scripts. |
//! | [`drivers`] | Builds and signs the kernel modules that the distro does not ship. |
//! | [`seal`] | Removes identity and residue. |
//! | [`disk`] | Writes the partitions, the boot loader and the file systems. |
//! | [`describe`] | Hashes and converts the disk, and writes the files beside it. |

pub(crate) mod describe;
pub(crate) mod disk;
pub(crate) mod drivers;
pub(crate) mod emulator;
pub(crate) mod fetch;
pub(crate) mod install;
pub(crate) mod node;
pub(crate) mod preload;
pub(crate) mod resolve;
pub(crate) mod seal;
pub(crate) mod shims;
