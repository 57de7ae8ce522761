//! The result of publishing, and the file in the image's folder that stores it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::{Advise, Report};
use kbake_common::image::Image;
use kbake_common::{atomic, small_file, stored};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::state::State;

/// The machine images that one cloud has of one disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// The version of the file's format.
    pub format: u32,
    /// The images' name, in a cloud whose result file states one name for all places.
    #[serde(skip)]
    pub name: Option<String>,
    /// The digest of the raw disk.
    pub digest: Digest,
    /// The version of Kubernetes in the image.
    pub kubernetes: String,
    /// The date in `image.json`.
    pub created: Timestamp,
    /// The result in each region, project or gallery.
    pub places: BTreeMap<String, PlaceResult>,
}

/// The result of publishing in one place.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlaceResult {
    /// What was done, or in a dry run what would be done.
    pub state: State,
    /// The image's id. After a failure, that image may be unfinished, untested or not yet shared.
    pub id: Option<String>,
    /// The image's name.
    pub name: Option<String>,
    /// Tells places of the same name apart: an OpenStack project, an Azure resource group or an AWS profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// The id of an AMI's snapshot.
    #[serde(skip)]
    pub snapshot: Option<String>,
    /// How many blocks were uploaded for an AMI, or would be.
    #[serde(skip)]
    pub blocks: Option<u64>,
    /// The pointer, once it is known to lead to the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
    /// Why publishing failed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Report>,
}

/// The JSON in which a cloud's [`Publication`] is stored and printed. Most clouds use `Publication` itself.
pub trait ResultFile: Serialize + DeserializeOwned + From<Publication> + Into<Publication> {}

impl ResultFile for Publication {}

impl PlaceResult {
    pub(super) fn fail(&mut self, error: &anyhow::Error) {
        self.state = State::Failed;
        self.error = Some(error.into());
    }

    /// Whether `other`, whose place has the same name, is in the same account too.
    fn has_account_of(&self, other: &Self) -> bool {
        self.account == other.account || self.id.is_some() && self.id == other.id
    }
}

impl Publication {
    const FORMAT: u32 = 1;

    pub(super) fn new(
        image: &Image,
        name: Option<String>,
        places: BTreeMap<String, PlaceResult>,
    ) -> Self {
        Self {
            format: Self::FORMAT,
            name,
            digest: image.disk.digest,
            kubernetes: image.kubernetes.version.clone(),
            created: image.created,
            places,
        }
    }

    /// The error of each place that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Report> {
        self.places.values().filter_map(|place| place.error.as_ref())
    }

    /// Reads a result file. Returns `None` if there is none, or if it is empty, as one from `mktemp` is.
    pub fn load<F: ResultFile>(path: &Path) -> Result<Option<Self>> {
        let bytes = match small_file::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.invalid()?,
        };
        if bytes.is_empty() {
            return Ok(None);
        }
        let file: F = stored::parse(&bytes, path.display(), Self::FORMAT, "move it away")?;
        Ok(Some(file.into()))
    }

    /// Writes a result file. If the file is about the same disk, the images that it lists in other places stay.
    pub fn save<F: ResultFile>(&self, path: &Path) -> Result<()> {
        let earlier = Self::load::<F>(path)?.filter(|earlier| earlier.digest == self.digest);
        let mut merged = self.clone();
        for (key, result) in earlier.into_iter().flat_map(|earlier| earlier.places) {
            merged.keep_earlier(&key, result);
        }
        atomic::write(path, serde_json::to_string_pretty(&F::from(merged))? + "\n")
    }

    /// Adds what an earlier run stored under `key`, unless this run has replaced it.
    ///
    /// A place's plain name is the key of the latest run there. Other accounts move to `PLACE@ACCOUNT`.
    fn keep_earlier(&mut self, key: &str, earlier: PlaceResult) {
        let suffix = format!("@{}", earlier.account.as_deref().unwrap_or("unknown"));
        let place = key.strip_suffix(&suffix).unwrap_or(key);
        match self.places.get_mut(place) {
            None => {
                self.places.insert(key.to_owned(), earlier);
            }
            Some(_) if earlier.id.is_none() => {}
            Some(now) if !now.has_account_of(&earlier) => {
                self.places.insert(format!("{place}{suffix}"), earlier);
            }
            // A run that failed before it found the image has not learnt that the image is gone.
            Some(now) if now.id.is_none() => {
                now.id = earlier.id;
                now.name = earlier.name;
                now.snapshot = earlier.snapshot;
            }
            Some(_) => {}
        }
    }
}
