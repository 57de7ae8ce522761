//! `[openstack]`, `[gce]` and `[azure]`: each image in that cloud, with its pointer.

use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::error::Advise;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{Images, Publication, State};
use serde::Deserialize;
use serde_json::Value;

use crate::options::cloud::{self, Cloud, Options};
use crate::options::transfers::TransferOptions;
use crate::pipeline::config::{ANY_VERSION, Section, Table, version_blanks};
use crate::pipeline::first_of;
use crate::pipeline::target::{ImageId, MachineImage, Target, TargetKind};
use crate::printer::Printer;

#[cfg(feature = "openstack")]
pub(super) const OPENSTACK: TargetKind =
    kind::<cloud::openstack::OpenStack>("Glance image", "Each image in OpenStack's Glance", &[]);
#[cfg(feature = "gce")]
pub(super) const GCE: TargetKind =
    kind::<cloud::gce::Gce>("GCE image", "Each image in Google Compute Engine", &[]);
/// The definition that follows from an image would be the same for two that differ in an overlay.
#[cfg(feature = "azure")]
pub(super) const AZURE: TargetKind = kind::<cloud::azure::Azure>(
    "Azure image",
    "Each image in an Azure Compute Gallery",
    &["definition"],
);

const fn kind<C: Cloud>(
    noun: &'static str,
    about: &'static str,
    required: &'static [&'static str],
) -> TargetKind {
    let section = Section { required, ..Section::of::<Keys<Options<C>>>(C::NAME, about) };
    TargetKind { section, key: C::NAME, noun, open: open::<C> }
}

#[derive(clap::Args)]
struct Keys<O: clap::Args> {
    #[command(flatten)]
    options: O,
    #[command(flatten)]
    limits: TransferOptions,
}

struct InCloud<C> {
    table: Table,
    transfers: Transfers,
    printer: Printer,
    cloud: PhantomData<C>,
}

/// The table with its blanks filled in for `image`.
fn read<C: Cloud>(table: &Table, image: &ImageId) -> Result<(Keys<Options<C>>, C::Checked)> {
    let blanks =
        [version_blanks(&image.version), [("name", &*image.name), ("build", &*image.build)]]
            .concat();
    let legal = Vec::from_iter(blanks.into_iter().map(|(blank, text)| (blank, C::legal(text))));
    let keys: Keys<_> =
        table.fill(&Vec::from_iter(legal.iter().map(|(blank, text)| (*blank, &**text)))).parse()?;
    let checked = C::check(&keys.options)
        .with_context(|| format!("cannot read {}", table.position))
        .invalid()?;
    Ok((keys, checked))
}

fn open<C: Cloud>(table: &Table, printer: &Printer) -> Result<Box<dyn Target>> {
    let transfers = read::<C>(table, &any_image())?.0.limits.transfers(printer);
    Ok(Box::new(InCloud::<C> {
        table: table.clone(),
        transfers,
        printer: printer.clone(),
        cloud: PhantomData,
    }))
}

fn any_image() -> ImageId {
    ImageId::of_any_build("image", ANY_VERSION)
}

impl<C: Cloud> InCloud<C> {
    fn images(&self, image: &ImageId) -> Result<Images> {
        C::images(&read::<C>(&self.table, image)?.1, &self.transfers)
    }
}

#[async_trait(?Send)]
impl<C: Cloud> Target for InCloud<C> {
    fn claims(&self, image: &ImageId) -> Result<Vec<String>> {
        Ok(C::claims(&read::<C>(&self.table, image)?.1))
    }

    async fn check_access(&self, image: &ImageId) -> Result<()> {
        self.images(image)?.check_access().await
    }

    async fn publish(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<Value> {
        let mut options =
            read::<C>(&self.table, image)?.0.options.publish::<C>(folder, &self.printer)?;
        options.rollback = rollback;
        let images = self.images(image)?;
        let mut publication = images.publish(&options).await?;
        first_of(publication.failures())?;
        // A receipt says what is there, and not which run put it there.
        for place in publication.places.values_mut() {
            place.state = State::Present;
        }
        Ok(serde_json::to_value(publication)?)
    }

    async fn first_missing(&self, image: &ImageId, published: &Value) -> Result<Option<String>> {
        let Ok(publication) = Publication::deserialize(published) else {
            return Ok(Some(format!("the receipt's list under `{}`", C::NAME)));
        };
        for (place, listed) in self.images(image)?.list().await {
            let id = publication
                .places
                .get(&place)
                .and_then(|it| it.id.as_deref())
                .unwrap_or("the image");
            if !listed?
                .iter()
                .any(|it| it.available && it.id == id && it.digest == publication.digest)
            {
                return Ok(Some(format!("{id} in {place}")));
            }
        }
        Ok(None)
    }

    async fn point(
        &self,
        image: &ImageId,
        published: &Value,
        rollback: bool,
        dry_run: bool,
    ) -> Result<()> {
        let mut publication = Publication::deserialize(published)?;
        self.images(image)?.point(&mut publication, rollback, dry_run).await;
        first_of(publication.failures())
    }

    fn list(&self, image: &ImageId, published: &Value) -> Result<Vec<MachineImage>> {
        let (Publication { digest, places, .. }, images) =
            (Publication::deserialize(published)?, self.images(image)?);
        let listed = places.into_iter().filter_map(|(region, published)| {
            let (id, name) = (published.id?, published.name?);
            Some(MachineImage {
                region,
                id,
                snapshot: None,
                parameter: images.pointer(&name),
                name,
                digest,
            })
        });
        Ok(listed.collect())
    }
}
