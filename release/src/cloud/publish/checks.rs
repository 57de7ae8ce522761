//! Checks one place before anything is changed, and finds what earlier runs have left there.

use anyhow::Result;
use kbake_common::fail;
use kbake_common::progress::Progress;

use crate::cloud::cloud_image::CloudImage;
use crate::cloud::interface::Cloud;
use crate::cloud::label::{self, Label, TrialState};
use crate::cloud::local_image::LocalImage;
use crate::cloud::pointer;
use crate::setting_names::{IGNORE_FAILED_CHECKS, TEST};

/// A place that has passed its checks for one image.
pub(super) struct CheckedPlace<'a> {
    pub(super) cloud: &'a dyn Cloud,
    pub(super) local: &'a LocalImage<'a>,
    pub(super) progress: &'a dyn Progress,
    /// The name under which users are to find the image.
    pub(super) name: String,
    /// The image that an earlier run left under that name.
    pub(super) existing: Option<CloudImage>,
    /// The name that the image has until it passes its trial, in a cloud that needs one.
    pub(super) temporary_name: Option<String>,
    /// The image that an earlier run left under the temporary name.
    pub(super) temporary: Option<CloudImage>,
    /// The images of the same disk in this place, under any name.
    same_disk: Vec<CloudImage>,
    /// Whether the user named it first among the places that can copy from each other.
    is_first: bool,
    is_poor_source: bool,
}

impl<'a> CheckedPlace<'a> {
    pub(super) async fn check(
        cloud: &'a dyn Cloud,
        is_first: bool,
        local: &'a LocalImage<'a>,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let options = local.options;
        let digest = options.image.disk.digest;
        cloud.check_access().await?;
        let there = cloud.images().await?;
        let name = cloud.name_for(options, &there).await?;
        let existing = cloud.find_earlier(local, &name, &there).await?;
        let temporary_name = cloud.renamer().map(|_| label::temporary_name(&name, digest));
        let temporary = match &temporary_name {
            Some(name) if there.iter().any(|image| image.name == *name) => {
                cloud.find_earlier(local, name, &there).await?
            }
            _ => None,
        };

        // Neither a block on new sharing nor a quota affects an image that is public already.
        if !existing.as_ref().is_some_and(|image| image.public) {
            cloud.check_sharing(&there).await?;
        }
        if let Some(pointer) = cloud.pointer(&name) {
            let current = cloud.pointed_at(&pointer, &there).await?;
            let id = existing.as_ref().map(|image| &*image.id);
            let label = Label::read(&local.tags(&name));
            pointer::must_move(&pointer, &current, id, label.as_ref(), options.overrides)?;
        }
        if options.test && is_first && !has_passed(existing.as_ref().or(temporary.as_ref())) {
            cloud.check_trial(local, &name).await?;
        }
        let is_poor_source = match cloud.copier() {
            Some(copier) => copier.is_poor_source().await?,
            None => false,
        };
        Ok(Self {
            cloud,
            local,
            progress,
            name,
            existing,
            temporary_name,
            temporary,
            same_disk: there.into_iter().filter(|image| image.holds_disk(digest)).collect(),
            is_first,
            is_poor_source,
        })
    }

    /// Fails if this disk has not passed a trial that an earlier run asked for, and this run would skip it.
    pub(super) fn check_earlier_trials(&self) -> Result<()> {
        let options = self.local.options;
        if options.test || options.overrides.ignore_failed_checks || has_passed(self.found()) {
            return Ok(());
        }
        for image in &self.same_disk {
            if let Some(objection) = image.trial_state().objection() {
                fail!("{} in {} holds this disk, and {objection}", image.id, self.cloud.place();
                    "run the trial again with {TEST}, or publish the image anyway with {IGNORE_FAILED_CHECKS}");
            }
        }
        Ok(())
    }

    /// The image that an earlier run left, under its real name or else under its temporary one.
    pub(super) fn found(&self) -> Option<&CloudImage> {
        self.existing.as_ref().or(self.temporary.as_ref())
    }

    /// Whether this place, as the source of its group, may have to import the disk.
    pub(super) fn needs_disk(&self) -> bool {
        !self.found().is_some_and(CloudImage::is_available)
    }

    /// Sorts first the place from which the others are best copied.
    pub(super) fn rank_as_source(&self) -> impl Ord + use<> {
        (
            self.is_poor_source,
            // The trial runs in the source, and the user's subnets are in the region that they named first.
            self.local.options.test && !self.is_first,
            self.needs_disk(),
            self.found().is_none(),
        )
    }
}

/// Fails if the disk has failed a trial in a place that this run does not look at, and has passed in none of `places`.
pub(super) fn check_recorded_trials(places: &[CheckedPlace<'_>]) -> Result<()> {
    let Some(&CheckedPlace { local, .. }) = places.first() else { return Ok(()) };
    let (options, record) = (local.options, &local.trial_record);
    // The `test` command does not know the image's folder, so its passes are recorded here.
    for image in places.iter().flat_map(|place| &place.same_disk) {
        if has_passed(Some(image)) && record.lists(&image.id) && !options.dry_run {
            record.passed(&image.id);
        }
    }
    if options.test
        || options.overrides.ignore_failed_checks
        || places.iter().any(|place| has_passed(place.found()))
    {
        return Ok(());
    }
    if let Some(objection) = record.objection() {
        fail!("{objection}";
            "run the trial again with {TEST}, or publish the image anyway with {IGNORE_FAILED_CHECKS}");
    }
    Ok(())
}

fn has_passed(image: Option<&CloudImage>) -> bool {
    image.is_some_and(|image| image.trial_state() == TrialState::Passed)
}

pub(super) fn cannot_publish(place: &str) -> String {
    format!("cannot publish to {place}")
}
