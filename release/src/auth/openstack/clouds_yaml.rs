//! Finds and reads `clouds.yaml` and `secure.yaml`, as the OpenStack client does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use kbake_common::error::Advise;
use kbake_common::{reject, small_file, text};
use serde::{Deserialize, Serialize};

use crate::environment::variable;

/// One cloud's settings, flattened: the keys under `auth` are at the top level too.
pub(super) type Entry = BTreeMap<String, String>;

#[derive(Deserialize)]
struct File {
    clouds: Option<BTreeMap<String, Cloud>>,
}

/// Every value is read as text, so that a password such as `0123` or `no` stays as it was typed.
#[derive(Deserialize, Serialize)]
struct Cloud {
    #[serde(skip_serializing)]
    auth: Option<Auth>,
    auth_type: Option<String>,
    region_name: Option<String>,
    #[serde(alias = "endpoint_type")]
    interface: Option<String>,
    cacert: Option<String>,
    block_storage_endpoint_override: Option<String>,
    compute_endpoint_override: Option<String>,
    image_endpoint_override: Option<String>,
    network_endpoint_override: Option<String>,
    object_store_endpoint_override: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Auth {
    auth_url: Option<String>,
    username: Option<String>,
    user_id: Option<String>,
    password: Option<String>,
    token: Option<String>,
    #[serde(alias = "tenant_name")]
    project_name: Option<String>,
    #[serde(alias = "tenant_id")]
    project_id: Option<String>,
    user_domain_name: Option<String>,
    user_domain_id: Option<String>,
    project_domain_name: Option<String>,
    project_domain_id: Option<String>,
    domain_name: Option<String>,
    domain_id: Option<String>,
    application_credential_id: Option<String>,
    application_credential_name: Option<String>,
    application_credential_secret: Option<String>,
}

/// The clouds of the first `clouds.yaml`, with what the first `secure.yaml` adds to them.
pub(super) fn load() -> Result<BTreeMap<String, Entry>> {
    let mut clouds = BTreeMap::<String, Entry>::new();
    for (name, source) in [("clouds", "OS_CLIENT_CONFIG_FILE"), ("secure", "OS_CLIENT_SECURE_FILE")]
    {
        let Some(path) = variable(&[source]).map(PathBuf::from).or_else(|| find(name)) else {
            continue;
        };
        for (cloud, entry) in read(&path).invalid()? {
            clouds.entry(cloud).or_default().extend(entry);
        }
    }
    Ok(clouds)
}

fn find(name: &str) -> Option<PathBuf> {
    let in_home = std::env::home_dir().map(|home| home.join(".config"));
    let users = variable(&["XDG_CONFIG_HOME"]).map(PathBuf::from).into_iter().chain(in_home);
    let folders = users.chain(["/etc".into()]).map(|folder| folder.join("openstack"));
    let in_folder =
        |folder: PathBuf| ["yaml", "yml", "json"].map(|it| folder.join(format!("{name}.{it}")));
    [PathBuf::new()].into_iter().chain(folders).flat_map(in_folder).find(|path| path.is_file())
}

fn read(path: &Path) -> Result<BTreeMap<String, Entry>> {
    let bytes = small_file::read(path)?;
    let Some(text) = text::decode(&bytes) else {
        reject!("{} is not UTF-8 text", path.display(); "save it as UTF-8");
    };
    parse(&text).with_context(|| format!("cannot read {}", path.display()))
}

fn parse(text: &str) -> Result<BTreeMap<String, Entry>> {
    // The parser's own message can quote a line, which may hold a password.
    let file: Option<File> = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|at| format!(" at {}:{}", at.line(), at.column()));
        anyhow!("the file is not valid YAML, or does not map names to clouds{}", place.unwrap_or_default())
            .hint("indent with spaces, give each key once, and put a password with special characters in quotes")
    })?;
    let entry = |cloud: Cloud| {
        let both = [serde_json::to_value(&cloud)?, serde_json::to_value(&cloud.auth)?];
        let fields = both.iter().filter_map(|it| it.as_object()).flatten();
        let given =
            fields.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        anyhow::Ok(given.filter(|(_, value)| !value.is_empty()).collect())
    };
    let clouds = file.and_then(|file| file.clouds).into_iter().flatten();
    clouds.map(|(name, cloud)| Ok((name, entry(cloud)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_as_they_were_typed_and_other_tools_keys_are_passed_over() {
        let text = "cache: {a: 1}\r\nclouds:\r\n  one: &one\r\n    identity_api_version: 3\r\n    regions: [a, b]\r\n    \
            auth: {password: 0123, username: no, tenant_name: 1e3}\r\n  two:\r\n    <<: *one\r\n    region_name: b\r\n";
        let two = &parse(text).unwrap()["two"];
        let values = ["password", "username", "project_name", "region_name"].map(|key| &*two[key]);
        assert_eq!(values, ["0123", "no", "1e3", "b"]);
        assert!(parse("# nothing yet\n").unwrap().is_empty());
    }

    #[test]
    fn a_fault_is_placed_and_never_quoted() {
        let error = parse("clouds:\n  one:\n    auth: hunter2\n").unwrap_err();
        assert!(
            error.to_string().contains(" at 3:") && !format!("{error:?}").contains("hunter2"),
            "{error}"
        );
    }
}
