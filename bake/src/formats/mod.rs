//! The formats of a disk. The stages write the [`raw`] one, and each other is converted from it.
//!
//! | file | does |
//! |---|---|
//! | [`open`] | Gives the disk in the format that a cloud wants. |
//! | [`restore`] | Gets the raw disk back in a folder that came without it. |
//! | [`list`] | Names the formats, and ties each to its file below. |
//! | [`zst`], [`qcow2`], [`vhd`], [`gce`], [`ova`] | Write one format, and read what they have written. |
//! | [`source`] | Hands them the raw disk in pieces, on all cores. |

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
pub(crate) use self::source::Source;
