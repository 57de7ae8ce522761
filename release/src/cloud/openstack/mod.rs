//! OpenStack as a target: images in Glance, a tag as the pointer, and Nova for the trial.

mod glance;
mod nova;
mod region;
mod settings;
mod upload;

use anyhow::Result;
use kbake_common::transfers::Transfers;

use self::region::Region;
pub use self::settings::{OpenStack, Visibility};
use super::rest::{Cloud, Images};
use crate::auth::openstack::Session;

impl OpenStack {
    /// Reads the credentials, and contacts nothing yet. The disk is to be a qcow2, or raw if `raw` says so.
    pub fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let session = Session::new(transfers, self.cloud.as_deref())?;
        let regions = std::collections::BTreeSet::from_iter(&self.regions);
        let mut sessions =
            Vec::from_iter(regions.into_iter().map(|region| session.in_region(region)));
        if sessions.is_empty() {
            sessions.push(session);
        }
        let place = |session| Box::new(Region::new(session, self.clone())) as Box<dyn Cloud>;
        Ok(Images::new(transfers, sessions.into_iter().map(place).collect()))
    }
}
