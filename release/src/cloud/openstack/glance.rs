//! Calls to Glance, OpenStack's image service, in one region.

use anyhow::{Context, Result};
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::settings::Visibility;
use crate::auth::openstack::{Service, Session};
use crate::cloud::cloud_image::{CloudImage, Readiness};
use crate::cloud::label::{self, Tags};
use crate::net::rest::{Call, Tolerate};

pub(super) struct Glance {
    pub(super) session: Session,
}

/// An image as Glance describes it.
#[derive(Deserialize)]
pub(super) struct GlanceImage {
    id: String,
    pub(super) name: Option<String>,
    status: String,
    pub(super) visibility: Visibility,
    protected: bool,
    #[serde(default)]
    os_hidden: bool,
    tags: Vec<String>,
    created_at: Timestamp,
    os_hash_algo: Option<String>,
    os_hash_value: Option<String>,
    /// The properties, and the attributes that have no field above.
    #[serde(flatten)]
    properties: Map<String, Value>,
}

#[derive(Deserialize)]
struct Page {
    images: Vec<GlanceImage>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Members {
    members: Vec<Member>,
}

#[derive(Deserialize)]
struct Member {
    member_id: String,
}

/// The property that is `true` while kbake hides an image until it has passed its trial. `os_hidden`
/// alone would not tell, because users may hide an image too.
pub(super) const HIDDEN_FOR_TRIAL: &str = "kbake:hidden-for-trial";

/// The property in which kbake records the hash that the uploaded file must have by `algorithm`.
pub(super) fn hash_property(algorithm: &str) -> String {
    format!("kbake:file-{algorithm}")
}

impl Glance {
    /// The URL of `path` below `/images`.
    pub(super) async fn url(&self, path: &[&str]) -> Result<Url> {
        self.session.url(Service::Image, &[&["images"], path].concat()).await
    }

    /// The images that the project owns.
    pub(super) async fn images(&self) -> Result<Vec<GlanceImage>> {
        let project = self.session.project().await?;
        let mut all = Vec::new();
        // Glance lists either the hidden images or the others, never both.
        for hidden in ["false", "true"] {
            let mut marker = None;
            loop {
                let call = Call::get(self.url(&[]).await?)
                    .query("owner", &project)
                    .query("os_hidden", hidden)
                    .query("limit", "200")
                    .query_if("marker", marker.as_deref());
                let Page { images, next } = self.session.rest.json(call).await?;
                marker = next.and(images.last()).map(|last| last.id.clone());
                all.extend(images);
                if marker.is_none() {
                    break;
                }
            }
        }
        Ok(all)
    }

    /// The image `id`, or `None` if it does not exist.
    pub(super) async fn find(&self, id: &str) -> Result<Option<GlanceImage>> {
        self.session.rest.json(Call::get(self.url(&[id]).await?)).await.tolerate(&[404])
    }

    pub(super) async fn get(&self, id: &str) -> Result<GlanceImage> {
        self.find(id).await?.with_context(|| format!("the image {id} has been deleted"))
    }

    /// Sets the attributes and properties in the JSON object `fields`, and leaves the others.
    pub(super) async fn set(&self, id: &str, fields: &Value) -> Result<()> {
        // In a JSON Patch, `add` also replaces, and the path is an escaped JSON Pointer.
        let operation = |(key, value): (&String, &Value)| {
            let path = format!("/{}", key.replace('~', "~0").replace('/', "~1"));
            json!({ "op": "add", "path": path, "value": value })
        };
        let patch = fields.as_object().into_iter().flatten().map(operation).collect();
        let call = Call::new(Method::PATCH, self.url(&[id]).await?)
            .json(&patch)
            .header("content-type", "application/openstack-images-v2.1-json-patch");
        self.session.rest.send(call).await.map(drop)
    }

    /// The ids of the projects that the image is shared with. Its visibility must be `shared`.
    pub(super) async fn members(&self, id: &str) -> Result<Vec<String>> {
        let call = Call::get(self.url(&[id, "members"]).await?);
        let Members { members } = self.session.rest.json(call).await?;
        Ok(members.into_iter().map(|member| member.member_id).collect())
    }

    /// Shares the image with `project`, unless that is a member already.
    pub(super) async fn add_member(&self, id: &str, project: &str) -> Result<()> {
        let call =
            Call::post(self.url(&[id, "members"]).await?).json(&json!({ "member": project }));
        self.session.rest.send(call).await.tolerate(&[409]).map(drop)
    }

    pub(super) async fn add_tag(&self, id: &str, tag: &str) -> Result<()> {
        self.session.rest.send(Call::put(self.url(&[id, "tags", tag]).await?)).await.map(drop)
    }

    /// Deletes the image or the tag at `path`, if it exists.
    pub(super) async fn delete(&self, path: &[&str]) -> Result<()> {
        self.session.rest.send(Call::delete(self.url(path).await?)).await.tolerate(&[404]).map(drop)
    }
}

impl From<GlanceImage> for CloudImage {
    fn from(image: GlanceImage) -> Self {
        let as_text = |(key, value): (String, Value)| Some((key, value.as_str()?.to_owned()));
        let mut tags = Tags::from_iter(image.properties.into_iter().filter_map(as_text));
        // Nova copies an image's properties to the snapshots of its servers, which belong to the user.
        if tags.get(label::NAME) != image.name.as_ref() || tags.contains_key("instance_uuid") {
            tags.retain(|key, _| !key.starts_with("kbake"));
        }
        let expected_hash = image.os_hash_algo.and_then(|name| tags.get(&hash_property(&name)));
        let is_damaged = expected_hash.is_some() && expected_hash != image.os_hash_value.as_ref();
        let (readiness, state) = match &*image.status {
            "active" if is_damaged => (Readiness::Failed, "damaged"),
            "active" => (Readiness::Available, "active"),
            "killed" => (Readiness::Failed, "killed"),
            status => (Readiness::Pending, status),
        };
        let hidden_for_trial =
            image.os_hidden && tags.get(HIDDEN_FOR_TRIAL).is_some_and(|value| value == "true");
        Self {
            id: image.id,
            // Glance allows an image without a name. kbake's own always have one.
            name: image.name.unwrap_or_default(),
            readiness,
            state: state.to_owned(),
            tags,
            registered: Some(image.created_at),
            pointers: image.tags,
            protected: image.protected,
            hidden_for_trial,
            ..Self::default()
        }
    }
}
