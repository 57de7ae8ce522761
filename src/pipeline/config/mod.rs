//! Reads `kbake.toml`.
//!
//! A table's keys are the flags of a clap type, which its [`section`] names. The [`reader`] splits
//! the file into tables and refuses unknown keys. A [`table`] has its placeholders filled, and is
//! then parsed by clap into one of the [`types`]. The [`schema`](mod@schema) is derived from the
//! same flags, and [`file`](mod@file) checks the file as a whole.

mod file;
mod reader;
mod schema;
mod section;
mod table;
mod types;
mod unknown_keys;

#[cfg(feature = "any-cloud")]
pub(crate) use self::file::ANY_VERSION;
pub(crate) use self::file::{
    Addons, Config, enter_folder_of, version_placeholders, without_secrets,
};
pub(crate) use self::schema::{key_names, schema};
pub(crate) use self::section::Section;
pub(crate) use self::table::{Position, Table};
pub(crate) use self::types::{AddonKeys, HyperkubeKeys, ImageKeys, TopKeys, parse_name};
