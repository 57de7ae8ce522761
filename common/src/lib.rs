//! What at least two of kbake's crates need.

pub mod atomic;
pub mod caller;
pub mod digest;
pub mod error;
#[cfg(feature = "net")]
pub mod http;
pub mod image;
pub mod maps;
pub mod oci;
pub mod progress;
pub mod reference;
#[cfg(feature = "net")]
pub mod retry;
pub mod size;
pub mod sparse;
pub mod stored;
#[cfg(feature = "net")]
pub mod task;

pub use crate::caller::cache_folder;
