//! Which parts of each container image are mirrored.

use clap::ArgAction;
use kbake_common::oci::Platform;
use kbake_release::MirrorOptions;

#[derive(clap::Args)]
pub(crate) struct PartOptions {
    /// Copy only this platform of a multi-architecture image, such as linux/amd64
    #[arg(long, value_name = "OS/ARCH", value_delimiter = ',')]
    platform: Vec<Platform>,
    /// Whether to copy each image's signatures, attestations and SBOMs too
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", default_value_t = true)]
    referrers: bool,
}

impl PartOptions {
    /// The options for a copy of these parts between registries.
    pub(crate) fn mirror_options(&self) -> MirrorOptions {
        MirrorOptions {
            platforms: self.platform.clone(),
            referrers: self.referrers,
            ..MirrorOptions::default()
        }
    }
}
