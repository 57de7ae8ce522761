//! Code that at least two of kbake's crates need.
//!
//! | modules | for |
//! |---|---|
//! | [`architecture`], [`digest`], [`provider`], [`reference`](mod@reference), [`size`] | values that are parsed from text |
//! | [`image`], [`oci`], [`stored`] | files that one crate writes and another reads |
//! | [`error`], [`setting`], [`progress`] | errors and progress reports, since a library never prints |
//! | [`atomic`], [`caller`], [`privacy`], [`scratch`], [`small_file`], [`sparse`], [`text`] | reading and writing files |
//! | `transfers`, `retry`, `http`, `download` | the limits, retries and HTTP set-up of every transfer, and the resumable download |

pub mod architecture;
pub mod atomic;
pub mod caller;
pub mod console;
pub mod digest;
#[cfg(feature = "net")]
pub mod download;
pub mod error;
#[cfg(feature = "net")]
pub mod http;
pub mod image;
pub mod maps;
pub mod oci;
pub mod privacy;
pub mod progress;
pub mod provider;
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
