//! Root trees in private namespaces, held by a child process.
//!
//! A tree lives in memory that only the child has mounted, and the child is the first process of
//! its PID namespace. It exits when its standard input closes, which happens however kbake ends.
//! The kernel then kills what it started and frees the trees, so there is never anything to clean.

mod connection;
mod descriptors;
mod entry;
pub(crate) mod ids;
mod protocol;
mod rights;
mod root;
mod tar_writer;
mod worker;

pub(crate) use self::connection::Sandbox;
pub(crate) use self::entry::{Entry, Kind};
pub(crate) use self::protocol::{PublicDigests, Secret};
pub(crate) use self::root::Root;
pub(crate) use self::tar_writer::{Body, TarWriter, XATTR_PREFIX};
pub use self::worker::run_if_sandbox;
