//! Publishes an image: checks every place, and then imports, tests, copies and shares.

mod checks;
mod steps;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::join_all;

use self::checks::{CheckedPlace, cannot_publish, check_recorded_trials};
use super::images::Images;
use super::interface::Cloud;
use super::local_image::{LocalImage, Publish};
use super::publication::{PlaceResult, Publication};

/// The result in each place, by the place's name.
type Results = BTreeMap<String, PlaceResult>;

impl Images {
    /// Makes the checks that need no image: the credentials, the regions, and whether sharing is allowed.
    pub async fn check_access(&self) -> Result<()> {
        let checks = self.in_each_place(|cloud| async move {
            cloud.check_access().await?;
            cloud.check_sharing(&[]).await
        });
        for (place, checked) in checks.await {
            checked.with_context(|| cannot_publish(&place))?;
        }
        Ok(())
    }

    /// Makes the checks of [`Self::publish`], and says whether it would have to import the disk.
    pub async fn needs_disk(&self, options: &Publish) -> Result<bool> {
        let local = LocalImage::new(options, self.transfers.progress())?;
        let (checked, failed) = self.check_places(&local).await;
        if let Some(report) = failed.into_values().find_map(|result| result.error) {
            return Err(report.into());
        }
        checked.iter().try_for_each(CheckedPlace::check_earlier_trials)?;
        Ok(copy_groups(checked).iter().any(|group| group[0].needs_disk()))
    }

    /// Checks every place, and does there what is missing. It moves no pointer: [`Self::point`] does that.
    ///
    /// A failure in one place is part of the result. An error means that the image is unfit for any place.
    pub async fn publish(&self, options: &Publish) -> Result<Publication> {
        let local = LocalImage::new(options, self.transfers.progress())?;
        let (checked, mut results) = self.check_places(&local).await;
        checked.iter().try_for_each(CheckedPlace::check_earlier_trials)?;
        check_recorded_trials(&checked)?;

        if results.is_empty() || options.keep_going {
            let groups = copy_groups(checked);
            if let Some(group) = groups.iter().find(|group| group[0].needs_disk()) {
                group[0].cloud.prepare_disk(&local).await?;
            }
            let work = groups.iter().map(async |group| {
                if options.dry_run { plan_group(group).await } else { publish_group(group).await }
            });
            results.extend(join_all(work).await.into_iter().flatten());
            let _task = self.transfers.progress().task("Checking the disk", None);
            local.raw_disk_verified().await?;
        } else {
            results.extend(checked.iter().map(CheckedPlace::withheld));
        }
        for cloud in &self.places {
            if let Some(result) = results.get_mut(cloud.place()) {
                result.account = cloud.account();
            }
        }
        let name = self.places.first().and_then(|cloud| cloud.common_name(&options.image));
        Ok(Publication::new(&options.image, name, results))
    }

    /// Returns the places that pass their checks, and the results of those that do not.
    async fn check_places<'a>(
        &'a self,
        local: &'a LocalImage<'a>,
    ) -> (Vec<CheckedPlace<'a>>, Results) {
        let progress = self.transfers.progress();
        let _task = progress.task("Checking the cloud", None);
        let checks = self.places.iter().enumerate().map(|(index, cloud)| {
            let is_first = !self.places[..index].iter().any(|other| can_copy(&**other, &**cloud));
            CheckedPlace::check(&**cloud, is_first, local, progress)
        });
        let (mut passed, mut failed) = (Vec::new(), Results::new());
        for (cloud, checked) in self.places.iter().zip(join_all(checks).await) {
            match checked.with_context(|| cannot_publish(cloud.place())) {
                Ok(checked) => passed.push(checked),
                Err(error) => failed.entry(cloud.place().to_owned()).or_default().fail(&error),
            }
        }
        (passed, failed)
    }
}

fn can_copy(from: &dyn Cloud, to: &dyn Cloud) -> bool {
    from.copier().zip(to.copier()).is_some_and(|(from, to)| from.group() == to.group())
}

/// Groups the places that can copy from each other. Each group starts with its best source.
fn copy_groups(mut places: Vec<CheckedPlace<'_>>) -> Vec<Vec<CheckedPlace<'_>>> {
    places.sort_by_key(CheckedPlace::rank_as_source);
    let mut groups = Vec::<Vec<CheckedPlace<'_>>>::new();
    for place in places {
        match groups.iter_mut().find(|group| can_copy(group[0].cloud, place.cloud)) {
            Some(group) => group.push(place),
            None => groups.push(vec![place]),
        }
    }
    groups
}

/// What [`publish_group`] would do.
async fn plan_group(group: &[CheckedPlace<'_>]) -> Results {
    let plans = group.iter().enumerate().map(|(index, place)| place.plan(index == 0));
    join_all(plans).await.into_iter().collect()
}

/// Imports and tests the image in the group's first place, and copies it to the others.
///
/// If the import fails there, the next place takes over as the source.
async fn publish_group(group: &[CheckedPlace<'_>]) -> Results {
    let mut results = Results::new();
    let mut waiting = group.iter();
    while let Some(source) = waiting.next() {
        let mut work = match source.obtain(None).await {
            Ok(work) => work,
            Err(error) => {
                results.extend([source.failed_to_obtain(error).await]);
                // A damaged disk would fail in every other place too.
                if source.local.raw_disk_verified().await.is_err() {
                    break;
                }
                continue;
            }
        };
        if let Err(error) = source.pass_trial(&mut work, true).await {
            results.extend([source.report(Some(&work.image), Err(error))]);
            results.extend(waiting.map(CheckedPlace::withheld));
            break;
        }
        let copies = waiting.map(|place| place.copy_and_finish(source.cloud.place(), &work.image));
        let (finished, copies) = tokio::join!(source.finish(&work), join_all(copies));
        results.extend(copies.into_iter().chain([finished]));
        break;
    }
    results
}
