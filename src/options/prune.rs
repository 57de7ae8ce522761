//! Which of a cloud's images to remove.

use kbake_release::cloud::Prune;

use super::duration::Age;

#[derive(clap::Args)]
pub(crate) struct PruneOptions {
    /// Keep the newest N for each distro, minor version of Kubernetes and architecture
    #[arg(long, value_name = "N")]
    keep: usize,
    /// Keep every image that is younger than this, such as 90d
    #[arg(long, value_name = "TIME")]
    older_than: Age,
    /// Remove shared and public images too, although other accounts may use them
    #[arg(long)]
    include_shared: bool,
    /// Remove them; without this, only the plan is shown
    #[arg(long)]
    yes: bool,
    /// Show only the plan, even with --yes
    #[arg(long)]
    dry_run: bool,
}

impl PruneOptions {
    pub(crate) fn rules(&self) -> Prune {
        let Self { keep, ref older_than, include_shared, yes, dry_run } = *self;
        Prune { keep, older_than: older_than.duration, include_shared, dry_run: dry_run || !yes }
    }
}
