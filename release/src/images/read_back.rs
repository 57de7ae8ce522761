//! Reads container images back whole, to see that a registry or an archive still holds them.

use std::cell::RefCell;
use std::collections::HashSet;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use kbake_common::digest::Digest;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::Reference;
use kbake_common::retry::Fault;

use super::location::Location;
use crate::registry::{Intent, Registries};
use crate::store::Comparison;

/// The blobs that were found intact, each with the repository that holds it.
type Intact = RefCell<HashSet<(String, Digest)>>;

impl Registries {
    /// Compares what each name stands for with its digest, and hashes every blob of the image.
    ///
    /// The images are looked for in `archive` if there is one, and otherwise in their registries.
    /// One with a missing or damaged blob gets an error.
    pub async fn read_back(
        &self,
        images: &[(&Reference, Digest)],
        archive: Option<&Layout>,
    ) -> Result<Vec<Result<Comparison>>> {
        let archive = archive.map(Location::archive).transpose()?;
        let _task = self.transfers.progress().task("Reading the container images", None);
        let intact = Intact::default();
        let reads = stream::iter(images).map(async |&(name, digest)| {
            let location = archive.clone().unwrap_or_else(|| self.location(name, Intent::Pull));
            let found = self.read_image(&location, name, digest, &intact).await;
            found.with_context(|| format!("cannot read {name}"))
        });
        Ok(reads.buffered(self.transfers.jobs()).collect().await)
    }

    async fn read_image(
        &self,
        location: &Location,
        name: &Reference,
        digest: Digest,
        intact: &Intact,
    ) -> Result<Comparison> {
        match location.resolve(name).await? {
            None => return Ok(Comparison::Absent),
            Some(found) if found != digest => return Ok(Comparison::Different),
            Some(_) => {}
        }
        let repository = format!("{}/{}", name.registry(), name.repository());
        let image = location.load(digest).await?;
        for blob in image.all_blobs() {
            let held = (repository.clone(), blob.digest);
            if !intact.borrow().contains(&held) {
                self.transfers.retry(|| read_blob(location, blob)).await?;
                intact.borrow_mut().insert(held);
            }
        }
        Ok(Comparison::Same)
    }
}

async fn read_blob(location: &Location, blob: &Descriptor) -> Result<(), Fault> {
    let damage = location.damage(blob);
    let mut content = location.open(blob, 0).await?.checked(blob.digest, || damage);
    while content.next().await?.is_some() {}
    Ok(())
}
