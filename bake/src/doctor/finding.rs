//! How one check came out.

use anyhow::Result;
use kbake_common::error::Report;
use serde::Serialize;

/// One thing that was looked at.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub name: String,
    /// How it is.
    pub health: Health,
    /// What was found.
    pub detail: String,
    /// How to mend it.
    pub remedies: Vec<String>,
}

/// How one check came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// As it should be.
    Ok,
    /// An image can be baked and verified all the same.
    Warning,
    /// It cannot.
    Failed,
}

impl Finding {
    pub(super) fn needed(name: &str, outcome: Result<String>) -> Self {
        let (health, detail, remedies) = match outcome.map_err(|error| Report::from(&error)) {
            Ok(detail) => (Health::Ok, detail, Vec::new()),
            Err(Report { causes, hints, .. }) => (Health::Failed, causes.join(": "), hints),
        };
        Self { name: name.to_owned(), health, detail, remedies }
    }

    pub(super) fn helpful(name: &str, outcome: Result<String>) -> Self {
        let health = if outcome.is_ok() { Health::Ok } else { Health::Warning };
        Self { health, ..Self::needed(name, outcome) }
    }
}
