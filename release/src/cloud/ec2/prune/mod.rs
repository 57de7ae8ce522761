//! Removes old images and abandoned uploads, and nothing that is in use or is not kbake's.

mod inventory;
mod pruned;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use kbake_common::error::Report;

use self::inventory::{Inventory, plan};
pub use self::pruned::Pruned;
use super::amis::distinct;
use super::api::Api;
use super::{Amis, Region};
use crate::cloud::{Fate, Prune, label};

impl Amis {
    /// Prunes each region. One in which a look-up fails has an error, and loses nothing.
    pub async fn prune(
        &self,
        regions: &[Region],
        rules: &Prune,
    ) -> BTreeMap<Region, Result<Vec<Pruned>>> {
        let regions = distinct(regions).map(|region| async move {
            let prune = async {
                let api = self.api(region).await?;
                let mut verdicts = plan(&take_inventory(&api).await?, rules, Timestamp::now());
                let doomed =
                    verdicts.iter_mut().filter(|it| it.fate == Fate::ToRemove && !rules.dry_run);
                join_all(doomed.map(|verdict| remove(&api, verdict))).await;
                anyhow::Ok(verdicts)
            };
            (region.clone(), prune.await.with_context(|| format!("nothing was pruned in {region}")))
        });
        join_all(regions).await.into_iter().collect()
    }
}

async fn take_inventory(api: &Api) -> Result<Inventory> {
    // Snapshots first: one that is registered between the two calls must not look abandoned.
    let snapshots = api.snapshots(&[("tag-key", label::DIGEST)]).await?;
    let mut inventory =
        Inventory { snapshots, images: api.images(&[]).await?, ..Inventory::default() };

    let images = inventory.images.iter().filter(|it| it.label().is_some() && it.is_available());
    let images = images.map(|it| async { anyhow::Ok((&it.id, api.image_audience(&it.id).await?)) });
    let snapshots = inventory.snapshots.iter().filter(|it| it.is_complete());
    let snapshots =
        snapshots.map(|it| async { Ok((&it.id, api.snapshot_audience(&it.id).await?)) });
    let (images, snapshots) = tokio::try_join!(try_join_all(images), try_join_all(snapshots))?;
    let shared = images.into_iter().chain(snapshots).filter(|(_, audience)| !audience.is_empty());
    inventory.shared = shared.map(|(id, _)| id.clone()).collect();

    let users = &mut inventory.users;
    let (parameters, templates, instances) =
        tokio::try_join!(api.image_parameters(), api.launch_templates(), api.instances())?;
    let values = try_join_all(parameters.iter().map(|name| api.parameter(name))).await?;
    users.extend(values.into_iter().zip(parameters).filter_map(|(ami, name)| Some((ami?, name))));
    let named = try_join_all(templates.iter().map(|id| api.named_by_template(id))).await?;
    for (ids, template) in named.into_iter().zip(templates) {
        users.extend(ids.into_iter().map(|id| (id, template.clone())));
    }
    users.extend(api.launch_configurations().await?);
    users.extend(instances);
    Ok(inventory)
}

/// If this is cut short, the snapshots that it leaves are abandoned ones to the next run.
async fn remove(api: &Api, verdict: &mut Pruned) {
    let removal = async {
        if let Some(ami) = &verdict.ami {
            api.deregister(ami).await?;
        }
        try_join_all(verdict.snapshots.iter().map(|id| api.delete_snapshot(id))).await
    };
    let removal = removal
        .await
        .with_context(|| format!("cannot remove {} from {}", verdict.name, api.region));
    verdict.error = removal.err().map(|error| Report::from(&error));
    verdict.fate = if verdict.error.is_some() { Fate::Failed } else { Fate::Removed };
}
