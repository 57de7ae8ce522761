//! Finds the images that a project's servers and volumes were made from.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::fail;
use serde::Deserialize;

use super::nova::{self, BootSource};
use super::paging;
use crate::auth::openstack::{Service, Session};

#[derive(Deserialize)]
struct Volume {
    id: String,
    /// Only a volume that was made from an image, or was given metadata by hand, has this.
    volume_image_metadata: Option<ImageMetadata>,
}

#[derive(Deserialize)]
struct ImageMetadata {
    image_id: Option<String>,
}

/// Maps the id of each image that is in use to a description of one thing that uses it.
pub(super) async fn users(session: &Session) -> Result<BTreeMap<String, String>> {
    let mut users = BTreeMap::new();
    let has_cinder = session.find(Service::BlockStorage).await?.is_some();
    if has_cinder {
        let volumes = paging::list(session, Service::BlockStorage, "volumes", |it: &Volume| &it.id);
        for volume in volumes.await? {
            if let Some(image) = volume.volume_image_metadata.and_then(|metadata| metadata.image_id)
            {
                users.insert(image.to_lowercase(), format!("the volume {}", volume.id));
            }
        }
    }
    if session.find(Service::Compute).await?.is_some() {
        for server in nova::servers(session).await? {
            match server.image {
                BootSource::Image { id } => {
                    users.insert(id.to_lowercase(), format!("the server {}", server.id));
                }
                BootSource::Volume(_) if has_cinder => {}
                BootSource::Volume(_) => {
                    fail!("the server {} boots from a volume, and the catalog has no block storage service to tell its image", server.id;
                        "set `block_storage_endpoint_override` in clouds.yaml");
                }
            }
        }
    }
    Ok(users)
}
