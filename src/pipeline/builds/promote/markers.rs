//! Decides which of a build's markers a promotion moves.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::fail;
use kbake_common::progress::Progress;
use semver::Version;

use super::task::Task;
use crate::pipeline::builds::inventory::{BuildFiles, Source};
use crate::pipeline::builds::placement::Placement;
use crate::pipeline::setting_names::FORCE;

/// The markers of `placement` that are to move. Only a rollback needs a decision: without it, a
/// marker refuses to go back, and to replace a file that holds no version.
pub(super) async fn markers_to_move(
    task: &Task<'_>,
    destination: &Source,
    placement: &Placement,
) -> Result<BTreeMap<String, String>> {
    let mut markers = placement.markers.clone();
    if !task.rollback || task.options.force {
        return Ok(markers);
    }
    let parse = |text: &str| Version::parse(text.trim_start_matches('v')).ok();
    for (key, version) in &placement.markers {
        let Some(current) = destination.store.read_text(key).await? else { continue };
        let location = destination.store.destination().locate(key);
        if parse(&current).is_none() {
            fail!("{location} holds no version, so it may not be a marker"; "{FORCE} replaces it");
        }
        // Whoever undoes a bad rebuild of an old version does not mean to downgrade everyone else.
        if parse(&current) > parse(version) && has_later_build(task, destination, version).await? {
            task.printer.warn(&format!(
                "{location} stays at {current}, as this only undoes a rebuild of {version}; {FORCE} moves it back too"
            ));
            markers.remove(key);
        }
    }
    Ok(markers)
}

async fn has_later_build(task: &Task<'_>, destination: &Source, version: &str) -> Result<bool> {
    let is_later = |other: &BuildFiles| {
        other.id.time > task.build.record.build.time
            && other.versions.contains(version)
            && other.version_with_record().is_some()
    };
    Ok(destination.inventory().await?.builds.values().any(is_later))
}
