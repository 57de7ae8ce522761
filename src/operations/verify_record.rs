//! `verify-failed.json`: remembers beside an image that it has failed `verify`, so that it is not published.

use std::path::Path;

use anyhow::Result;
use kbake_bake::Verdict;
use kbake_common::digest::Digest;
use kbake_common::image::{Image, VERIFY_FAILED_FILE};
use kbake_common::progress::Progress;
use kbake_common::{atomic, stored};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

/// The checks that a disk failed in its latest run of each kind. Passing one kind does not clear the other.
#[derive(Serialize, Deserialize)]
pub(crate) struct VerifyRecord {
    format: u32,
    /// The digest of the raw disk.
    digest: Digest,
    /// What failed in `kbake verify`.
    boots: Vec<String>,
    /// What failed in `kbake verify --cluster`.
    cluster: Vec<String>,
}

impl VerifyRecord {
    /// The record of `image`. It lists no failure if `folder` has no such file, or has one about another disk.
    pub(crate) fn load(folder: &Path, image: &Image) -> Result<Self> {
        let path = folder.join(VERIFY_FAILED_FILE);
        let digest = image.disk.digest;
        let clean = Self { format: FORMAT, digest, boots: Vec::new(), cluster: Vec::new() };

        let remedy = "remove it, and run `kbake verify` again";
        let found: Option<Self> = stored::load(&path, FORMAT, remedy)?;
        Ok(found.filter(|record| record.digest == digest).unwrap_or(clean))
    }

    /// A command that the image has failed, and the checks that failed in it.
    pub(crate) fn first_failure(&self) -> Option<(&'static str, &[String])> {
        let runs =
            [("kbake verify", &self.boots[..]), ("kbake verify --cluster", &self.cluster[..])];
        runs.into_iter().find(|(_, failed)| !failed.is_empty())
    }

    /// Records `verdict` in `folder`. A failure to do so is a warning, because a read-only image can be verified too.
    pub(crate) fn update(
        folder: &Path,
        verdict: &Verdict,
        is_cluster: bool,
        progress: &dyn Progress,
    ) {
        if let Err(error) = Self::try_update(folder, verdict, is_cluster) {
            progress.warn(&format!(
                "`publish` will not know of this verdict, as it cannot be recorded: {error:#}"
            ));
        }
    }

    fn try_update(folder: &Path, verdict: &Verdict, is_cluster: bool) -> Result<()> {
        let path = folder.join(VERIFY_FAILED_FILE);
        let mut record = Self::load(folder, &Image::load(folder)?)?;
        let failed = verdict.checks.iter().filter(|check| !check.passed);
        let failed = failed.map(|check| format!("{}: {}", check.stage, check.name)).collect();
        *(if is_cluster { &mut record.cluster } else { &mut record.boots }) = failed;
        if record.first_failure().is_some() {
            atomic::write(&path, serde_json::to_string_pretty(&record)? + "\n")?;
        } else if path.exists() {
            fs_err::remove_file(path)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kbake_bake::Check;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_stands_until_the_same_kind_of_run_passes_or_the_disk_changes() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let describe = |digest: Digest| {
            let released = include_str!("../../tests/kbake/releases/0.1.0/stored/image.json");
            let mut image: serde_json::Value = serde_json::from_str(released).unwrap();
            image["disk"]["digest"] = json!(digest);
            fs_err::write(folder.join(Image::FILE), image.to_string()).unwrap();
        };
        let failure = || {
            let record = VerifyRecord::load(folder, &Image::load(folder).unwrap()).unwrap();
            record.first_failure().map(|(command, _)| command)
        };
        let record = |passed, is_cluster| {
            let checks =
                vec![Check { stage: "disk", name: "a".into(), passed, detail: String::new() }];
            let verdict =
                Verdict { passed, checks, boot_time: None, console_log: None, cluster_logs: None };
            VerifyRecord::try_update(folder, &verdict, is_cluster).unwrap();
        };

        describe(Digest::of("one"));
        record(false, true);
        record(true, false);
        assert_eq!(failure(), Some("kbake verify --cluster"));
        record(true, true);
        assert!(!folder.join(VERIFY_FAILED_FILE).exists());
        record(false, false);
        assert_eq!(failure(), Some("kbake verify"));
        describe(Digest::of("two"));
        assert_eq!(failure(), None);
    }
}
