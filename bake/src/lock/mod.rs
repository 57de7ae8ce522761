//! `kbake.lock`: every input of one image, by version and hash.
//!
//! Released locks must keep fitting. So no field of a type in [`file`](mod@file), or of one that it
//! holds, may be renamed or moved, and [`digests`] alone decides how an input is hashed.

pub(crate) mod digests;
mod disk_size;
mod file;
mod fit;

pub use self::disk_size::DiskSize;
pub use self::file::Lock;
pub(crate) use self::file::{AptSource, Kubernetes, Requested, Resolved, TARBALL};
pub use self::fit::{Change, LockMismatch};
pub(crate) use self::fit::{changes, named_for_users};
