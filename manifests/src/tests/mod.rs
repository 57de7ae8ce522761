//! Tests of the crate through its public interface.

mod images;
mod mapping;
mod properties;
mod resources;
mod severity;
mod split_names;
mod templates;

use anyhow::Result;
use kbake_common::error::Report;

use crate::{Edited, Mapping, ResourcePolicy, Rules, TextFile, edit};

fn to_registry(registry: &str) -> Mapping {
    Mapping::new(&Rules { registry: Some(registry.into()), ..Rules::default() }).unwrap()
}

/// The three resource options together.
fn guaranteed() -> ResourcePolicy {
    ResourcePolicy {
        drop_cpu_limits: true,
        memory_limit: Some("200Mi".parse().unwrap()),
        requests_match_limits: true,
        overrides: None,
    }
}

fn run(text: &str, mapping: &Mapping, policy: &ResourcePolicy) -> Result<Edited> {
    edit(&[TextFile::new("in.yaml", text)], mapping, policy)
}

/// Asserts an error that blames the input, gives a remedy, and says `phrase`.
#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, phrase: &str) {
    let Report { causes, hints, invalid } = Report::from(&result.expect_err(phrase));
    assert!(invalid && !hints.is_empty(), "{causes:?}");
    let said = [causes, hints].concat().join("\n");
    assert!(said.contains(phrase), "no {phrase:?} in:\n{said}");
}
