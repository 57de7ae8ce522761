//! Publishes a release's images to one cloud, as its table in `kbake.toml` says.

use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::error::Advise;
use kbake_common::transfers::Transfers;
use kbake_release::cloud::{Images, ListedImage, Publication, Publish, Settings, State};
use serde_json::Value;

use super::interface::{Cloud, TransferFlags};
use super::publish_flags::PublishFlags;
use super::recorded_image::locate;
use crate::pipeline::config::{ANY_VERSION, Section, Table, version_placeholders};
use crate::pipeline::first_of;
use crate::pipeline::target::{ImageId, MachineImage, Target, TargetKind};
use crate::printer::Printer;

pub(super) const fn kind<C: Cloud>() -> TargetKind {
    let section =
        Section { required: C::REQUIRED_KEYS, ..Section::of::<Keys<C>>(C::NAME, C::ABOUT) };
    TargetKind { section, key: C::RESULT_NAME, noun: C::NOUN, open: open::<C>, locate: locate::<C> }
}

/// The keys of a cloud's table.
#[derive(clap::Args)]
struct Keys<C: Cloud> {
    #[command(flatten)]
    publish: PublishFlags<C>,
    #[command(flatten)]
    limits: C::TransferFlags,
}

impl<C: Cloud> Keys<C> {
    /// Parses and validates `table`, with its placeholders filled in for `image`.
    fn read(table: &Table, image: &ImageId) -> Result<Self> {
        let own = [("name", &*image.name), ("build", &*image.build)];
        let placeholders = version_placeholders(&image.version).into_iter().chain(own);
        let legal = Vec::from_iter(placeholders.map(|(name, text)| (name, C::legal(text))));
        let borrowed = Vec::from_iter(legal.iter().map(|(name, text)| (*name, &**text)));
        let keys: Self = table.fill(&borrowed).parse()?;
        keys.publish
            .settings()
            .with_context(|| format!("cannot read {}", table.position))
            .invalid()?;
        Ok(keys)
    }
}

struct CloudTarget<C> {
    table: Table,
    transfers: Transfers,
    printer: Printer,
    cloud: PhantomData<C>,
}

fn open<C: Cloud>(table: &Table, printer: &Printer) -> Result<Box<dyn Target>> {
    let keys = Keys::<C>::read(table, &ImageId::of_any_build("image", ANY_VERSION))?;
    Ok(Box::new(CloudTarget::<C> {
        table: table.clone(),
        transfers: keys.limits.transfers(printer),
        printer: printer.clone(),
        cloud: PhantomData,
    }))
}

impl<C: Cloud> CloudTarget<C> {
    fn flags(&self, image: &ImageId) -> Result<PublishFlags<C>> {
        Ok(Keys::read(&self.table, image)?.publish)
    }

    fn images(&self, image: &ImageId) -> Result<Images> {
        self.flags(image)?.settings()?.images(&self.transfers)
    }

    async fn options(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<Publish> {
        let options = self.flags(image)?.open_image(folder, rollback, &self.printer).await?;
        Ok(Publish { release_name: Some(image.name.clone()), ..options })
    }

    /// Reads what [`Target::publish`] has put into a receipt.
    fn parse(published: &Value) -> Result<Publication> {
        Ok(serde_json::from_value::<C::ResultFile>(published.clone())?.into())
    }
}

#[async_trait(?Send)]
impl<C: Cloud> Target for CloudTarget<C> {
    fn claims(&self, image: &ImageId) -> Result<Vec<String>> {
        Ok(C::claims(&self.flags(image)?.settings()?))
    }

    async fn check_access(&self, image: &ImageId) -> Result<()> {
        self.images(image)?.check_access().await
    }

    async fn needs_disk(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<bool> {
        let options = self.options(image, folder, rollback).await?;
        self.images(image)?.needs_disk(&options).await
    }

    async fn publish(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<Value> {
        let options = self.options(image, folder, rollback).await?;
        let mut publication = self.images(image)?.publish(&options).await?;
        first_of(publication.failures())?;
        // A rerun must write the same receipt, so it says what exists and not what this run did.
        for result in publication.places.values_mut() {
            result.state = State::Present;
            result.blocks = None;
            result.account = None;
        }
        Ok(serde_json::to_value(C::ResultFile::from(publication))?)
    }

    async fn first_missing(&self, image: &ImageId, published: &Value) -> Result<Option<String>> {
        let Ok(publication) = Self::parse(published) else {
            return Ok(Some(format!("the receipt's list of {}s", C::NOUN)));
        };
        for (place, listed) in self.images(image)?.list().await {
            let id = publication.places.get(&place).and_then(|result| result.id.as_deref());
            let is_published = |found: &ListedImage| {
                found.available
                    && Some(&*found.id) == id
                    && found.label.digest == publication.digest
            };
            if !listed?.iter().any(is_published) {
                return Ok(Some(format!("{} in {place}", id.unwrap_or("the image"))));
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
        let mut publication = Self::parse(published)?;
        let overrides = self.flags(image)?.overrides(rollback);
        self.images(image)?.point(&mut publication, overrides, dry_run).await;
        first_of(publication.failures())
    }

    fn list(&self, image: &ImageId, published: &Value) -> Result<Vec<MachineImage>> {
        let Publication { digest, places, .. } = Self::parse(published)?;
        let images = self.images(image)?;
        let listed = places.into_iter().filter_map(|(region, result)| {
            let (id, name) = result.id.zip(result.name)?;
            let parameter = images.pointer(&name);
            Some(MachineImage { region, id, snapshot: result.snapshot, name, digest, parameter })
        });
        Ok(listed.collect())
    }
}
