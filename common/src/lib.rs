//! What at least two of kbake's crates need.
//!
//! | modules | for |
//! |---|---|
//! | [`digest`], [`reference`](mod@reference), [`size`] | values with a syntax of their own |
//! | [`image`], [`oci`], [`stored`] | files that one crate writes and another reads |
//! | [`error`], [`setting`], [`progress`] | telling the caller things, as no library prints |
//! | [`atomic`], [`caller`], [`privacy`], [`scratch`], [`small_file`], [`sparse`], [`text`] | reading and writing files |
//! | `transfers`, `retry`, `http` | the limits and the policy of every download and upload |

pub mod architecture;
pub mod atomic;
pub mod caller;
pub mod console;
pub mod digest;
pub mod error;
#[cfg(feature = "net")]
pub mod http;
pub mod image;
pub mod maps;
pub mod oci;
pub mod privacy;
pub mod progress;
pub mod reference;
#[cfg(feature = "net")]
pub mod retry;
pub mod scratch;
pub mod setting;
pub mod size;
pub mod small_file;
pub mod sparse;
pub mod stored;
#[cfg(feature = "net")]
pub mod task;
pub mod text;
#[cfg(feature = "net")]
pub mod transfers;
