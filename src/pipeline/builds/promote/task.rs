//! What the user has asked of a promotion, which each of its steps needs.

use kbake_release::signing::PublicKey;
use kbake_release::{CopyOptions, Registries};

use super::site::Site;
use crate::pipeline::builds::stored_build::StoredBuild;
use crate::printer::Printer;

pub(crate) struct Task<'a> {
    pub(crate) build: &'a StoredBuild<'a>,
    pub(crate) site: &'a Site,
    pub(crate) registries: &'a Registries,
    /// The key that must have signed the build.
    pub(crate) key: Option<&'a PublicKey>,
    /// Whether the pointers may move to an older build or version.
    pub(crate) rollback: bool,
    pub(crate) options: CopyOptions,
    pub(crate) printer: &'a Printer,
}
