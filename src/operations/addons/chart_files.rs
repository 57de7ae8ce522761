//! The files that a chart consists of: their digest, and who may read them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use kbake_common::digest::Digest;
use kbake_common::privacy;
use kbake_common::scratch::Scratch;

use super::files::real_path;
use super::programs::Program;

pub(super) struct ChartFiles {
    /// The digest of a `.tgz`, or of the names and contents of a folder's files.
    pub(super) digest: Digest,
    /// The permissions that the files have in common.
    pub(super) mode: u32,
    /// One that holds a machine's own secrets, such as `.env`.
    pub(super) local_secret: Option<PathBuf>,
}

impl ChartFiles {
    /// Reads the `.tgz` or the folder at the real path `chart`, without what is below `skip`.
    pub(super) fn of(chart: &Path, skip: &[&Path]) -> Result<Self> {
        if chart.is_file() {
            let mode = privacy::readers(&fs_err::metadata(chart)?);
            return Ok(Self { digest: Digest::of_file(chart)?.0, mode, local_secret: None });
        }
        let skip = Vec::from_iter(skip.iter().map(|path| real_path(path)));
        let (mut listing, mut mode, mut local_secret) = (String::new(), privacy::PUBLIC, None);
        for name in loaded_by_helm(chart)? {
            let path = chart.join(&name);
            let is_in_version_control =
                name.parent().is_some_and(|folder| folder.iter().any(privacy::is_local_only));
            if is_in_version_control
                || !path.is_file()
                || skip.iter().any(|skipped| path.starts_with(skipped))
            {
                continue;
            }
            listing += &format!("{} {}\n", Digest::of_file(&path)?.0, name.display());
            mode &= privacy::readers(&fs_err::metadata(&path)?);
            // In a Git worktree, `.git` is a file, and no secret.
            if name.file_name().is_some_and(|file| privacy::is_local_only(file) && file != ".git") {
                local_secret = Some(name);
            }
        }
        Ok(Self { digest: Digest::of(listing), mode, local_secret })
    }
}

/// The relative paths of the files that Helm takes from `folder`, which `.helmignore` decides.
fn loaded_by_helm(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let scratch = Scratch::new()?;
    Program::Helm
        .run(|_, helm| helm.args(["package", "--destination"]).args([scratch.path(), folder]))?;
    let package = fs_err::read_dir(scratch.path())?.next().context("helm packed no chart")??;
    let mut names = BTreeSet::new();
    for entry in tar::Archive::new(GzDecoder::new(fs_err::File::open(package.path())?)).entries()? {
        names.insert(entry?.path()?.iter().skip(1).collect::<PathBuf>());
    }
    // The package has the files of each dependency in place of its `.tgz`.
    let dependencies = folder.join("charts").read_dir().into_iter().flatten().flatten();
    names.extend(dependencies.map(|entry| Path::new("charts").join(entry.file_name())));
    Ok(names)
}
