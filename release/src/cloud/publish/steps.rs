//! The steps of publishing in one place: obtain the image, pass the trial, and finish by sharing it.

use anyhow::{Context, Result};
use kbake_common::fail;

use super::checks::{CheckedPlace, cannot_publish};
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::TrialState;
use crate::cloud::publication::PlaceResult;
use crate::cloud::state::State;
use crate::cloud::test_image::test_and_record;
use crate::cloud::trial::BadImage;

/// A place's name, and its result.
type Report = (String, PlaceResult);

/// An available image, on its way through the steps.
pub(super) struct Work {
    pub(super) image: CloudImage,
    /// What has been done so far.
    state: State,
    /// The image under the temporary name, which is removed once `image` has the real one.
    temporary: Option<CloudImage>,
}

impl CheckedPlace<'_> {
    /// What the steps would do here. The source of a group imports the disk, and the others copy its image.
    pub(super) async fn plan(&self, is_source: bool) -> Report {
        let state = match &self.existing {
            Some(image) if image.is_available() && !self.needs_trial(image, is_source) => {
                let lacks =
                    tokio::try_join!(self.cloud.repair(image, true), self.share(image, true));
                lacks.map(
                    |lacks| if lacks == (false, false) { State::Present } else { State::ToUpdate },
                )
            }
            Some(_) => Ok(State::ToUpdate),
            None if !is_source => Ok(State::ToCopy),
            None if self.temporary.is_some() => Ok(State::ToUpdate),
            None => Ok(State::ToUpload),
        };
        self.report(self.existing.as_ref(), state)
    }

    /// Gets an available image: the one that is there, a copy from the `source` region, or a new import.
    pub(super) async fn obtain(&self, source: Option<(&str, &CloudImage)>) -> Result<Work> {
        let copy = self.cloud.copier().zip(source);
        let earlier = if copy.is_some() { self.existing.as_ref() } else { self.found() };
        let (image, mut state) = match (earlier, copy) {
            (Some(image), _) if image.is_available() => (image.clone(), State::Present),
            (Some(image), _) if image.readiness == Readiness::Pending => {
                (self.cloud.resume_import(self.local, &image.name).await?, State::Updated)
            }
            (Some(failed), _) => {
                self.remove_failed_import(failed).await?;
                (self.import().await?, State::Updated)
            }
            (None, Some((copier, (region, image)))) => {
                (copier.copy(self.local, region, image).await?, State::Copied)
            }
            (None, None) => (self.import().await?, State::Uploaded),
        };
        self.local.raw_disk_verified().await?;
        if self.cloud.repair(&image, false).await? {
            state = state.changed();
        }
        Ok(Work { image, state, temporary: self.temporary.clone() })
    }

    async fn import(&self) -> Result<CloudImage> {
        let temporary_name = self.temporary_name.as_ref().filter(|_| self.local.options.test);
        self.cloud.import(self.local, temporary_name.unwrap_or(&self.name)).await
    }

    async fn remove_failed_import(&self, failed: &CloudImage) -> Result<()> {
        let CloudImage { id, state, .. } = failed;
        let users = self.cloud.users().await;
        let users = users.with_context(|| format!("{id} is {state}, and may be in use"))?;
        if let Some(user) = users.get(&id.to_lowercase()) {
            fail!("{id} is {state}, and cannot be replaced because {user} names it"; "choose another name");
        }
        self.cloud.remove(failed).await
    }

    /// A copy needs no trial of its own, unless it has failed one before.
    fn needs_trial(&self, image: &CloudImage, is_source: bool) -> bool {
        self.local.options.test
            && match image.trial_state() {
                TrialState::Passed => false,
                TrialState::NotRequested => is_source,
                TrialState::Pending | TrialState::Failed => true,
            }
    }

    /// Runs the trial if one is due, and then replaces an image that has the temporary name.
    pub(super) async fn pass_trial(&self, work: &mut Work, is_source: bool) -> Result<()> {
        let mut trial_state = work.image.trial_state();
        if self.needs_trial(&work.image, is_source) {
            // Remove the staging upload first: a failed trial ends the publish before its clean-up.
            self.sweep(&work.image).await;
            self.run_trial(&work.image).await?;
            trial_state = TrialState::Passed;
            work.state = work.state.changed();
        }
        if let Some(renamer) = self.cloud.renamer()
            && self.temporary_name.as_ref() == Some(&work.image.name)
        {
            let tags = self.local.tags_in_state(&self.name, trial_state);
            let renamed = renamer.publish_as(self.local, &work.image, &self.name, &tags).await?;
            work.temporary = Some(std::mem::replace(&mut work.image, renamed));
            work.state = work.state.changed();
        }
        Ok(())
    }

    /// Runs the trial, and keeps the record beside the disk in step with the image's tags.
    async fn run_trial(&self, image: &CloudImage) -> Result<()> {
        let (record, place) = (&self.local.trial_record, self.cloud.place());
        if image.trial_state().objection().is_some() {
            record.not_passed(&image.id, place, image.trial_state());
        }
        let timeout = self.local.options.test_timeout;
        let result = test_and_record(self.cloud, image, timeout, self.progress).await;
        match &result {
            Ok(_) => record.passed(&image.id),
            Err(failure) if kbake_common::error::find::<BadImage>(failure).is_some() => {
                record.not_passed(&image.id, place, TrialState::Failed);
            }
            Err(_) => {}
        }
        result.map(drop)
    }

    /// Shares the image, and removes what was needed only to make it.
    pub(super) async fn finish(&self, Work { image, state, temporary }: &Work) -> Report {
        let shared = self.share(image, false).await;
        if let Some(temporary) = temporary {
            self.sweep(temporary).await;
            let temporary = temporary.without_snapshots_of(std::slice::from_ref(image));
            if let Err(error) = self.cloud.remove(&temporary).await {
                self.progress.warn(&format!(
                    "cannot remove the temporary image {}, which `prune` will remove later: {error:#}",
                    temporary.id
                ));
            }
        }
        self.sweep(image).await;
        let state = shared.map(|has_changed| if has_changed { state.changed() } else { *state });
        self.report(Some(image), state)
    }

    /// All the steps, in a place that can copy `image` from the region `source`.
    pub(super) async fn copy_and_finish(&self, source: &str, image: &CloudImage) -> Report {
        let mut work = match self.obtain(Some((source, image))).await {
            Ok(work) => work,
            Err(error) => return self.failed_to_obtain(error).await,
        };
        match self.pass_trial(&mut work, false).await {
            Ok(()) => self.finish(&work).await,
            Err(error) => self.report(Some(&work.image), Err(error)),
        }
    }

    /// Adds the user's tags and the permissions that `image` lacks. Returns whether it lacked any.
    async fn share(&self, image: &CloudImage, dry_run: bool) -> Result<bool> {
        let mut missing_tags = self.cloud.users_tags();
        missing_tags.retain(|key, value| image.tags.get(key) != Some(value));
        if !missing_tags.is_empty() && !dry_run {
            self.cloud.tag(image, &missing_tags).await?;
        }
        Ok(self.cloud.share(image, dry_run).await? || !missing_tags.is_empty())
    }

    /// A failure is only a warning, because a leftover upload costs a little money and harms nothing.
    async fn sweep(&self, image: &CloudImage) {
        if let Err(error) = self.cloud.sweep(image).await {
            let name = &image.name;
            self.progress.warn(&format!("cannot remove the leftover uploads of {name}: {error:#}"));
        }
    }

    /// The report of a place in which nothing is done, because another place has failed.
    pub(super) fn withheld(&self) -> Report {
        self.report(self.existing.as_ref(), Ok(State::Withheld))
    }

    /// The report of a failed import or copy, with the id of the unfinished image if there is one.
    pub(super) async fn failed_to_obtain(&self, error: anyhow::Error) -> Report {
        let digest = self.local.options.image.disk.digest;
        let images = self.cloud.images().await.unwrap_or_default();
        let ours =
            images.iter().filter(|image| image.name == self.name && image.holds_disk(digest));
        self.report(ours.max_by_key(|image| image.registered), Err(error))
    }

    pub(super) fn report(&self, image: Option<&CloudImage>, state: Result<State>) -> Report {
        let place = self.cloud.place();
        let mut result = PlaceResult {
            id: image.map(|image| image.id.clone()),
            name: Some(image.map_or(&self.name, |image| &image.name).clone()),
            snapshot: image.and_then(|image| image.snapshots.first().cloned()),
            ..PlaceResult::default()
        };
        match state {
            Ok(state) => result.state = state,
            Err(error) => result.fail(&error.context(cannot_publish(place))),
        }
        if matches!(result.state, State::Uploaded | State::ToUpload) {
            result.blocks = self.cloud.blocks_to_upload(&self.local.options.image);
        }
        (place.to_owned(), result)
    }
}
