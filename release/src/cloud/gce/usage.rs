//! Finds the images that a project's disks, instance templates and managed instance groups use.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::fail;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::api::Api;
use super::images;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Disk {
    name: String,
    source_image: Option<String>,
}

#[derive(Deserialize)]
struct Template {
    name: String,
    properties: InstanceProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    name: String,
    #[serde(default)]
    instance_flexibility_policy: FlexibilityPolicy,
}

/// A group's instance selections can name disks in place of its template's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FlexibilityPolicy {
    instance_selections: BTreeMap<String, InstanceProperties>,
}

#[derive(Deserialize)]
struct InstanceProperties {
    #[serde(default)]
    disks: Vec<AttachedDisk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachedDisk {
    initialize_params: Option<InitializeParams>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InitializeParams {
    source_image: Option<String>,
}

impl InstanceProperties {
    fn images(&self) -> impl Iterator<Item = &String> {
        self.disks.iter().filter_map(|disk| disk.initialize_params.as_ref()?.source_image.as_ref())
    }
}

/// Maps the id of each image that is in use to a description of one thing that uses it.
pub(super) async fn users(api: &Api) -> Result<BTreeMap<String, String>> {
    let (disks, templates, groups) = tokio::try_join!(
        complete_list::<Disk>(api, "disks"),
        complete_list::<Template>(api, "instanceTemplates"),
        complete_list::<Group>(api, "instanceGroupManagers"),
    )?;
    let mut users = BTreeMap::new();
    // A reference may give the project by its number, or leave it out, so only the name is compared.
    let mut record = |reference: &String, kind: &str, user: &str| {
        if let Some((_, image)) = reference.split_once("global/images/") {
            users.insert(images::id(api, image), format!("the {kind} {user}"));
        }
    };
    for disk in &disks {
        disk.source_image.iter().for_each(|image| record(image, "disk", &disk.name));
    }
    for template in &templates {
        template.properties.images().for_each(|image| record(image, "template", &template.name));
    }
    for group in &groups {
        for selection in group.instance_flexibility_policy.instance_selections.values() {
            selection.images().for_each(|image| record(image, "instance group", &group.name));
        }
    }
    Ok(users)
}

/// Fails if a zone did not answer, since a resource there may be using an image.
async fn complete_list<T: DeserializeOwned>(api: &Api, kind: &str) -> Result<Vec<T>> {
    let listed = api.aggregated(kind).await?;
    if let Some(zone) = listed.unreachable.first() {
        fail!("GCE could not list the {kind} in {zone}, which may be using an image";
            "run the command again when that location is reachable");
    }
    Ok(listed.items)
}
