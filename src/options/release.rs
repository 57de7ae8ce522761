//! How one run treats a release. No file says this, as the next run may want otherwise.

use std::path::PathBuf;

pub(crate) const FILE: &str = "kbake.toml";

#[derive(clap::Args)]
pub(crate) struct RunOptions {
    /// The release's file; the paths in it, and release.lock, are relative to its folder
    #[arg(default_value = FILE)]
    pub(crate) file: PathBuf,
    /// Check everything, write the lock, list the jobs, and change nothing else
    #[arg(long, conflicts_with = "only")]
    pub(crate) plan: bool,
    /// The same, but change no lock that exists, and exit 1 if it would change
    #[arg(long, conflicts_with_all = ["only", "plan"])]
    pub(crate) dry_run: bool,
    /// Run one job of the plan; `finish` checks every job's receipt and moves the pointers
    #[arg(long, value_name = "ID")]
    pub(crate) only: Option<String>,
    /// Let release.lock change, which makes a new build
    #[arg(long, value_enum, value_name = "WHAT", conflicts_with = "only")]
    pub(crate) update: Option<Update>,
    /// Let the pointers move to an older version or build
    #[arg(long)]
    pub(crate) rollback: bool,
    /// Replace files of this build that are at a destination with other content
    #[arg(long)]
    pub(crate) force: bool,
}

impl RunOptions {
    /// Whether no job is to run.
    pub(crate) fn only_plans(&self) -> bool {
        self.plan || self.dry_run
    }
}

/// How much of a lock may change, each taking in those before it.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Update {
    /// Take in changes to kbake.toml and to the files that it names
    Edits,
    /// Also take new packages: the security rebuild
    Packages,
    /// Also read markers and tags again
    All,
}
