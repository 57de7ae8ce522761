//! Chooses the definition and the version number under which an image is published.

use anyhow::Result;
use kbake_common::reject;

use super::arm::{Arm, Named};
use super::definition::{self, Definition};
use super::settings::Azure;
use super::{latest, versions};
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::local_image::Publish;
use crate::net::rest::Tolerate;
use crate::setting_names::IMAGE_VERSION;

pub(super) struct Naming<'a> {
    pub(super) arm: &'a Arm,
    pub(super) settings: &'a Azure,
    pub(super) gallery_id: &'a str,
    pub(super) has_soft_delete: bool,
    pub(super) options: &'a Publish,
}

impl Naming<'_> {
    /// Returns `DEFINITION/VERSION`, given the gallery's `existing` versions. Fails if the
    /// definition exists and does not suit the image.
    pub(super) async fn choose(&self, existing: &[CloudImage]) -> Result<String> {
        let (definition_name, definition) = self.choose_definition().await?;
        let number = self.choose_number(&definition_name, existing).await?;
        let name = format!("{definition_name}/{number}");
        let Some(definition) = definition else { return Ok(name) };

        definition.check_hardware(&self.options.image)?;
        // kbake 0.2.0 put unsigned images in Trusted Launch definitions. Adopting such a version
        // does no further harm, as long as `latest` does not move to it.
        let pointer = latest::pointer(&definition_name);
        let is_only_adopted = existing.iter().any(|version| {
            version.name == name
                && (self.settings.exclude_from_latest || version.has_pointer(&pointer))
        });
        if !is_only_adopted {
            definition.check_security_type(self.options.image.features.secure_boot)?;
        }
        Ok(name)
    }

    /// The name of the definition for the image, and the definition itself if it exists.
    async fn choose_definition(&self) -> Result<(String, Option<Definition>)> {
        let image = &self.options.image;
        let plain_name = || definition::default_name(image, false);
        let mut name = self.settings.definition.clone().unwrap_or_else(plain_name);
        let mut found = self.definition(&name).await?;
        // kbake 0.2.0 used the plain name for signed images too. Users follow that definition's
        // `latest`, so it stays in use if it was made for signed images.
        let is_for_signed = found.as_ref().is_some_and(|found| found.security_type().is_some());
        if image.features.secure_boot && self.settings.definition.is_none() && !is_for_signed {
            name = definition::default_name(image, true);
            found = self.definition(&name).await?;
        }
        // Azure matches a name in any letter case, but lists it as it was first written.
        Ok((found.as_ref().map_or(name, |found| found.name.clone()), found))
    }

    async fn definition(&self, name: &str) -> Result<Option<Definition>> {
        self.arm.get(&format!("{}/images/{name}", self.gallery_id)).await
    }

    /// The user's version number, else that of the version with the same disk, else the next free one.
    async fn choose_number(&self, definition: &str, existing: &[CloudImage]) -> Result<String> {
        let image = &self.options.image;
        let mut used_up = self.soft_deleted_numbers(definition).await?;
        let mut present = Vec::new();
        for version in existing {
            let Some(number) = version.name.strip_prefix(&format!("{definition}/")) else {
                continue;
            };
            // A failed version is normally deleted and created again, which soft delete would undo.
            if self.has_soft_delete && version.readiness == Readiness::Failed {
                used_up.push(number.to_owned());
            } else {
                present.push((number, version.label().map(|label| label.digest)));
            }
        }
        if let Some(number) = &self.settings.version {
            if used_up.contains(number) {
                reject!("the version {definition}/{number} cannot be created again, because the gallery's soft delete would restore the old one";
                    "give another {IMAGE_VERSION}");
            }
            return Ok(number.clone());
        }
        if let Some((number, _)) = present.iter().find(|it| it.1 == Some(image.disk.digest)) {
            return Ok((*number).to_owned());
        }
        let present = present.iter().map(|(number, _)| *number);
        versions::next_version(image, present.chain(used_up.iter().map(String::as_str)))
    }

    async fn soft_deleted_numbers(&self, definition: &str) -> Result<Vec<String>> {
        if !self.has_soft_delete {
            return Ok(Vec::new());
        }
        let path = format!("softdeletedartifacttypes/images/artifacts/{definition}/versions");
        let listed = self.arm.list::<Named>(&format!("{}/{path}", self.gallery_id)).await;
        Ok(listed.tolerate(&[404])?.into_iter().flatten().map(|version| version.name).collect())
    }
}
