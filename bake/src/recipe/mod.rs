//! A distro as data: what to install from where, and which files to add.

mod checks;
mod complete;
mod distros;
mod engine;
mod file;
mod origin;
mod package_set;
mod released;
mod repositories;
mod variant;

pub(crate) use self::complete::{Recipe, RuntimeRecipe};
pub(crate) use self::distros::has_passed;
pub use self::distros::{Distro, distros};
pub(crate) use self::engine::Engine;
pub(crate) use self::origin::Origin;
pub(crate) use self::package_set::PackageSet;
pub(crate) use self::released::Released;
pub(crate) use self::variant::Variant;
