//! Glance's calls, in one region.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use crate::auth::openstack::{Service, Session};
use crate::cloud::label::{self, Tags};
use crate::cloud::rest::described::{self, items, text, time};
use crate::cloud::rest::{CloudImage, Readiness};
use crate::net::rest::{Call, Tolerate};

pub(super) struct Glance(pub(super) Session);

/// The property that says what Glance's hash of the file must be, if it uses `algorithm`.
pub(super) fn hash_property(algorithm: &str) -> String {
    format!("kbake:file-{algorithm}")
}

impl Glance {
    pub(super) async fn url(&self, path: &[&str]) -> Result<Url> {
        self.0.url(Service::Image, &[&["images"], path].concat()).await
    }

    /// The project's own images.
    pub(super) async fn images(&self) -> Result<Vec<CloudImage>> {
        let (project, mut all) = (self.0.project().await?, Vec::new());
        // No listing has both the hidden ones and the others.
        for hidden in ["false", "true"] {
            let mut marker = None;
            loop {
                let call = Call::get(self.url(&[]).await?)
                    .query("owner", &project)
                    .query("os_hidden", hidden);
                let call = call.query("limit", "200").query_if("marker", marker.as_deref());
                let page: Value = self.0.rest.json(call).await?;
                all.extend(items(&page, "/images").iter().cloned().map(image));
                marker = items(&page, "/images").last().map(|last| text(last, "/id").to_owned());
                if marker.is_none() || page["next"].is_null() {
                    break;
                }
            }
        }
        Ok(all)
    }

    pub(super) async fn image(&self, id: &str) -> Result<Option<CloudImage>> {
        let found = self.0.rest.json(Call::get(self.url(&[id]).await?)).await;
        Ok(found.tolerate(&[404])?.map(image))
    }

    /// Sets attributes or properties.
    pub(super) async fn set(&self, id: &str, fields: &Tags) -> Result<()> {
        // `add` replaces what is there. The path is a JSON pointer.
        let change = |(key, value): (&String, &String)| json!({ "op": "add", "path": format!("/{}", key.replace('~', "~0").replace('/', "~1")), "value": value });
        let call = Call::new(Method::PATCH, self.url(&[id]).await?)
            .json(&fields.iter().map(change).collect());
        let call = call.header("content-type", "application/openstack-images-v2.1-json-patch");
        self.0.rest.send(call).await.map(drop)
    }

    /// The projects that a shared image is shared with.
    pub(super) async fn members(&self, id: &str) -> Result<Vec<String>> {
        let listed: Value = self.0.rest.json(Call::get(self.url(&[id, "members"]).await?)).await?;
        Ok(items(&listed, "/members").iter().map(|it| text(it, "/member_id").to_owned()).collect())
    }

    pub(super) async fn add_member(&self, id: &str, project: &str) -> Result<()> {
        let call =
            Call::post(self.url(&[id, "members"]).await?).json(&json!({ "member": project }));
        self.0.rest.send(call).await.tolerate(&[409]).map(drop)
    }

    pub(super) async fn add_tag(&self, id: &str, tag: &str) -> Result<()> {
        self.0.rest.send(Call::put(self.url(&[id, "tags", tag]).await?)).await.map(drop)
    }

    /// Removes the image or the tag at `path`, if it is there.
    pub(super) async fn delete(&self, path: &[&str]) -> Result<()> {
        self.0.rest.send(Call::delete(self.url(path).await?)).await.tolerate(&[404]).map(drop)
    }
}

pub(super) fn image(described: Value) -> CloudImage {
    let mut tags = described::tags(&described);
    // Nova copies an image's properties to each snapshot of its servers, which is the user's own.
    if tags.get(label::NAME) != tags.get("name") || tags.contains_key("instance_uuid") {
        tags.retain(|key, _| !key.starts_with("kbake"));
    }
    let expected = tags.get(&hash_property(text(&described, "/os_hash_algo")));
    let is_damaged =
        expected.is_some_and(|expected| expected != text(&described, "/os_hash_value"));
    let (readiness, state) = match text(&described, "/status") {
        "active" if is_damaged => (Readiness::Failed, "damaged"),
        "active" => (Readiness::Available, "active"),
        "killed" => (Readiness::Failed, "killed"),
        state => (Readiness::Pending, state),
    };
    CloudImage {
        id: text(&described, "/id").to_owned(),
        name: text(&described, "/name").to_owned(),
        readiness,
        state: state.to_owned(),
        tags,
        registered: time(&described, "/created_at"),
        pointers: items(&described, "/tags").iter().map(|tag| text(tag, "").to_owned()).collect(),
        protected: described["protected"] == true,
        described,
    }
}
