//! Whether an image is started in its cloud before it is shared, and for how long.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::duration::Time;
use super::values::Parsed;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialOptions {
    /// Start a machine from the image first, and share nothing unless that is a sound node
    #[arg(long)]
    pub(crate) test: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) limit: TrialLimit,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Trial")]
pub(crate) struct TrialLimit {
    /// Fail if the trial's machine has given no verdict after this long [default: 20m]
    #[arg(long, value_name = "TIME")]
    test_timeout: Option<Parsed<Time>>,
}

impl TrialLimit {
    pub(crate) fn get(&self) -> Option<Duration> {
        self.test_timeout.as_ref().map(|time| time.duration)
    }
}
