//! Publishes images to Azure, as versions in a Compute Gallery. The pointer is a definition's `latest`.

mod arm;
mod definition;
mod disk;
mod gallery;
mod latest;
mod machines;
mod naming;
mod pages;
mod settings;
mod staging;
mod usage;
mod versions;

use anyhow::Result;
use kbake_common::reject;
use kbake_common::transfers::Transfers;

use self::arm::Arm;
use self::gallery::Gallery;
pub use self::settings::Azure;
use super::images::{Images, Settings};
use crate::environment::variable;
use crate::setting_names::SUBSCRIPTION;

impl Settings for Azure {
    /// A client for the gallery. This reads the credentials, but sends no request.
    fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let Some(subscription) =
            self.subscription.clone().or_else(|| variable(&["AZURE_SUBSCRIPTION_ID"]))
        else {
            reject!("no Azure subscription was given"; "give {SUBSCRIPTION}, or set AZURE_SUBSCRIPTION_ID");
        };
        let arm = Arm::new(transfers, subscription.trim(), self)?;
        Ok(Images::new(transfers, vec![Box::new(Gallery::new(arm, self.clone()))]))
    }
}
