//! `[ami]`: an AMI of each image in each region, with an SSM parameter as its pointer.

use std::path::Path;

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::error::Advise;
use kbake_release::ami::{Amis, Pointer, Publication, Publish, State};
use serde::Deserialize;
use serde_json::Value;

use crate::options::ami::{Limits, PublishOptions};
use crate::pipeline::config::{ANY_VERSION, Section, Table, version_blanks};
use crate::pipeline::first_of;
use crate::pipeline::target::{ImageId, MachineImage, Target, TargetKind};
use crate::printer::Printer;

pub(super) const KIND: TargetKind = TargetKind {
    section: Section::of::<Keys>("ami", "An AMI of each image"),
    key: "amis",
    noun: "AMI",
    open,
};

#[derive(clap::Args)]
struct Keys {
    #[command(flatten)]
    options: PublishOptions,
    #[command(flatten)]
    limits: Limits,
}

impl Keys {
    fn read(table: &Table, image: &ImageId) -> Result<Self> {
        // EC2 and SSM take no plus in a name.
        let version = image.version.replace('+', "_");
        let own = [("name", &*image.name), ("build", &*image.build)];
        let keys: Self = table.fill(&[version_blanks(&version), own].concat()).parse()?;
        let checked = keys.options.publish(Path::new("")).validate();
        checked.with_context(|| format!("cannot read {}", table.position)).invalid()?;
        Ok(keys)
    }
}

struct Ec2 {
    table: Table,
    amis: Amis,
}

fn open(table: &Table, printer: &Printer) -> Result<Box<dyn Target>> {
    let Keys { options, limits } = Keys::read(table, &ImageId::of_any_build("image", ANY_VERSION))?;
    Ok(Box::new(Ec2 { table: table.clone(), amis: options.amis(&limits.transfers(printer)) }))
}

impl Ec2 {
    fn options(&self, image: &ImageId) -> Result<Publish> {
        Ok(Keys::read(&self.table, image)?.options.publish(Path::new("")))
    }
}

#[async_trait(?Send)]
impl Target for Ec2 {
    fn claims(&self, image: &ImageId) -> Result<Vec<String>> {
        let Publish { name, pointer, .. } = self.options(image)?;
        let name = name.map(|name| format!("AMI name {name:?}"));
        let parameter = pointer.map(|it| format!("SSM parameter {}", it.parameter));
        Ok(name.into_iter().chain(parameter).collect())
    }

    async fn check_access(&self, image: &ImageId) -> Result<()> {
        self.amis.check_access(&self.options(image)?).await
    }

    async fn publish(&self, image: &ImageId, folder: &Path, rollback: bool) -> Result<Value> {
        let mut options = Publish { image_dir: folder.to_owned(), ..self.options(image)? };
        if let Some(pointer) = &mut options.pointer {
            pointer.rollback = rollback;
        }
        let mut publication = self.amis.publish(&options).await?;
        first_of(publication.failures())?;
        // A receipt says what is there, and not which run put it there.
        for region in publication.regions.values_mut() {
            (region.state, region.blocks) = (State::Present, None);
        }
        Ok(serde_json::to_value(publication)?)
    }

    async fn first_missing(&self, _: &ImageId, published: &Value) -> Result<Option<String>> {
        let Ok(publication) = Publication::deserialize(published) else {
            return Ok(Some("the receipt's list of AMIs".to_owned()));
        };
        let regions = Vec::from_iter(publication.regions.keys().cloned());
        for (region, listed) in self.amis.list(&regions).await {
            let id = publication.regions[&region].ami.as_deref().unwrap_or_default();
            let mut available = listed?.into_iter().filter(|it| it.state == "available");
            if !available.any(|it| it.ami == id && it.digest == publication.digest) {
                return Ok(Some(format!("{id} in {region}")));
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
        let Some(pointer) = self.options(image)?.pointer else { return Ok(()) };
        let mut publication = Publication::deserialize(published)?;
        self.amis.point(&mut publication, &Pointer { rollback, dry_run, ..pointer }).await;
        first_of(publication.failures())
    }

    fn list(&self, image: &ImageId, published: &Value) -> Result<Vec<MachineImage>> {
        let Publication { name, digest, regions, .. } = Publication::deserialize(published)?;
        let parameter = self.options(image)?.pointer.map(|it| it.parameter.to_string());
        let images = regions.into_iter().filter_map(|(region, published)| {
            Some(MachineImage {
                region: region.to_string(),
                id: published.ami?,
                snapshot: published.snapshot,
                name: name.clone(),
                digest,
                parameter: parameter.clone(),
            })
        });
        Ok(images.collect())
    }
}
