//! `kbake.toml`.
//!
//! The [`reader`] cuts the file into tables, and checks their keys against each [`section`]. A
//! [`table`] has its blanks filled, and is then read by serde into one of the [`types`]. The
//! [`schema`](mod@schema) is derived from the same types. [`file`](mod@file) has the file as a whole.

mod file;
mod reader;
mod schema;
mod section;
mod table;
mod types;
mod unknown_keys;

#[cfg(feature = "any-cloud")]
pub(crate) use self::file::{ANY_VERSION, version_blanks};
pub(crate) use self::file::{Addons, Config, without_secrets};
pub(crate) use self::schema::{key_names, schema};
pub(crate) use self::section::Section;
pub(crate) use self::table::{Position, Table};
pub(crate) use self::types::{AddonKeys, HyperkubeKeys, ImageKeys, TopKeys};
