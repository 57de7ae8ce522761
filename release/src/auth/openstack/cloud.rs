//! One cloud of `clouds.yaml`. Every value is read as text, so that a password such as `0123` or `no`
//! stays as it was typed.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Settings by their keys, with no difference between those under `auth` and the rest.
pub(super) type Entry = BTreeMap<String, String>;

/// How the keys end whose value is one text. Other keys, such as `networks`, are of no use to kbake.
const TEXT_ENDINGS: [&str; 20] = [
    "_id",
    "_url",
    "_type",
    "cacert",
    "cert",
    "cloud",
    "endpoint",
    "endpoint_override",
    "insecure",
    "interface",
    "key",
    "name",
    "passcode",
    "password",
    "profile",
    "provider",
    "scope",
    "secret",
    "token",
    "verify",
];

/// The settings of a cloud, or the `values` of one of its regions.
#[derive(Debug, Clone, Default)]
pub(super) struct Cloud {
    top: Entry,
    auth: Entry,
    pub(super) regions: Vec<Region>,
    /// What a mapping in `regions` has under `values`.
    values: Option<Box<Self>>,
}

/// An item of `regions`, which is a name, or a mapping with a `name` and `values`.
#[derive(Debug, Clone)]
pub(super) struct Region {
    pub(super) name: String,
    pub(super) values: Cloud,
}

impl Cloud {
    /// Lets the settings of `other` override these, key by key.
    pub(super) fn merge(&mut self, other: Self) {
        self.top.extend(other.top);
        self.auth.extend(other.auth);
        if !other.regions.is_empty() {
            self.regions = other.regions;
        }
    }

    /// As in the OpenStack client, a key at the top overrides the same key under `auth`.
    pub(super) fn flatten(self) -> Entry {
        tenant_as_project(self.auth.into_iter().chain(self.top).collect())
    }
}

/// Takes a tenant for the project, unless a project is named too, at whichever level.
pub(super) fn tenant_as_project(mut entry: Entry) -> Entry {
    for (old, new) in [("tenant_id", "project_id"), ("tenant_name", "project_name")] {
        if let Some(value) = entry.remove(old) {
            entry.entry(new.to_owned()).or_insert(value);
        }
    }
    entry
}

/// Today's spelling of `key`, which may have dashes or one of its older names.
pub(super) fn current_key(key: &str) -> String {
    match key.replace('-', "_").as_str() {
        "auth_plugin" => "auth_type".into(),
        "auth_token" => "token".into(),
        "user_name" => "username".into(),
        key => key.replace("endpoint_type", "interface"),
    }
}

/// Adds a setting. One under an older name gives way to one under the current name.
pub(super) fn insert(entry: &mut Entry, written_key: &str, value: String) {
    let key = current_key(written_key);
    if !value.is_empty() && (key == written_key || !entry.contains_key(&key)) {
        entry.insert(key, value);
    }
}

struct CloudVisitor;

impl<'de> Visitor<'de> for CloudVisitor {
    type Value = Cloud;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Cloud, A::Error> {
        let mut cloud = Cloud::default();
        while let Some(written_key) = map.next_key::<String>()? {
            match current_key(&written_key).as_str() {
                "auth" => cloud.auth = map.next_value::<Option<Cloud>>()?.unwrap_or_default().top,
                "regions" => cloud.regions = map.next_value::<Option<_>>()?.unwrap_or_default(),
                "values" => cloud.values = map.next_value()?,
                key if TEXT_ENDINGS.iter().any(|ending| key.ends_with(ending)) => {
                    let value = map.next_value::<Option<String>>()?.unwrap_or_default();
                    insert(&mut cloud.top, &written_key, value);
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(cloud)
    }
}

impl<'de> Deserialize<'de> for Cloud {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(CloudVisitor)
    }
}

struct RegionVisitor;

impl<'de> Visitor<'de> for RegionVisitor {
    type Value = Region;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a region's name, or a mapping with `name` and `values`")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Region, E> {
        Ok(Region { name: name.to_owned(), values: Cloud::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Region, A::Error> {
        let mut region = CloudVisitor.visit_map(map)?;
        let name = region.top.remove("name").ok_or_else(|| Error::missing_field("name"))?;
        Ok(Region { name, values: *region.values.unwrap_or_default() })
    }
}

impl<'de> Deserialize<'de> for Region {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RegionVisitor)
    }
}
