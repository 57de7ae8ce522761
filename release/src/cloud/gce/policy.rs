//! Who may use an image, which its IAM policy says.

use anyhow::Result;
use kbake_common::fail;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::Api;
use super::images;
use crate::cloud::rest::described::{items, text};
use crate::net::rest::Tolerate;

pub(super) const EVERYONE: &str = "allAuthenticatedUsers";
const ROLE: &str = "roles/compute.imageUser";
/// How often to look again when the policy changes between our look and our write.
const RACES: usize = 5;

pub(super) async fn read(api: &Api, name: &str) -> Result<Value> {
    let call = api.call(Method::GET, &format!("{}/getIamPolicy", images::path(name)));
    // Writing back an older version would drop the conditions of other bindings.
    api.rest.json(call.query("optionsRequestedPolicyVersion", "3")).await
}

/// All who have any role on the image itself.
pub(super) fn members(policy: &Value) -> impl Iterator<Item = &str> {
    items(policy, "/bindings").iter().flat_map(|it| items(it, "/members")).map(|it| text(it, ""))
}

/// Lets `members` use the image, and says whether any could not.
pub(super) async fn grant(api: &Api, name: &str, members: &[&str], dry_run: bool) -> Result<bool> {
    for round in 0..RACES {
        let mut policy = read(api, name).await?;
        let mut bindings = items(&policy, "/bindings").to_vec();
        let users = bindings.iter().filter(|it| it["role"] == ROLE && it["condition"].is_null());
        let users =
            Vec::from_iter(users.flat_map(|it| items(it, "/members")).map(|it| text(it, "")));
        // IAM keeps an address in the spelling of its account.
        let lacking = Vec::from_iter(
            members.iter().filter(|it| !users.iter().any(|user| user.eq_ignore_ascii_case(it))),
        );
        if lacking.is_empty() || dry_run {
            return Ok(round > 0 || !lacking.is_empty());
        }
        bindings.push(json!({ "role": ROLE, "members": lacking }));
        policy["bindings"] = bindings.into();
        let call = api.call(Method::POST, &format!("{}/setIamPolicy", images::path(name)));
        if api
            .rest
            .send(call.json(&json!({ "policy": policy })))
            .await
            .tolerate(&[409, 412])?
            .is_some()
        {
            return Ok(true);
        }
    }
    fail!("the policy of {name} keeps changing"; "is another job writing to it?")
}
