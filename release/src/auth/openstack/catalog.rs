//! Keystone's catalog, which has several addresses for a service: by region, and by interface.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use kbake_common::reject;
use serde::Deserialize;
use strum::Display;
use url::Url;

use crate::net::rest::{below, endpoint};

#[derive(Clone, Copy, Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Service {
    BlockStorage,
    Compute,
    Image,
    Network,
    ObjectStore,
}

impl Service {
    /// Whether `kind` is the official type, or one of the older names that catalogs have for Cinder.
    fn has_kind(self, kind: &str) -> bool {
        let is_cinder = matches!(kind, "volumev3" | "volumev2" | "volume" | "block-store");
        kind == self.to_string() || (is_cinder && matches!(self, Self::BlockStorage))
    }

    /// The base URL of the service's API. Some catalogs include the version in `address`, and some do not.
    pub(super) fn api_at(self, address: &str) -> Result<Url> {
        let url = endpoint(address, &format!("the address of the {self} service"))?;
        let has_version =
            url.path().split('/').any(|part| matches!(part, "v2" | "v2.0" | "v2.1" | "v3"));
        Ok(match self {
            Self::BlockStorage if !has_version => below(&url, ["v3"]),
            Self::Compute if !has_version => below(&url, ["v2.1"]),
            Self::Image if !has_version => below(&url, ["v2"]),
            Self::Network if !has_version => below(&url, ["v2.0"]),
            _ => url,
        })
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Catalog(Vec<Entry>);

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    url: String,
}

impl Catalog {
    /// The address of `service` for `region` and `interface`, or `None` if the region lacks the service.
    pub(super) fn find(
        &self,
        service: Service,
        region: Option<&str>,
        interface: &str,
    ) -> Result<Option<&str>> {
        let regions = regions_of(self.0.iter().flat_map(|entry| &entry.endpoints));
        if let Some(region) = region.filter(|region| !regions.contains(region)) {
            reject!("the cloud has no region {region:?}"; "it has {}", Vec::from_iter(regions).join(", "));
        }
        let mut entries =
            Vec::from_iter(self.0.iter().filter(|entry| service.has_kind(&entry.kind)));
        // Beside `volumev3`, the type `volume` is Cinder's first API, which has long been removed.
        entries.sort_by_key(|entry| (entry.kind != service.to_string(), Reverse(&entry.kind)));
        let mut endpoints = Vec::from_iter(entries.into_iter().flat_map(|entry| &entry.endpoints));
        endpoints.retain(|endpoint| region.is_none() || endpoint.region_id.as_deref() == region);
        // The OpenStack client takes whichever region comes first. kbake does not publish to a guess.
        let regions = Vec::from_iter(regions_of(endpoints.iter().copied()));
        if regions.len() > 1 {
            reject!("the cloud has its {service} service in several regions";
                "choose one of {} with `region_name` in clouds.yaml, or OS_REGION_NAME", regions.join(", "));
        }
        let interface = interface.trim_end_matches("URL");
        let found =
            endpoints.iter().find(|endpoint| endpoint.interface.eq_ignore_ascii_case(interface));
        if let (None, Some(other)) = (found, endpoints.first()) {
            reject!("the {service} service has no {interface} address";
                "set `interface` in clouds.yaml, or OS_INTERFACE, to {}", other.interface);
        }
        Ok(found.map(|endpoint| endpoint.url.as_str()))
    }
}

fn regions_of<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> BTreeSet<&'a str> {
    endpoints.filter_map(|endpoint| endpoint.region_id.as_deref()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_added_only_where_the_catalog_has_none() {
        for (service, address, api) in [
            (Service::Image, "https://a.test/image/", "https://a.test/image/v2"),
            (Service::Image, "https://a.test/v2/", "https://a.test/v2/"),
            (Service::BlockStorage, "https://a.test/volume", "https://a.test/volume/v3"),
            (Service::Compute, "https://a.test/v2.1/1f", "https://a.test/v2.1/1f"),
            (Service::ObjectStore, "https://a.test/v1/AUTH_1f", "https://a.test/v1/AUTH_1f"),
        ] {
            assert_eq!(service.api_at(address).unwrap().as_str(), api);
        }
    }
}
