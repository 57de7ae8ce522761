//! Runs virtual machines under QEMU, for `verify` and for kbake's own tests.
//!
//! A [`Machine`] is put together from [`Disk`]s and a network card, and started as a [`Guest`]. A
//! guest cannot reach any network outside QEMU, and is killed when the process that started it
//! ends.

mod agent;
mod console;
mod disk;
mod firmware;
mod guest;
mod machine;
mod network;
mod qemu;
mod seed;
mod speed_test;

pub(crate) use self::agent::{Agent, Https};
pub use self::console::End;
pub use self::disk::Disk;
pub(crate) use self::firmware::Uefi;
pub use self::guest::Guest;
pub use self::machine::Machine;
pub(crate) use self::network::{Card, private_network};
pub use self::qemu::Qemu;
pub use self::seed::Seed;
