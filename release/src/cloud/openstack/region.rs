//! OpenStack's answer to each call of [`Cloud`].

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;

use super::glance::Glance;
use super::nova::{self, Nova};
use super::settings::{OpenStack, Visibility};
use super::upload::Upload;
use crate::auth::openstack::{Service, Session};
use crate::cloud::label::{self, Tags};
use crate::cloud::rest::described::text;
use crate::cloud::rest::{Cloud, CloudImage, LocalImage, Publish};
use crate::cloud::trial::Machines;

pub(super) struct Region {
    session: Session,
    glance: Glance,
    settings: OpenStack,
}

impl Region {
    pub(super) fn new(session: Session, settings: OpenStack) -> Self {
        Self { glance: Glance(session.clone()), session, settings }
    }
}

/// `None` for a private image.
fn visibility(image: &CloudImage) -> Option<Visibility> {
    Visibility::ALL.into_iter().find(|it| it.as_str() == text(&image.described, "/visibility"))
}

#[async_trait]
impl Cloud for Region {
    fn place(&self) -> &str {
        self.session.region.as_deref().unwrap_or("default")
    }

    async fn images(&self) -> Result<Vec<CloudImage>> {
        self.glance.images().await
    }

    async fn check_access(&self) -> Result<()> {
        self.glance.url(&[]).await.map(drop)
    }

    async fn name_for(&self, options: &Publish, _: &[CloudImage]) -> Result<String> {
        Ok(self
            .settings
            .name
            .clone()
            .unwrap_or_else(|| label::default_name(&options.image, 255, |it| it)))
    }

    /// An unfinished image is found again by its id.
    async fn import(
        &self,
        local: &LocalImage<'_>,
        name: &str,
        _: Option<&CloudImage>,
    ) -> Result<CloudImage> {
        Upload { glance: &self.glance, settings: &self.settings, local, name }.run().await
    }

    async fn machines<'a>(&'a self, tags: &Tags) -> Result<Box<dyn Machines + 'a>> {
        Ok(Box::new(Nova::check(&self.session, &self.settings, tags).await?))
    }

    async fn tag(&self, image: &CloudImage, tags: &Tags) -> Result<()> {
        self.glance.set(&image.id, tags).await
    }

    fn users_tags(&self) -> &Tags {
        &self.settings.properties
    }

    /// Nothing is ever taken away.
    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let (now, mut lacking) = (visibility(image), self.settings.share.clone());
        let wanted =
            self.settings.visibility.or((!lacking.is_empty()).then_some(Visibility::Shared));
        let wider = wanted.filter(|_| wanted > now);
        if now > Some(Visibility::Shared) {
            lacking.clear();
        } else if now.is_some() && !lacking.is_empty() {
            let members = self.glance.members(&image.id).await?;
            lacking.retain(|project| !members.contains(project));
        }
        if !dry_run {
            if let Some(wider) = wider {
                self.glance
                    .set(&image.id, &[("visibility".into(), wider.as_str().into())].into())
                    .await?;
            }
            for project in &lacking {
                self.glance.add_member(&image.id, project).await?;
            }
        }
        Ok(wider.is_some() || !lacking.is_empty())
    }

    /// The disk goes straight into the image.
    async fn sweep(&self, _: &CloudImage) -> Result<()> {
        Ok(())
    }

    fn pointer(&self, _: &str) -> Option<String> {
        self.settings.pointer.clone()
    }

    /// The new image gets the tag first, so that it never leads to none.
    async fn point(&self, tag: &str, image: &CloudImage, all: &[CloudImage]) -> Result<()> {
        self.glance.add_tag(&image.id, tag).await?;
        for other in all {
            if other.id != image.id && other.pointers.iter().any(|it| it == tag) {
                self.glance.delete(&[&other.id, "tags", tag]).await?;
            }
        }
        Ok(())
    }

    async fn users(&self) -> Result<BTreeMap<String, String>> {
        if self.session.find(Service::Compute).await?.is_none() {
            return Ok(BTreeMap::new());
        }
        let servers = nova::list(&self.session, "servers").await?;
        let user =
            |it| (text(it, "/image/id").to_lowercase(), format!("the server {}", text(it, "/id")));
        Ok(servers.iter().map(user).collect())
    }

    async fn sharing(&self, image: &CloudImage) -> Result<Option<&'static str>> {
        Ok(match visibility(image) {
            None => None,
            Some(Visibility::Shared) => {
                (!self.glance.members(&image.id).await?.is_empty()).then_some("shared")
            }
            Some(_) => Some("public"),
        })
    }

    async fn remove(&self, image: &CloudImage) -> Result<()> {
        self.glance.delete(&[&image.id]).await
    }
}
