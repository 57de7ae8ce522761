//! The flags of `kbake release`. They are choices for one run, and only `--sign-key` is also a key
//! of `kbake.toml`.

use std::path::PathBuf;

use anyhow::Result;
use kbake_release::signing::KeyLocation;

pub(crate) const FILE: &str = "kbake.toml";

#[derive(clap::Args)]
pub(crate) struct RunOptions {
    /// The release's file; the paths in it, and release.lock, are relative to its folder
    #[arg(default_value = FILE)]
    pub(crate) file: PathBuf,
    /// Check everything, write the lock, list the jobs, and change nothing else
    #[arg(long, conflicts_with = "only")]
    pub(crate) plan: bool,
    /// Like --plan, but leave an existing release.lock as it is, and exit with 1 if it would change
    #[arg(long, conflicts_with_all = ["only", "plan"])]
    pub(crate) dry_run: bool,
    /// Run only this job of the plan; the job `finish` checks that all others are done, and moves
    /// the pointers
    #[arg(long, value_name = "ID")]
    pub(crate) only: Option<String>,
    /// Let release.lock change, which makes a new build
    #[arg(long, value_enum, value_name = "WHAT", conflicts_with = "only")]
    pub(crate) update: Option<Update>,
    /// Let the pointers move to an older version or build
    #[arg(long)]
    pub(crate) rollback: bool,
    /// Replace this build's files where they have other content, and tags that hold someone else's image
    #[arg(long)]
    pub(crate) force: bool,
    /// Sign the release with this key: a PEM file, cosign's encrypted key with its password in
    /// COSIGN_PASSWORD, or awskms:///ARN
    #[arg(long, value_name = "KEY", value_parser = absolute_key_location)]
    pub(crate) sign_key: Option<KeyLocation>,
}

/// Parses `--sign-key`. A path is made absolute, since a release runs in the folder of its file.
fn absolute_key_location(text: &str) -> Result<KeyLocation> {
    Ok(match text.parse()? {
        KeyLocation::File(path) => KeyLocation::File(std::path::absolute(path)?),
        remote => remote,
    })
}

impl RunOptions {
    /// Whether no job is to run.
    pub(crate) fn only_plans(&self) -> bool {
        self.plan || self.dry_run
    }
}

/// How much of a lock may change. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Update {
    /// Accept changes to kbake.toml and to the files that it names
    Edits,
    /// Also choose the newest packages, as for a security rebuild
    Packages,
    /// Also look up again what Kubernetes' markers and the images' tags stand for
    All,
}
