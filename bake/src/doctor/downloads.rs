//! Checks that the downloads of an old distro's default bake have not been withdrawn.
//!
//! jessie and wily are fixed to one old Kubernetes and one old Docker, which their makers have no
//! duty to keep serving. A current distro follows the newest releases, so it gets no such check.

use anyhow::Result;
use futures_util::future::join_all;
use kbake_common::reference::Reference;

use super::Finding;
use super::network::in_time;
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::kubernetes::upstream::Asset;
use crate::kubernetes::{Spec, Version, official, runtime, version_rules};
use crate::recipe::Recipe;
use crate::setting_names::{DEB, PAUSE_IMAGE, PRELOAD};
use crate::stages::resolve::{self, Archives};

pub(super) struct Downloads<'a> {
    context: &'a Context,
    recipe: &'a Recipe,
    kubernetes: Version,
}

impl<'a> Downloads<'a> {
    /// Returns `None` unless the recipe's default Kubernetes is a fixed version.
    pub(super) fn of(context: &'a Context, recipe: &'a Recipe) -> Option<Self> {
        let kubernetes = Spec::parse(&recipe.default_kubernetes).ok()?.official_version()?;
        Some(Self { context, recipe, kubernetes })
    }

    pub(super) async fn kubernetes(&self) -> Finding {
        let Self { context, recipe, kubernetes } = self;
        let is_served = official::is_served(context, kubernetes, recipe.architecture);
        let name = format!("Kubernetes {kubernetes}");
        Finding::of_download(&name, in_time(&name, is_served).await, official::do_without())
    }

    /// The CNI plugins and crictl, where this Kubernetes needs them from GitHub.
    pub(super) async fn github_assets(&self) -> Vec<Finding> {
        let check = async |(asset, package): (Asset, &str)| {
            let name = format!("{} {}", asset.name, asset.version);
            let url = asset.url(self.context);
            let is_served = in_time(&name, self.context.downloader.is_served(&url)).await;
            let remedy = format!(
                "give the package {package} with {DEB}, or set KBAKE_GITHUB_URL to a mirror"
            );
            Finding::of_download(&name, is_served, remedy)
        };
        let assets = runtime::required_assets(self.recipe, &self.kubernetes);
        join_all(assets.into_iter().map(check)).await
    }

    /// The runtime's package, if it comes from a repository of its own.
    pub(super) async fn runtime_package(&self, mirrors: &Mirrors) -> Option<Finding> {
        let Self { context, recipe, .. } = self;
        recipe.runtime.repository.as_ref()?;
        let is_served = async {
            let archives = Archives::open(context, recipe, mirrors, &[]).await?;
            let package = archives.best(&recipe.runtime.package).await?;
            match package.and_then(|package| archives.url_of(&package)) {
                Some(url) => context.downloader.is_served(&url).await,
                None => Ok(false),
            }
        };
        let name = recipe.runtime.package.to_string();
        Some(Finding::of_download(&name, is_served.await, resolve::runtime_hint(recipe)))
    }

    /// The pause image, if a default bake would pull it.
    pub(super) async fn pause_image(
        &self,
        image_exists: impl AsyncFn(&Reference) -> Result<bool>,
    ) -> Result<Option<Finding>> {
        let rules = version_rules::of(&self.kubernetes);
        if !rules.pulls_pause(&self.context.environment) {
            return Ok(None);
        }
        let image =
            version_rules::image(&rules.pause_image, &self.kubernetes, self.recipe.architecture)?;
        let name = image.to_string();
        let exists = in_time(&name, image_exists(&image)).await;
        let remedy = format!(
            "give the image as an archive with {PRELOAD}, or name another with {PAUSE_IMAGE}"
        );
        Ok(Some(Finding::of_download(&name, exists, remedy)))
    }
}
