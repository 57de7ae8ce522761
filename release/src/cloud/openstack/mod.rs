//! Publishes images to OpenStack's Glance. The pointer is a tag, and the trial runs in Nova.

mod glance;
mod nova;
mod paging;
mod region;
mod settings;
mod upload;
mod usage;

use anyhow::Result;
use kbake_common::transfers::Transfers;

use self::region::Region;
pub use self::settings::{OpenStack, Visibility};
use super::images::{Images, Settings};
use super::interface::Cloud;
use crate::auth::openstack::Session;

impl Settings for OpenStack {
    /// A client for the regions. This reads the credentials, but sends no request.
    fn images(&self, transfers: &Transfers) -> Result<Images> {
        self.validate()?;
        let cloud = self.cloud.as_deref();
        let regions = std::collections::BTreeSet::from_iter(&self.regions);
        let open = |region: &String| Session::new(transfers, cloud, Some(region));
        let mut sessions = regions.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        if sessions.is_empty() {
            sessions.push(Session::new(transfers, cloud, None)?);
        }
        let place = |session| Box::new(Region::new(session, self.clone())) as Box<dyn Cloud>;
        Ok(Images::new(transfers, sessions.into_iter().map(place).collect()))
    }
}
