//! Lists what differs between two builds, by comparing their locks.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use kbake_bake::diff::{Changelogs, Difference};
use kbake_bake::{Fixes, HyperkubeLock, Lock};
use kbake_common::maps::differing;
use serde::{Deserialize, Serialize};

use super::build::Build;
use super::context::Context;
use super::lock::{Pins, ReleaseLock};
use super::stored;
use crate::printer::table;

#[derive(Serialize, Deserialize)]
pub(crate) struct Changes {
    /// The id of the earlier build.
    pub(crate) since: String,
    /// The packages of each node image and hyperkube image.
    pub(crate) packages: Vec<Change>,
    /// The container images that are mirrored or preloaded, by digest.
    pub(crate) containers: Vec<Change>,
    /// Everything else that a lock pins, such as Kubernetes, overlays, manifests and files.
    pub(crate) inputs: Vec<Change>,
    /// The CVEs that the upgraded packages fix. It is left out if empty, so that a rerun of an older
    /// kbake's build writes the same `release.json`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fixed: Vec<JobFixes>,
}

/// What the upgrade of one source package fixes in one job's image.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobFixes {
    pub(super) job: String,
    #[serde(flatten)]
    pub(super) fixes: Fixes,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    /// The job that the change affects. It is `None` for a mirrored image or a table of
    /// `kbake.toml`.
    pub(crate) job: Option<String>,
    pub(crate) name: String,
    pub(crate) before: Option<String>,
    pub(crate) after: Option<String>,
}

impl Changes {
    /// Compares two `release.lock` files, each given as its content and its path.
    pub(crate) async fn of_files(
        files: [(&[u8], &Path); 2],
        changelogs: &Changelogs<'_>,
    ) -> Result<Self> {
        let remedy = "compare two locks of the same kind";
        let [old, new] =
            files.map(|(bytes, path)| stored::parse(bytes, &path.to_string_lossy(), remedy));
        let (old, new): (ReleaseLock, ReleaseLock) = (old?, new?);
        Ok(Self::between(&old, &new, changelogs, &BTreeMap::new()).await)
    }

    /// What `build` changes in the build of the lock `old`.
    pub(super) async fn since(old: &ReleaseLock, build: &Build) -> Result<Self> {
        let Context { config, transfers, .. } = &build.context;
        let changelogs = Changelogs { transfers, mirrors: &config.top.mirror, offline: false };
        let images = config.images()?.into_iter();
        let recipes =
            images.map(|(_, name, keys)| (format!("image-{name}-"), keys.distro)).collect();
        Ok(Self::between(old, &build.lock, &changelogs, &recipes).await)
    }

    /// `recipes` has the recipe of each image, by its job's id without the version.
    async fn between(
        old: &ReleaseLock,
        new: &ReleaseLock,
        changelogs: &Changelogs<'_>,
        recipes: &BTreeMap<String, String>,
    ) -> Self {
        let (since, old, new) = (old.build.to_string(), &old.pins, &new.pins);
        let mut changes = Self {
            since,
            packages: Vec::new(),
            fixed: Vec::new(),
            containers: of_maps(None, &old.tags, &new.tags),
            inputs: of_maps(None, &old.settings, &new.settings),
        };
        changes.inputs.extend(of_maps(None, &old.charts, &new.charts));
        for job in differing(&old.files, &new.files) {
            let [old, new] =
                [old, new].map(|pins| pins.files.get(job).cloned().unwrap_or_default());
            changes.inputs.extend(of_maps(Some(job), &old, &new));
        }
        for (job, lock) in &new.images {
            let Some(before) = counterpart(old, job, lock) else {
                changes.inputs.push(added(job));
                continue;
            };
            let recipe = job.strip_suffix(&lock.kubernetes()).and_then(|name| recipes.get(name));
            let fixed = changelogs.of_locks(before, lock, recipe.map(String::as_str)).await;
            changes.add(job, Difference::of_locks(before, lock), fixed);
        }
        for (job, lock) in new.hyperkubes() {
            let Some(before) = hyperkube_counterpart(old, job) else {
                changes.inputs.push(added(job));
                continue;
            };
            let fixed = changelogs.of_hyperkubes(before, lock).await;
            changes.add(job, Difference::of_hyperkubes(before, lock), fixed);
        }
        let has_counterpart = |job: &str, lock| counterpart(new, job, lock).is_some();
        let images = old
            .images
            .iter()
            .filter(|(job, lock)| !has_counterpart(job, lock))
            .map(|(job, _)| &**job);
        let hyperkubes =
            old.hyperkubes().into_keys().filter(|job| !new.hyperkubes().contains_key(job));
        changes.inputs.extend(images.chain(hyperkubes).map(removed));
        changes
    }

    fn add(&mut self, job: &str, difference: Difference, fixed: Vec<Fixes>) {
        self.fixed.extend(fixed.into_iter().map(|fixes| JobFixes { job: job.to_owned(), fixes }));
        let own = |change: kbake_bake::diff::Change<String>| Change {
            job: Some(job.to_owned()),
            name: change.name,
            before: change.before,
            after: change.after,
        };
        self.packages.extend(difference.packages.into_iter().map(own));
        for fact in difference.facts.into_iter().map(own) {
            match fact.name.strip_prefix("preload ") {
                Some(image) => self.containers.push(Change { name: image.to_owned(), ..fact }),
                None => self.inputs.push(fact),
            }
        }
    }

    /// The lists that are not empty, each with the noun for one of its entries.
    pub(super) fn lists(&self) -> impl Iterator<Item = (&'static str, &[Change])> {
        let lists =
            [("package", &self.packages), ("image", &self.containers), ("input", &self.inputs)];
        lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(noun, list)| (noun, &list[..]))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lists().next().is_none()
    }

    pub(crate) fn tables(&self) -> String {
        let tables = self.lists().map(|(noun, list)| {
            table(["JOB", &noun.to_uppercase(), "BEFORE", "AFTER"], list.iter().map(Change::cells))
        });
        let row = |JobFixes { job, fixes }: &JobFixes| {
            [job.clone(), fixes.package.clone(), fixes.summary()]
        };
        let fixed = table(["JOB", "SOURCE", "FIXES"], self.fixed.iter().map(row));
        tables.chain((!self.fixed.is_empty()).then_some(fixed)).join("\n")
    }
}

impl Change {
    /// The change as a table's row: the job, the name, and the values before and after. Digests are
    /// shortened.
    pub(super) fn cells(&self) -> [String; 4] {
        let short = |value: &Option<String>| match value {
            Some(digest) if digest.starts_with("sha256:") => format!("{digest:.19}"),
            Some(text) => text.clone(),
            None => "-".to_owned(),
        };
        [short(&self.job), self.name.clone(), short(&self.before), short(&self.after)]
    }
}

fn added(job: &str) -> Change {
    Change {
        job: Some(job.into()),
        name: "the job".into(),
        before: None,
        after: Some("present".into()),
    }
}

fn removed(job: &str) -> Change {
    let added = added(job);
    Change { before: added.after, after: None, ..added }
}

fn of_maps<K: Ord + ToString, V: PartialEq + ToString>(
    job: Option<&String>,
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> Vec<Change> {
    let change = |key: &K| {
        let [before, after] = [old, new].map(|side| side.get(key).map(V::to_string));
        Change { job: job.cloned(), name: key.to_string(), before, after }
    };
    differing(old, new).map(change).collect()
}

/// The hyperkube image in `old` to compare that of `job` with.
fn hyperkube_counterpart<'a>(old: &'a Pins, job: &str) -> Option<&'a HyperkubeLock> {
    old.hyperkubes().get(job).copied().or(old.hyperkube.as_ref())
}

/// The image in `old` to compare the image of `job` with. Of those with the same name, it is the
/// one whose version of Kubernetes has the longest start in common.
fn counterpart<'a>(old: &'a Pins, job: &str, lock: &Lock) -> Option<&'a Lock> {
    let name = job.strip_suffix(&lock.kubernetes())?;
    let same_name =
        old.images.iter().filter(|(job, it)| job.strip_suffix(&it.kubernetes()) == Some(name));
    let common_start =
        |other: &str| other.bytes().zip(job.bytes()).take_while(|(a, b)| a == b).count();
    same_name.max_by_key(|(other, _)| common_start(other)).map(|(_, lock)| lock)
}
