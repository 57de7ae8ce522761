//! The IAM policies of an image and of its project, which say who may use the image.

use anyhow::Result;
use kbake_common::fail;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::api::Api;
use super::images;
use crate::auth::google;
use crate::net::rest::{Call, Refusal, Tolerate, below};

/// The principal that stands for every Google account.
pub(super) const EVERYONE: &str = "allAuthenticatedUsers";
const IMAGE_USER: &str = "roles/compute.imageUser";
/// How often to retry when another job changes the policy between our read and our write.
const ATTEMPTS: usize = 5;

#[derive(Deserialize, Serialize)]
struct Policy {
    /// Changes with every write. GCE refuses a write that has an old one.
    etag: String,
    #[serde(default)]
    bindings: Vec<Binding>,
    /// Written back unchanged.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Deserialize, Serialize)]
struct Binding {
    role: String,
    #[serde(default)]
    members: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

impl Policy {
    /// Whether `member` has the image user's role with no condition.
    fn lets_use(&self, member: &str) -> bool {
        let grants_use =
            |binding: &&Binding| binding.role == IMAGE_USER && binding.condition.is_none();
        let mut users = self.bindings.iter().filter(grants_use).flat_map(|it| &it.members);
        // IAM changes the letter case of an address to that of its account.
        users.any(|user| user.eq_ignore_ascii_case(member))
    }
}

async fn read(api: &Api, image: &str) -> Result<Policy> {
    let call = api.call(Method::GET, &format!("{}/getIamPolicy", images::path(image)));
    // Writing back a policy of an older version would drop the conditions of other bindings.
    api.rest.json(call.query("optionsRequestedPolicyVersion", "3")).await
}

/// `public` or `shared` if the image's own policy gives anyone a role.
pub(super) async fn image_sharing(api: &Api, image: &str) -> Result<Option<&'static str>> {
    let bindings = read(api, image).await?.bindings;
    let members = Vec::from_iter(bindings.into_iter().flat_map(|binding| binding.members));
    if members.iter().any(|member| member == EVERYONE) {
        return Ok(Some("public"));
    }
    Ok((!members.is_empty()).then_some("shared"))
}

/// Says why every image in the project counts as shared, if it does.
pub(super) async fn project_sharing(api: &Api) -> Result<Option<&'static str>> {
    let service = google::endpoint_of("cloudresourcemanager", "")?;
    let url = below(&service, ["v1", "projects", &format!("{}:getIamPolicy", api.project)]);
    let call = Call::post(url).json(&json!({ "options": { "requestedPolicyVersion": 3 } }));
    let Some(policy) = api.rest.json::<Policy>(call).await.tolerate(&[403])? else {
        return Ok(Some("may be shared: reading the project's IAM policy was denied"));
    };
    let has_image_users = policy.bindings.iter().any(|binding| binding.role == IMAGE_USER);
    Ok(has_image_users.then_some("shared by a role on the project"))
}

/// Lets `members` use the image. Returns whether any of them lacked that right.
pub(super) async fn grant(api: &Api, image: &str, members: &[&str], dry_run: bool) -> Result<bool> {
    let mut policy = read(api, image).await?;
    for attempt in 0..ATTEMPTS {
        let missing = members.iter().filter(|member| !policy.lets_use(member));
        let missing = Vec::from_iter(missing.map(ToString::to_string));
        if missing.is_empty() || dry_run {
            return Ok(attempt > 0 || !missing.is_empty());
        }
        policy.bindings.push(Binding {
            role: IMAGE_USER.into(),
            members: missing,
            condition: None,
        });
        let call = api.call(Method::POST, &format!("{}/setIamPolicy", images::path(image)));
        let Err(error) = api.rest.send(call.json(&json!({ "policy": policy }))).await else {
            return Ok(true);
        };
        // An organization policy refuses with the same statuses as a concurrent write does.
        // Only the write changes the etag.
        let current = read(api, image).await?;
        if !matches!(Refusal::status_of(&error), Some(409 | 412)) || current.etag == policy.etag {
            return Err(error.context(format!("cannot share the image {image}")));
        }
        policy = current;
    }
    fail!("the IAM policy of the image {image} keeps changing";
        "run the command again when no other job is writing to it")
}
