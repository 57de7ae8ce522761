//! Azure as a target: versions in a Compute Gallery, made from a disk that is uploaded directly,
//! with the gallery's `latest` as the pointer.

mod arm;
mod definition;
mod disk;
mod gallery;
mod machines;
mod pages;
mod settings;
mod staging;
mod versions;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::transfers::Transfers;

use self::arm::Arm;
use self::gallery::Gallery;
pub use self::settings::Azure;
use super::rest::Images;
use crate::environment::variable;
use crate::setting_names::SUBSCRIPTION;

impl Azure {
    /// Reads the credentials, and contacts nothing yet. The disk is to be a fixed VHD.
    pub fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let Some(subscription) =
            self.subscription.clone().or_else(|| variable(&["AZURE_SUBSCRIPTION_ID"]))
        else {
            reject!("no subscription is named"; "give {SUBSCRIPTION}, or set AZURE_SUBSCRIPTION_ID");
        };
        let arm = Arm::new(transfers, subscription.trim(), self)?;
        Ok(Images::new(transfers, vec![Box::new(Gallery::new(arm, self.clone()))]))
    }
}
