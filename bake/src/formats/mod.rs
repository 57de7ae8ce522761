//! The file formats of a disk. A bake writes the [`raw`] one, and converts it to the others.
//!
//! | file | does |
//! |---|---|
//! | [`open`] | Opens the disk in the format that a cloud needs, converting it if necessary. |
//! | [`restore`] | Restores the raw disk from another format, for a folder that lacks it. |
//! | [`list`] | Lists the formats, with the functions that write and read each. |
//! | [`zst`], [`qcow2`], [`vhd`], [`gce`], [`ova`] | Each writes one format and reads it back. |
//! | [`source`] | Reads the raw disk in pieces, on all cores, for those writers. |

mod gce;
mod list;
mod open;
mod ova;
mod qcow2;
pub(crate) mod raw;
mod restore;
mod source;
#[cfg(test)]
mod tests;
mod vhd;
mod zst;

pub(crate) use self::list::ALL;
pub use self::list::Format;
pub use self::restore::RawDisk;
pub(crate) use self::source::DiskReader;
