//! Checks and points at a machine image that a build lists, without the `kbake.toml` that made it.

use anyhow::{Context, Result};
use async_trait::async_trait;
use kbake_common::transfers::Transfers;
use kbake_release::Comparison;
use kbake_release::cloud::{DEFAULT_WAIT, Images, Overrides, Settings};

use super::interface::{Cloud, CloudFlags};
use crate::pipeline::target::{MachineImage, RecordedImage};

struct Located {
    /// The client for the image's one region, project or gallery.
    images: Images,
    image: MachineImage,
}

pub(super) fn locate<C: Cloud>(
    image: &MachineImage,
    transfers: &Transfers,
) -> Result<Box<dyn RecordedImage>> {
    let open = || {
        let (place, image) = &C::flags_of(image)?;
        let flags = CloudFlags { place, image, trial: &Default::default(), wait: DEFAULT_WAIT };
        C::settings(flags)?.images(transfers)
    };
    let images = open().with_context(|| format!("cannot look for the {} {}", C::NOUN, image.id))?;
    Ok(Box::new(Located { images, image: image.clone() }))
}

#[async_trait(?Send)]
impl RecordedImage for Located {
    async fn compare(&self) -> Result<Comparison> {
        for listed in self.images.list().await.into_values() {
            let found = listed?.into_iter().find(|it| it.id == self.image.id && it.available);
            match found {
                Some(found) if found.label.digest == self.image.digest => {
                    return Ok(Comparison::Same);
                }
                Some(_) => return Ok(Comparison::Different),
                None => {}
            }
        }
        Ok(Comparison::Absent)
    }

    async fn point(&self, rollback: bool, dry_run: bool) -> Result<()> {
        let overrides =
            Overrides { rollback, retarget_pointer: false, ignore_failed_checks: false };
        self.images.point_at(&self.image.id, &self.image.name, overrides, dry_run).await
    }
}
