//! Which parts of each container image are mirrored.

use kbake_common::oci::Platform;
use kbake_release::Selection;
use schemars::JsonSchema;
use serde::Deserialize;

use super::values::Parsed;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PartOptions {
    /// Copy only this platform of a multi-architecture image, such as linux/amd64
    #[arg(long, value_name = "OS/ARCH", value_delimiter = ',')]
    platform: Vec<Parsed<Platform>>,
    /// Also copy each image's signatures, attestations and SBOMs
    #[arg(long)]
    pub(crate) referrers: bool,
}

impl PartOptions {
    pub(crate) fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection.platforms = self.platform.iter().map(Parsed::get).collect();
        selection.referrers = self.referrers;
        selection
    }
}
