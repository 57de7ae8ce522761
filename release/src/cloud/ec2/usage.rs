//! Looks up what `prune` needs to know: which AMIs and snapshots are in use, shared or abandoned.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::api::Api;
use super::model::{Ami, Snapshot};
use crate::cloud::cloud_image::CloudImage;
use crate::cloud::label;

/// For each AMI or snapshot that an instance, a template or a parameter names, one of those.
pub(super) async fn users(api: &Api) -> Result<BTreeMap<String, String>> {
    let (parameters, templates, configurations, instances) = tokio::try_join!(
        api.text_parameters(),
        api.launch_templates(),
        api.launch_configurations(),
        api.instances()
    )?;
    let mut users = BTreeMap::new();
    for (name, value) in parameters {
        users.extend(ids_in(&value).map(|id| (id.to_owned(), name.clone())));
    }
    let named = try_join_all(Vec::from_iter(templates.iter().map(|id| api.named_by_template(id))));
    for (ids, template) in named.await?.into_iter().zip(&templates) {
        users.extend(ids.into_iter().map(|id| (id, template.clone())));
    }
    users.extend(configurations);
    users.extend(instances);
    Ok(users)
}

/// The ids of AMIs and snapshots in a parameter's value, which may be a list or a JSON document.
fn ids_in(value: &str) -> impl Iterator<Item = &str> {
    let words =
        value.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
    words.filter(|word| word.starts_with("ami-") || word.starts_with("snap-"))
}

/// `public` or `shared`, if another account may launch the AMI or copy one of its snapshots.
pub(super) async fn sharing(api: &Api, image: &CloudImage) -> Result<Option<&'static str>> {
    if image.public {
        return Ok(Some("public"));
    }
    let mut is_shared =
        image.state == "available" && !api.launch_permissions(&image.id).await?.is_empty();
    // A snapshot cannot be shared before it is complete.
    if matches!(&*image.state, "available" | "disabled" | "completed") {
        for snapshot in &image.snapshots {
            is_shared |= !api.volume_permissions(snapshot).await?.is_empty();
        }
    }
    Ok(is_shared.then_some("shared"))
}

/// The snapshots that kbake has uploaded or copied, and that no AMI uses.
pub(super) async fn snapshots_without_ami(api: &Api) -> Result<Vec<CloudImage>> {
    // Snapshots are listed first, so that one that is registered between the two calls is seen to be in use.
    let snapshots = api.snapshots(&[("tag-key", label::DIGEST)]).await?;
    let amis = api.images(&[]).await?;
    let is_abandoned = |snapshot: &Snapshot| {
        snapshot.is_from_kbake() && !amis.iter().any(|ami| may_use(ami, snapshot))
    };
    let to_upload = |snapshot: Snapshot| CloudImage {
        name: snapshot.tags.get(label::NAME).cloned().unwrap_or_default(),
        snapshots: vec![snapshot.id.clone()],
        id: snapshot.id,
        state: snapshot.state,
        registered: snapshot.started,
        ..CloudImage::default()
    };
    Ok(snapshots.into_iter().filter(is_abandoned).map(to_upload).collect())
}

/// A pending AMI may not list its snapshot yet, so the name that the snapshot was made for counts too.
fn may_use(ami: &Ami, snapshot: &Snapshot) -> bool {
    ami.image.snapshots.contains(&snapshot.id)
        || ami.is_pending() && snapshot.tags.get(label::NAME) == Some(&ami.image.name)
}
