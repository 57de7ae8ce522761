//! Remembers beside a disk that it has not passed a trial in one cloud.
//!
//! The tags of the image say so too, but a later run sees those only if it names the same place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::progress::Progress;
use kbake_common::{atomic, stored};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::label::TrialState;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct RecordFile {
    format: u32,
    /// The digest of the raw disk.
    digest: Digest,
    /// The trials that have failed or not finished, by the id of their image.
    images: BTreeMap<String, Trial>,
}

#[derive(Serialize, Deserialize)]
struct Trial {
    place: String,
    state: TrialState,
    #[serde(skip)]
    is_of_this_run: bool,
}

pub(super) struct TrialRecord<'a> {
    path: PathBuf,
    file: Mutex<RecordFile>,
    progress: &'a dyn Progress,
}

impl<'a> TrialRecord<'a> {
    /// The record of the disk with this `digest`. It is empty if there is no file, or one about another disk.
    pub(super) fn load(path: &Path, digest: Digest, progress: &'a dyn Progress) -> Result<Self> {
        let remedy = "remove it, and run the trial again";
        let found: Option<RecordFile> = stored::load(path, FORMAT, remedy)?;
        let images = found.filter(|file| file.digest == digest).map(|file| file.images);
        let file = RecordFile { format: FORMAT, digest, images: images.unwrap_or_default() };
        Ok(Self { path: path.to_owned(), file: Mutex::new(file), progress })
    }

    /// Whether the image `id` is recorded as not having passed.
    pub(super) fn lists(&self, id: &str) -> bool {
        self.file.lock().images.contains_key(id)
    }

    /// Why the disk must not be published without a trial.
    pub(super) fn objection(&self) -> Option<String> {
        self.file.lock().images.iter().find_map(|(id, Trial { place, state, .. })| {
            let (path, objection) = (self.path.display(), state.objection()?);
            Some(format!("{path} records that {id} in {place}, an image of this disk, {objection}"))
        })
    }

    pub(super) fn not_passed(&self, id: &str, place: &str, state: TrialState) {
        let mut file = self.file.lock();
        let trial = Trial { place: place.to_owned(), state, is_of_this_run: true };
        file.images.insert(id.to_owned(), trial);
        self.save(&file);
    }

    /// A pass clears what earlier runs have recorded, but not what this run finds in other places.
    pub(super) fn passed(&self, id: &str) {
        let mut file = self.file.lock();
        file.images.retain(|other, trial| other != id && trial.is_of_this_run);
        self.save(&file);
    }

    /// A failure is a warning, because an image in a read-only folder can be published too.
    fn save(&self, file: &RecordFile) {
        if let Err(error) = self.try_save(file) {
            self.progress.warn(&format!(
                "a publish to another place will not know of this trial, as it cannot be recorded: {error:#}"
            ));
        }
    }

    fn try_save(&self, file: &RecordFile) -> Result<()> {
        if !file.images.is_empty() {
            atomic::write(&self.path, serde_json::to_string_pretty(file)? + "\n")?;
        } else if self.path.exists() {
            fs_err::remove_file(&self.path)?;
        }
        Ok(())
    }
}
