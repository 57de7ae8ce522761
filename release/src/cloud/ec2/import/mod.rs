//! Makes one region's AMI: uploads and registers the disk, copies another region's AMI, or waits for an earlier run's.

mod existing;
mod journal;
mod register;
mod spec;
mod upload;

use anyhow::Result;

use self::existing::Existing;
pub(super) use self::journal::Journal;
pub(super) use self::register::Import;
pub(super) use self::spec::blocks;
use super::api::Api;
use crate::cloud::cloud_image::CloudImage;

/// Removes the failed AMIs and spare snapshots that earlier runs left of the same disk and name as `ami`.
pub(super) async fn remove_leftovers(api: &Api, ami: &CloudImage) -> Result<()> {
    let Some(label) = ami.label() else { return Ok(()) };
    let existing = Existing::look_up(api, &ami.name, &ami.name, &label.digest.to_string()).await?;
    for failed in existing.failed_amis() {
        if failed.image.holds_disk(label.digest) {
            api.deregister(&failed.image.id).await?;
        }
    }
    for spare in existing.spare_snapshots(&ami.id, &ami.snapshots) {
        api.delete_snapshot(&spare.id).await?;
        Journal::discard(&api.region, &spare.id);
    }
    Ok(())
}
