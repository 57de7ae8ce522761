//! A definition's `latest`, which Azure resolves for each region on its own: to the highest version
//! that is replicated there and is not excluded.

use std::collections::BTreeSet;

use anyhow::Result;

use super::arm::Arm;
use super::settings::region_id;
use super::versions::{self, PublishingProfile, Version};
use crate::cloud::cloud_image::CloudImage;

/// kbake's name for the pointer of the definition called `definition`.
pub(super) fn pointer(definition: &str) -> String {
    format!("{definition}/latest")
}

/// The regions in which `latest` may resolve to `version` if there is no higher one.
///
/// A version has a flag for each region and one for all. Azure does not document which of them wins,
/// so this includes a region whose own flag allows the version.
fn possible_regions(version: &Version) -> BTreeSet<String> {
    let profile = version.profile();
    let allowed = (profile.target_regions.iter())
        .filter(|region| !region.exclude_from_latest.unwrap_or(profile.exclude_from_latest));
    allowed.map(|region| region_id(&region.name)).collect()
}

/// Converts the `versions` of one definition, which must come highest first, and gives each its pointers.
///
/// The highest that is not excluded has the definition's pointer. Any other that is, or may be, the
/// `latest` of a region has `DEFINITION/latest in REGION`, which keeps it from being pruned.
pub(super) fn with_pointers(definition: &str, versions: &[Version]) -> Vec<CloudImage> {
    let mut unassigned = Some(pointer(definition));
    let mut resolved_regions = BTreeSet::new();
    let mut images = Vec::new();
    for version in versions {
        let regions = &possible_regions(version) - &resolved_regions;
        let is_included = !version.profile().exclude_from_latest && !regions.is_empty();
        let pointers = match unassigned.take_if(|_| is_included) {
            Some(pointer) => vec![pointer],
            None => regions.iter().map(|it| format!("{} in {it}", pointer(definition))).collect(),
        };
        // While a version is unfinished or has failed, a region may still use the one below it.
        if is_included && version.state() == "Succeeded" {
            resolved_regions.extend(regions);
        }
        images.push(version.to_cloud_image(definition, pointers));
    }
    images
}

/// The versions that `pointer` may lead to: the one that has it, and any higher one that is a region's `latest`.
///
/// `all` must list each definition's versions highest first.
pub(super) fn targets(pointer: &str, all: &[CloudImage]) -> Vec<CloudImage> {
    let regional = format!("{pointer} in ");
    let mut targets = Vec::new();
    for version in all {
        if version.has_pointer(pointer) {
            targets.push(version.clone());
            break;
        }
        if version.pointers.iter().any(|name| name.starts_with(&regional)) {
            targets.push(version.clone());
        }
    }
    targets
}

/// Makes `latest` resolve to the version `id`, by excluding the higher versions of its definition.
///
/// The version is first replicated to each region that uses one of those. Otherwise such a region
/// would be left with an even older image, or with none.
pub(super) async fn move_to(arm: &Arm, definition_id: &str, id: &str) -> Result<()> {
    let mut higher = versions::list(arm, definition_id).await?;
    let position = higher.iter().position(|version| version.id.eq_ignore_ascii_case(id));
    higher.truncate(position.unwrap_or(0));
    higher.retain(|version| !possible_regions(version).is_empty());

    let regions = higher.iter().flat_map(possible_regions).collect();
    let include = |_: &mut _, profile: &mut PublishingProfile| {
        profile.add_regions(&regions);
        set_excluded(profile, false);
    };
    versions::update(arm, id, include).await?;
    // Lowest first, so that `latest` goes straight from its present version to this one.
    for version in higher.iter().rev() {
        versions::update(arm, &version.id, |_, profile| set_excluded(profile, true)).await?;
    }
    Ok(())
}

/// Sets the flag for all regions, and removes the regional flags, which could contradict it.
fn set_excluded(profile: &mut PublishingProfile, is_excluded: bool) {
    profile.exclude_from_latest = is_excluded;
    for region in &mut profile.target_regions {
        region.exclude_from_latest = None;
    }
}
