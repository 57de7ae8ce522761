//! Chooses a cloud's settings from `clouds.yaml` and the `OS_*` variables.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::reject;

use super::clouds_yaml::{self, Entry};
use crate::environment::variable;
use crate::setting_names::CLOUD;

/// Users often leave these out of `clouds.yaml`, so variables may supply them. Apart from the region,
/// no other variable applies to a cloud in that file, so that another cloud's `openrc` cannot mix with it.
const SECRET_KEYS: [&str; 2] = ["password", "application_credential_secret"];
/// The old and the current names of variables that were renamed.
const ALIASES: [(&str, &str); 3] =
    [("tenant_name", "project_name"), ("tenant_id", "project_id"), ("endpoint_type", "interface")];

pub(super) struct Settings(pub(super) Entry);

impl Settings {
    /// Loads the cloud that `name` or `OS_CLOUD` selects in `clouds.yaml`. With neither, it uses the
    /// `OS_*` variables, or else the only cloud in the file.
    pub(super) fn load(name: Option<&str>) -> Result<Self> {
        let variables = variables();
        let name = name.map(str::to_owned).or_else(|| variable(&["OS_CLOUD"]));
        if name.is_none() && variables.contains_key("auth_url") {
            return Ok(Self(variables));
        }
        let mut entry = choose(clouds_yaml::load()?, name)?;
        for (key, value) in variables {
            if key == "region_name" || SECRET_KEYS.contains(&&*key) && !entry.contains_key(&key) {
                entry.insert(key, value);
            }
        }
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
    let read = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let key = name.to_str()?.strip_prefix("OS_")?.to_lowercase();
        // An openrc that was saved on Windows ends each value with a carriage return.
        let value = value.to_str()?.trim_end_matches('\r').to_owned();
        (!value.is_empty()).then_some((key, value))
    };
    let mut variables = Entry::from_iter(std::env::vars_os().filter_map(read));
    for (old, new) in ALIASES {
        if let Some(value) = variables.remove(old) {
            variables.entry(new.to_owned()).or_insert(value);
        }
    }
    variables
}

fn choose(mut clouds: BTreeMap<String, Entry>, name: Option<String>) -> Result<Entry> {
    let known = Vec::from_iter(clouds.keys().cloned()).join(", ");
    let only = clouds.keys().next().filter(|_| clouds.len() == 1).cloned();
    if clouds.is_empty() {
        reject!("there are no OpenStack credentials";
            "put clouds.yaml in ~/.config/openstack, or source an openrc file and leave OS_CLOUD unset");
    }
    let Some(name) = name.or(only) else {
        reject!("clouds.yaml has several clouds"; "choose one of {known} with {CLOUD} or OS_CLOUD");
    };
    let Some(entry) = clouds.remove(&name) else {
        reject!("clouds.yaml has no cloud called {name:?}"; "it has {known}");
    };
    Ok(entry)
}
