//! Publishing: check every place, and then take each through the order that all clouds share.

use std::collections::BTreeMap;
use std::slice;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kbake_common::fail;
use kbake_common::progress::Progress;

use super::images::Images;
use super::interface::{Cloud, CloudImage, Readiness};
use super::local_image::{LocalImage, Publish};
use super::point;
use super::publication::{Publication, Published};
use crate::cloud::interface::Target;
use crate::cloud::label;
use crate::cloud::publish::{self, Outcome};
use crate::cloud::trial::{self, Machines};

impl Images {
    /// Checks what needs no image: the credentials, and that all is there that publishing uses.
    pub async fn check_access(&self) -> Result<()> {
        for cloud in &self.places {
            cloud.check_access().await.with_context(|| cannot_publish(&**cloud))?;
        }
        Ok(())
    }

    /// Checks, and does what is missing. It moves no pointer. An error is of the input; a place's is in the result.
    pub async fn publish(&self, options: &Publish) -> Result<Publication> {
        let (local, progress) = (LocalImage::new(options), self.transfers.progress());
        let task = progress.task("Checking the cloud", None);
        let checks = self.places.iter().map(|cloud| Checked::new(&**cloud, &local, progress));
        let (mut places, mut results) = (Vec::new(), BTreeMap::<String, Published>::new());
        for (cloud, checked) in self.places.iter().zip(join_all(Vec::from_iter(checks)).await) {
            match checked.with_context(|| cannot_publish(&**cloud)) {
                Ok(checked) => places.push(checked),
                Err(error) => results.entry(cloud.place().to_owned()).or_default().fail(&error),
            }
        }
        drop(task);
        if !results.is_empty() && !options.keep_going {
            results.extend(places.iter().map(publish::withhold).map(report));
            return Ok(Publication::new(&options.image, results));
        }

        // A bad disk is the input's fault, and not each place's.
        if places.iter().any(|place| !place.found.as_ref().is_some_and(CloudImage::is_available)) {
            local.disk().await?;
        }
        let work = Vec::from_iter(places.iter().map(Checked::run));
        results.extend(join_all(work).await.into_iter().flatten().map(report));
        Ok(Publication::new(&options.image, results))
    }
}

/// A place that has passed its checks.
struct Checked<'a> {
    cloud: &'a dyn Cloud,
    local: &'a LocalImage<'a>,
    progress: &'a dyn Progress,
    name: String,
    /// The image that an earlier run left.
    found: Option<CloudImage>,
    /// If there is to be a trial.
    machines: Option<Box<dyn Machines + 'a>>,
}

impl<'a> Checked<'a> {
    async fn new(
        cloud: &'a dyn Cloud,
        local: &'a LocalImage<'a>,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let Publish { image, test, rollback, .. } = local.options;
        cloud.check_access().await?;
        let there = cloud.images().await?;
        let name = cloud.name_for(local.options, &there).await?;
        let named = Vec::from_iter(there.iter().filter(|it| it.name == name));
        let is_ours =
            |it: &CloudImage| it.label().is_some_and(|label| label.digest == image.disk.digest);
        if let Some(other) = named.iter().find(|it| !is_ours(it)) {
            fail!("the name {name} is taken by {}, which holds another disk", other.id; "choose another name, or remove that image");
        }
        let found = named.into_iter().min_by_key(|it| (!it.is_available(), it.registered)).cloned();

        if let Some(pointer) = cloud.pointer(&name) {
            let (id, edition) =
                (found.as_ref().map(|it| &*it.id), (&*image.kubernetes.version, image.created));
            point::must_move(&pointer, &there, id, edition, *rollback).await?;
        }
        let has_passed = found.as_ref().is_some_and(|it| it.tags.contains_key(label::TESTED));
        let machines = match *test && !has_passed {
            true => Some(cloud.machines(&local.tags(&name)).await?),
            false => None,
        };
        Ok(Self { cloud, local, progress, name, found, machines })
    }

    /// None of these places can copy from another, so each is on its own.
    async fn run(&self) -> Vec<Outcome<'_, Self>> {
        match self.local.options.dry_run {
            true => publish::plan(slice::from_ref(self)).await,
            false => publish::publish(slice::from_ref(self)).await,
        }
    }
}

impl Target for Checked<'_> {
    type Image = CloudImage;
    type Ids = Published;

    fn rank(&self) -> impl Ord {}

    fn found(&self) -> Option<&CloudImage> {
        self.found.as_ref()
    }

    fn is_available(image: &CloudImage) -> bool {
        image.is_available()
    }

    fn note(image: &CloudImage, ids: &mut Published) {
        ids.id = Some(image.id.clone());
    }

    /// That was seen before anything was sent.
    async fn disk_verified(&self) -> Result<()> {
        Ok(())
    }

    async fn import(&self, _: &mut Published) -> Result<CloudImage> {
        self.cloud.import(self.local, &self.name, None).await
    }

    async fn copy(&self, _: &Self, _: &CloudImage, ids: &mut Published) -> Result<CloudImage> {
        self.import(ids).await
    }

    async fn adopt(&self, ids: &mut Published) -> Result<CloudImage> {
        match &self.found {
            Some(failed) if failed.readiness == Readiness::Failed => {
                if let Some(user) =
                    self.cloud.users().await.unwrap_or_default().get(&failed.id.to_lowercase())
                {
                    fail!("{} is {}, and {user} names it", failed.id, failed.state; "choose another name");
                }
                self.cloud.remove(failed).await?;
                self.import(ids).await
            }
            found => self.cloud.import(self.local, &self.name, found.as_ref()).await,
        }
    }

    fn lacks_trial(&self, _: &CloudImage) -> bool {
        self.machines.is_some()
    }

    async fn try_out(&self, image: &CloudImage) -> Result<()> {
        // After a failure, nothing else would.
        self.sweep(image).await?;
        let machines = self.machines.as_deref().context("no trial was asked for")?;
        let label = image.label().context("the image has lost kbake's tags")?;
        trial::run(machines, (&image.id, &label), self.local.options.test_timeout, self.progress)
            .await?;
        self.cloud.tag(image, &label::tested()).await
    }

    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let mut lacking = self.cloud.users_tags().clone();
        lacking.retain(|key, value| image.tags.get(key) != Some(value));
        if !lacking.is_empty() && !dry_run {
            self.cloud.tag(image, &lacking).await?;
        }
        Ok(self.cloud.share(image, dry_run).await? || !lacking.is_empty())
    }

    /// What could not be removed costs a little money, and spoils nothing.
    async fn sweep(&self, image: &CloudImage) -> Result<()> {
        if let Err(error) = self.cloud.sweep(image).await {
            self.progress.warn(&format!(
                "what carried the disk of {} is still there: {error:#}",
                image.name
            ));
        }
        Ok(())
    }
}

fn report(
    Outcome { target, ids: mut result, state }: Outcome<'_, Checked<'_>>,
) -> (String, Published) {
    result.name = Some(target.name.clone());
    match state {
        Ok(state) => result.state = state,
        Err(error) => result.fail(&error.context(cannot_publish(target.cloud))),
    }
    (target.cloud.place().to_owned(), result)
}

fn cannot_publish(cloud: &dyn Cloud) -> String {
    format!("cannot publish to {}", cloud.place())
}
