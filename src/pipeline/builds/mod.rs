//! `kbake builds`: works on published builds from their store alone, with no checkout and no bake.
//!
//! | module | job |
//! |---|---|
//! | [`promote`] | makes a build current in a store: promotion, rollback and the air gap |
//! | [`check`] | compares all that a build has published with its `release.json` |
//! | [`list`], [`prune`] | show a store's builds, and remove the old ones |
//! | [`image`] | downloads one node image of a build |
//! | [`stored_build`] | opens one build, and checks its signature |
//! | [`placement`] | where one store's copy of a build has its container images and machine images |
//! | [`record`], [`inventory`] | read `release.json`, and a store's listing |

pub(crate) mod check;
pub(crate) mod image;
mod inventory;
pub(crate) mod list;
mod placement;
pub(crate) mod promote;
pub(crate) mod prune;
mod record;
mod stored_build;

pub(crate) use self::inventory::Source;
pub(crate) use self::stored_build::StoredBuild;
