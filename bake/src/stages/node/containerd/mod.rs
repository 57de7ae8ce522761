//! containerd's settings: merges the overlays' drop-ins, and has containerd check the result.

mod check;
mod drop_ins;
mod settings;

pub(super) use self::check::check;
pub(super) use self::drop_ins::{DropIns, merge};
pub(super) use self::settings::CONFIG;
