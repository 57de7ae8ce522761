//! Chooses a cloud's settings from `clouds.yaml` and the `OS_*` variables.
//!
//! They mean what they mean to the `openstack` command, whose rules are in openstacksdk's
//! `config/loader.py` and osc-lib's `cli/client_config.py`. What kbake cannot follow, it refuses.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use kbake_common::reject;

use super::cloud::{self, Cloud, Entry};
use super::clouds_yaml;
use crate::environment::variable;
use crate::setting_names::CLOUD;

/// The keys that say who logs in where. Those of one group are ways to say the same thing.
const LOGIN_KEYS: [&[&str]; 10] = [
    &["auth_url"],
    &["auth_type"],
    &["username", "user_id"],
    &["password"],
    &["token"],
    &["project_id", "project_name"],
    &["user_domain_id", "user_domain_name", "domain_id", "domain_name"],
    &["project_domain_id", "project_domain_name", "domain_id", "domain_name"],
    &["application_credential_id", "application_credential_name"],
    &["application_credential_secret"],
];
/// The other keys for which a variable overrides a cloud of the file.
const CONNECTION_KEYS: [&str; 3] = ["cacert", "default_domain", "interface"];
/// Keys that change whom the OpenStack client logs in as or talks to, and that kbake cannot follow.
const UNSUPPORTED_KEYS: [&str; 8] = [
    "cert",
    "endpoint",
    "passcode",
    "service_provider",
    "system_scope",
    "trust_id",
    "profile",
    "cloud",
];
/// The same, after the name of a service that kbake uses.
const UNSUPPORTED_FOR_A_SERVICE: [&str; 3] = ["region_name", "service_name", "service_type"];
const SERVICES: [&str; 6] =
    ["block_storage", "compute", "image", "network", "object_store", "volume"];

pub(super) struct Settings(pub(super) Entry);

impl Settings {
    /// Loads the cloud that `name` or `OS_CLOUD` selects in `clouds.yaml`. With neither, it uses the
    /// `OS_*` variables, or else the only cloud in the file. `region` overrides `OS_REGION_NAME`.
    pub(super) fn load(name: Option<&str>, region: Option<&str>) -> Result<Self> {
        let mut variables = variables();
        variables.extend(region.map(|region| ("region_name".into(), region.into())));
        let name = name.map(str::to_owned).or_else(|| variable(&["OS_CLOUD"]));
        let mut entry = if name.is_none() && variables.contains_key("auth_url") {
            variables
        } else {
            let cloud = choose(clouds_yaml::load()?, name)?;
            let entry = in_region(cloud, variables.remove("region_name"))?;
            with_variables(entry, &variables)?
        };
        refuse_unsupported(&entry)?;
        fill_placeholders(&mut entry);
        Ok(Self(entry))
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn require(&self, key: &str) -> Result<&str> {
        let Some(value) = self.get(key) else {
            reject!("the OpenStack credentials lack `{key}`";
                "put it under `auth` in clouds.yaml, or set OS_{}", key.to_uppercase());
        };
        Ok(value)
    }
}

/// The `OS_*` variables, under the keys that `clouds.yaml` has for them.
fn variables() -> Entry {
    let mut variables = Entry::new();
    for (name, value) in std::env::vars_os() {
        let key = name.to_str().and_then(|name| name.strip_prefix("OS_"));
        // OS_CLOUD chooses a cloud, and OS_PROFILE is the key of a profiler.
        if let Some((key, value)) =
            key.filter(|key| !matches!(*key, "CLOUD" | "PROFILE")).zip(value.to_str())
        {
            // An openrc that was saved on Windows ends each value with a carriage return.
            cloud::insert(&mut variables, &key.to_lowercase(), value.trim_end_matches('\r').into());
        }
    }
    cloud::tenant_as_project(variables)
}

fn choose(mut clouds: BTreeMap<String, Cloud>, name: Option<String>) -> Result<Cloud> {
    let known = clouds.keys().join(", ");
    let only = clouds.keys().next().filter(|_| clouds.len() == 1).cloned();
    if clouds.is_empty() {
        reject!("there are no OpenStack credentials";
            "put clouds.yaml in ~/.config/openstack, or source an openrc file and leave OS_CLOUD unset");
    }
    let Some(name) = name.or(only) else {
        reject!("clouds.yaml has several clouds"; "choose one of {known} with {CLOUD} or OS_CLOUD");
    };
    let Some(cloud) = clouds.remove(&name) else {
        reject!("clouds.yaml has no cloud called {name:?}"; "it has {known}");
    };
    Ok(cloud)
}

/// The settings of `cloud` in the `wanted` region, or else in the first that it lists.
fn in_region(mut cloud: Cloud, mut wanted: Option<String>) -> Result<Entry> {
    let regions = std::mem::take(&mut cloud.regions);
    if let Some(first) = regions.first() {
        let name = wanted.get_or_insert_with(|| first.name.clone());
        let Some(region) = regions.iter().find(|region| region.name == *name) else {
            let known = regions.iter().map(|region| &*region.name).join(", ");
            reject!("`regions` in clouds.yaml does not list {name:?}"; "it has {known}");
        };
        cloud.merge(region.values.clone());
    }
    let mut entry = cloud.flatten();
    // An older way to list regions is `region_name: north,south`.
    let first =
        entry.get("region_name").and_then(|names| names.split(',').next()).map(str::to_owned);
    entry.extend(wanted.or(first).map(|region| ("region_name".into(), region)));
    Ok(entry)
}

/// Adds the variables that apply to a cloud of the file.
///
/// The OpenStack client lets them override the file's login too. kbake refuses that, since the
/// `openrc` of another cloud would have it publish or prune in the wrong project.
fn with_variables(file: Entry, variables: &Entry) -> Result<Entry> {
    let mut entry = file.clone();
    for (key, value) in variables.iter().filter(|(key, value)| file.get(*key) != Some(value)) {
        let key = key.as_str();
        let groups = Vec::from_iter(LOGIN_KEYS.into_iter().filter(|group| group.contains(&key)));
        if let Some(set) = groups.concat().into_iter().find(|other| file.contains_key(*other)) {
            reject!("OS_{} would override `{set}` in clouds.yaml", key.to_uppercase();
                "unset the variable, which may be left from another cloud's openrc, or take the key out of the file");
        }
        if !groups.is_empty() || CONNECTION_KEYS.contains(&key) || UNSUPPORTED_KEYS.contains(&key) {
            entry.insert(key.to_owned(), value.clone());
        }
    }
    Ok(entry)
}

fn refuse_unsupported(entry: &Entry) -> Result<()> {
    let is_unsupported = |key: &&String| {
        let for_a_service =
            SERVICES.iter().find_map(|service| key.strip_prefix(service)?.strip_prefix('_'));
        UNSUPPORTED_KEYS.contains(&key.as_str())
            || for_a_service.is_some_and(|rest| UNSUPPORTED_FOR_A_SERVICE.contains(&rest))
    };
    if let Some(key) = entry.keys().find(is_unsupported) {
        reject!("kbake cannot follow the OpenStack setting `{key}`";
            "give kbake a cloud in clouds.yaml that has its own `auth_url` and does without that key or variable");
    }
    Ok(())
}

/// Fills in the likes of `{region_name}` in addresses, as Python's `format` does for the client.
fn fill_placeholders(entry: &mut Entry) {
    let is_address = |key: &str| key == "auth_url" || key == "cacert" || key.contains("endpoint");
    let is_secret = |key: &str| key == "password" || key == "token" || key.ends_with("secret");
    let known = entry.clone();
    for (_, address) in entry.iter_mut().filter(|(key, _)| is_address(key)) {
        for (key, value) in known.iter().filter(|(key, _)| !is_secret(key)) {
            *address = address.replace(&format!("{{{key}}}"), value);
        }
    }
}
