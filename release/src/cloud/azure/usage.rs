//! Finds out who depends on a gallery's versions: the subscription's machines and scale sets, and
//! those who have a role that lets them read the gallery.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Deserialize;

use super::arm::Arm;
use crate::net::rest::Tolerate;

/// The ids of the built-in roles Reader and Compute Gallery Image Reader.
const READER: &str = "acdd72a7-3385-48ef-bd42-f606fba81ae7";
const IMAGE_READER: &str = "cf7c76d2-98a3-4358-a134-615aa78bf44d";

#[derive(Deserialize)]
struct Machine {
    name: String,
    properties: MachineProfile,
}

#[derive(Deserialize)]
struct ScaleSet {
    id: String,
    name: String,
    properties: ScaleSetProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScaleSetProperties {
    orchestration_mode: Option<String>,
    /// A flexible scale set need not have one.
    virtual_machine_profile: Option<MachineProfile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineProfile {
    storage_profile: StorageProfile,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageProfile {
    /// A machine that was created from a disk has none.
    image_reference: Option<ImageReference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImageReference {
    id: Option<String>,
    shared_gallery_image_id: Option<String>,
    community_gallery_image_id: Option<String>,
    /// The version that `latest` resolved to when the machine was created.
    exact_version: Option<String>,
}

impl MachineProfile {
    /// The id, in lower case, of the gallery version that the profile names.
    ///
    /// Shared and community ids know a gallery only by an alias, which it loses when sharing ends.
    /// They are therefore taken to mean `gallery_id`, which at worst spares a version too many.
    fn version_id(&self, gallery_id: &str) -> Option<String> {
        let image = self.storage_profile.image_reference.as_ref()?;
        let aliased = [&image.shared_gallery_image_id, &image.community_gallery_image_id];
        let id = match aliased.into_iter().flatten().find(|id| !id.is_empty()) {
            Some(id) => {
                let lower = id.to_lowercase();
                format!("{gallery_id}/images/{}", lower.split_once("/images/")?.1).to_lowercase()
            }
            None => image.id.as_ref()?.to_lowercase(),
        };
        let id = id.trim_end_matches("/versions/latest");
        if id.contains("/versions/") {
            return Some(id.to_owned());
        }
        Some(format!("{id}/versions/{}", image.exact_version.as_ref()?))
    }
}

/// Maps the id of each version that is in use, in lower case, to one machine or scale set that uses it.
pub(super) async fn users(arm: &Arm, gallery_id: &str) -> Result<BTreeMap<String, String>> {
    let mut machines = arm.list::<Machine>(&arm.in_subscription("virtualMachines")).await?;
    let scale_sets = arm.list::<ScaleSet>(&arm.in_subscription("virtualMachineScaleSets")).await?;
    // The subscription's list lacks the instances of uniform scale sets, and they may run an older
    // version than their scale set names now.
    let uniform = (scale_sets.iter())
        .filter(|set| set.properties.orchestration_mode.as_deref() != Some("Flexible"));
    let lists = Vec::from_iter(uniform.map(|set| format!("{}/virtualMachines", set.id)));
    let instances = try_join_all(Vec::from_iter(lists.iter().map(|list| arm.list(list)))).await?;
    machines.extend(instances.into_iter().flatten());

    let mut users = BTreeMap::new();
    for Machine { name, properties } in machines {
        users.extend(
            properties.version_id(gallery_id).map(|id| (id, format!("the machine {name}"))),
        );
    }
    for ScaleSet { name, properties, .. } in scale_sets {
        let id = properties.virtual_machine_profile.and_then(|it| it.version_id(gallery_id));
        users.extend(id.map(|id| (id, format!("the scale set {name}"))));
    }
    Ok(users)
}

#[derive(Deserialize)]
struct RoleAssignment {
    properties: RoleProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RoleProperties {
    scope: String,
    role_definition_id: String,
}

/// The scopes, in lower case, at which a role shares versions of the gallery `gallery_id`.
/// Returns `None` if the role assignments may not be read.
///
/// Every role on the gallery or within it counts. Above it, only the roles that Azure's guides use
/// for sharing do, because every resource group and subscription has owners and auditors.
pub(super) async fn shared_scopes(arm: &Arm, gallery_id: &str) -> Result<Option<Vec<String>>> {
    let list = format!("{gallery_id}/providers/Microsoft.Authorization/roleAssignments");
    let Some(assignments) = arm.list::<RoleAssignment>(&list).await.tolerate(&[403])? else {
        return Ok(None);
    };
    let gallery = gallery_id.to_lowercase();
    let shared_scope = |RoleAssignment { properties }| {
        let scope = properties.scope.to_lowercase();
        let role = properties.role_definition_id.to_lowercase();
        if scope.starts_with(&gallery) {
            return Some(scope);
        }
        let reads_group = role.ends_with(READER) && scope.eq_ignore_ascii_case(&arm.group);
        (reads_group || role.ends_with(IMAGE_READER)).then(|| gallery.clone())
    };
    Ok(Some(assignments.into_iter().filter_map(shared_scope).collect()))
}
