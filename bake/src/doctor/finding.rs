//! The result of one check of `kbake doctor`.

use anyhow::{Result, anyhow};
use kbake_common::error::{Advise, Report};
use serde::Serialize;

/// The result of one check.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// What was checked, such as `memory`.
    pub name: String,
    /// Whether the check passed.
    pub health: Health,
    /// What the check found, or why it failed.
    pub detail: String,
    /// What the user can do about a failure or a warning.
    pub remedies: Vec<String>,
}

/// Whether a check passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// The check passed.
    Ok,
    /// The check did not pass, but an image can still be baked and verified.
    Warning,
    /// The check did not pass, and a bake or a verify would fail.
    Failed,
}

impl Finding {
    /// A check whose error is a failure.
    pub(super) fn needed(name: &str, outcome: Result<String>) -> Self {
        let (health, detail, remedies) = match outcome.map_err(|error| Report::from(&error)) {
            Ok(detail) => (Health::Ok, detail, Vec::new()),
            Err(Report { causes, hints, .. }) => (Health::Failed, causes.join(": "), hints),
        };
        Self { name: name.to_owned(), health, detail, remedies }
    }

    /// A check whose error is only a warning.
    pub fn helpful(name: &str, outcome: Result<String>) -> Self {
        let health = if outcome.is_ok() { Health::Ok } else { Health::Warning };
        Self { health, ..Self::needed(name, outcome) }
    }

    /// A check that fails if the server says that a download is gone. A server that cannot be
    /// reached is only a warning, because a machine without internet gets that download as a file.
    pub(super) fn of_download(name: &str, is_served: Result<bool>, remedy: String) -> Self {
        match is_served {
            Ok(true) => Self::needed(name, Ok("it can be downloaded".into())),
            Ok(false) => {
                Self::needed(name, Err(anyhow!("its server no longer has it")).hint(remedy))
            }
            Err(error) => Self::helpful(name, Err(error).hint(remedy)),
        }
    }
}
