//! Publishes baked images as AMIs, with no builder instance, and looks after what was published.
//!
//! [`Amis::publish`] checks, uploads, registers, copies and shares. [`Amis::point`] then moves an
//! SSM parameter to the result. It needs nothing but a [`Publication`], which can be stored.

mod api;
mod fit;
mod label;
mod list;
mod model;
mod options;
mod point;
mod prune;
mod publication;
mod publish;
mod values;
mod wait;

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::error::Report;
use tokio::sync::Mutex;

use self::api::Api;
pub use self::fit::{Fit, Subject};
pub use self::list::Listed;
pub use self::options::{Pointer, Publish};
pub use self::prune::{Fate, Prune, Pruned};
pub use self::publication::{Publication, Published, State};
pub use self::values::{Grantee, KmsKey, Parameter, Profile, Region, Tag};
use crate::aws::{Sdk, Source};
use crate::net::Link;

/// The AMIs of the user's AWS accounts, one account in each partition.
pub struct Amis {
    link: Link,
    profiles: Vec<Profile>,
    partitions: Mutex<BTreeMap<&'static str, Result<Sdk, Report>>>,
}

impl Amis {
    /// Loads and asks nothing yet. The link's jobs bound the blocks in flight, and 64 suit EBS.
    pub fn new(link: &Link, profiles: &[Profile]) -> Self {
        Self { link: link.clone(), profiles: profiles.to_vec(), partitions: Mutex::default() }
    }

    async fn api(&self, region: &Region) -> Result<Api> {
        let (mut partitions, partition) = (self.partitions.lock().await, region.partition());
        if !partitions.contains_key(partition) {
            let profile = Profile::choose(&self.profiles, partition).map(str::to_owned);
            let source = Source { profile, region: Some(region.to_string()) };
            let sdk = Sdk::load(&self.link, source, &["EBS", "EC2", "SSM"]).await;
            partitions.insert(partition, sdk.map_err(|error| Report::from(&error)));
        }
        Ok(Api::new(&self.link, partitions[partition].clone()?, region))
    }
}

/// `regions` in their order, without repeats.
fn distinct(regions: &[Region]) -> impl Iterator<Item = &Region> {
    regions.iter().enumerate().filter(|(at, it)| !regions[..*at].contains(it)).map(|(_, it)| it)
}
