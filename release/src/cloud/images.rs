//! The client through which the program works on one cloud's images.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use kbake_common::transfers::Transfers;

use super::interface::Cloud;

/// The user's settings for one cloud.
pub trait Settings {
    /// Validates the settings and makes a client for their places. It sends no request.
    fn images(&self, transfers: &Transfers) -> Result<Images>;
}

/// An account's images in one cloud, in the regions or other places that the user has named.
pub struct Images {
    pub(super) transfers: Transfers,
    /// In the user's order.
    pub(super) places: Vec<Box<dyn Cloud>>,
}

impl Images {
    pub(super) fn new(transfers: &Transfers, places: Vec<Box<dyn Cloud>>) -> Self {
        Self { transfers: transfers.clone(), places }
    }

    /// Runs `work` in all places at once, and returns each result under its place's name.
    pub(super) async fn in_each_place<'a, F: Future>(
        &'a self,
        work: impl Fn(&'a dyn Cloud) -> F,
    ) -> BTreeMap<String, F::Output> {
        let names = self.places.iter().map(|cloud| cloud.place().to_owned());
        let results = join_all(self.places.iter().map(|cloud| work(&**cloud))).await;
        names.zip(results).collect()
    }
}
