//! EC2: AMIs made from EBS snapshots, with an SSM parameter as the pointer.

mod account;
mod api;
mod fit;
mod import;
mod model;
mod region;
mod result_file;
mod settings;
mod share;
mod trial;
mod usage;
mod values;

use std::sync::Arc;

use anyhow::Result;
use kbake_common::transfers::Transfers;

use self::account::Account;
pub use self::fit::{ImageToCheck, TypeInZone};
use self::region::Ec2Region;
pub use self::result_file::AmisFile;
pub use self::settings::{DEFAULT_PUBLIC_QUOTA, Ec2, TrialInstance};
pub use self::values::{Grantee, KmsKey, Parameter, Profile, Region, Tag};
use super::images::{Images, Settings};
use super::interface::Cloud;

impl Settings for Ec2 {
    /// The account's AMIs. Credentials are loaded only when the first call needs them.
    fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let account = Arc::new(Account::new(transfers, self));
        let mut places = Vec::<Box<dyn Cloud>>::new();
        for region in &self.regions {
            if !places.iter().any(|place| place.place() == region.as_str()) {
                let place = Ec2Region::new(region.clone(), account.clone(), self.clone());
                places.push(Box::new(place));
            }
        }
        Ok(Images::new(transfers, places))
    }
}
