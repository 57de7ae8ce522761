//! Builds the request for a token from Keystone v3.

use anyhow::Result;
use kbake_common::reject;
use serde_json::{Value, json};

use super::settings::Settings;

pub(super) fn request(settings: &Settings) -> Result<Value> {
    let implied = match (settings.get("application_credential_secret"), settings.get("token")) {
        _ if settings.get("password").is_some() => "password",
        (Some(_), _) => "applicationcredential",
        (None, Some(_)) => "token",
        _ => "password",
    };
    let kind = settings.get("auth_type").unwrap_or(implied).to_lowercase();
    let auth = match kind.trim_start_matches("v3") {
        "password" => {
            let mut user = user(settings)?;
            user["password"] = settings.require("password")?.into();
            let identity = json!({ "methods": ["password"], "password": { "user": user } });
            json!({ "identity": identity, "scope": scope(settings)? })
        }
        "token" => {
            let identity =
                json!({ "methods": ["token"], "token": { "id": settings.require("token")? } });
            json!({ "identity": identity, "scope": scope(settings)? })
        }
        // An application credential belongs to one project, and Keystone refuses it with a scope.
        "applicationcredential" => {
            let mut credential = match settings.get("application_credential_name") {
                Some(name) if settings.get("application_credential_id").is_none() => {
                    json!({ "name": name, "user": user(settings)? })
                }
                _ => json!({ "id": settings.require("application_credential_id")? }),
            };
            credential["secret"] = settings.require("application_credential_secret")?.into();
            let methods = ["application_credential"];
            json!({ "identity": { "methods": methods, "application_credential": credential } })
        }
        _ => reject!("kbake cannot log in to OpenStack by the method {kind:?}";
            "use `openstack application credential create kbake`, or a password or a token"),
    };
    Ok(json!({ "auth": auth }))
}

fn user(settings: &Settings) -> Result<Value> {
    Ok(match settings.get("user_id") {
        Some(id) => json!({ "id": id }),
        None => {
            json!({ "name": settings.require("username")?, "domain": domain(settings, "user_") })
        }
    })
}

fn scope(settings: &Settings) -> Result<Value> {
    let project = match settings.get("project_id") {
        Some(id) => json!({ "id": id }),
        None => {
            json!({ "name": settings.require("project_name")?, "domain": domain(settings, "project_") })
        }
    };
    Ok(json!({ "project": project }))
}

/// The user's or the project's domain, else the one that is given for both, else the default one.
/// As in the OpenStack client, any id comes before any name.
fn domain(settings: &Settings, owner: &str) -> Value {
    let keys = [(owner, "id"), ("", "id"), (owner, "name"), ("", "name")];
    let given = keys.into_iter().find_map(|(owner, field)| {
        Some(json!({ field: settings.get(&format!("{owner}domain_{field}"))? }))
    });
    given.unwrap_or_else(|| json!({ "id": settings.get("default_domain").unwrap_or("default") }))
}
