//! Amazon's registry, whose passwords and repositories come from an API of its own.

mod address;
#[cfg(feature = "aws")]
mod api;
#[cfg(not(feature = "aws"))]
#[path = "absent.rs"]
mod api;

pub(super) use self::address::Address;
pub(crate) use self::api::Ecr;
