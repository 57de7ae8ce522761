//! Keystone's catalog, which has several addresses for a service: by region, and by interface.

use std::collections::BTreeSet;

use anyhow::Result;
use kbake_common::reject;
use serde::Deserialize;
use url::Url;

use crate::net::rest::{below, endpoint};

#[derive(Clone, Copy)]
pub(crate) enum Service {
    Compute,
    Image,
    Network,
    ObjectStore,
}

impl Service {
    /// Its type in the catalog.
    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Image => "image",
            Self::Network => "network",
            Self::ObjectStore => "object-store",
        }
    }

    /// Its API at `address`. Some catalogs name the version, and some leave it to the client.
    pub(super) fn api_at(self, address: &str) -> Result<Url> {
        let url = endpoint(address, &format!("the address of the {} service", self.kind()))?;
        let has_version = url.path().split('/').any(|it| matches!(it, "v2" | "v2.0" | "v2.1"));
        Ok(match self {
            Self::Compute if !has_version => below(&url, ["v2.1"]),
            Self::Image if !has_version => below(&url, ["v2"]),
            Self::Network if !has_version => below(&url, ["v2.0"]),
            _ => url,
        })
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Catalog(Vec<Listed>);

#[derive(Deserialize)]
struct Listed {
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
    /// `None` if the region lacks the service.
    pub(super) fn find(
        &self,
        service: Service,
        region: Option<&str>,
        interface: &str,
    ) -> Result<Option<&str>> {
        let regions = regions_of(self.0.iter().flat_map(|it| &it.endpoints));
        if let Some(region) = region.filter(|region| !regions.contains(region)) {
            reject!("the cloud has no region {region:?}"; "it has {}", Vec::from_iter(regions).join(", "));
        }
        let listed = self.0.iter().filter(|it| it.kind == service.kind());
        let endpoints = listed.flat_map(|it| &it.endpoints);
        let here = Vec::from_iter(
            endpoints.filter(|it| region.is_none() || it.region_id.as_deref() == region),
        );
        // The OpenStack client would take whichever comes first, which is no place to publish to.
        let regions = Vec::from_iter(regions_of(here.iter().copied()));
        if regions.len() > 1 {
            reject!("the cloud has its {} service in several regions", service.kind();
                "choose one of {} with `region_name` in clouds.yaml, or OS_REGION_NAME", regions.join(", "));
        }
        let interface = interface.trim_end_matches("URL");
        match here.iter().find(|it| it.interface.eq_ignore_ascii_case(interface)) {
            None if !here.is_empty() => {
                reject!("the {} service has no {interface} address", service.kind();
                "set `interface` in clouds.yaml, or OS_INTERFACE, to {}", here[0].interface)
            }
            found => Ok(found.map(|it| it.url.as_str())),
        }
    }
}

fn regions_of<'a>(endpoints: impl Iterator<Item = &'a Endpoint>) -> BTreeSet<&'a str> {
    endpoints.filter_map(|it| it.region_id.as_deref()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_added_only_where_the_catalog_has_none() {
        for (service, address, api) in [
            (Service::Image, "https://a.test/image/", "https://a.test/image/v2"),
            (Service::Image, "https://a.test/v2/", "https://a.test/v2/"),
            (Service::Compute, "https://a.test/v2.1/1f", "https://a.test/v2.1/1f"),
            (Service::ObjectStore, "https://a.test/v1/AUTH_1f", "https://a.test/v1/AUTH_1f"),
        ] {
            assert_eq!(service.api_at(address).unwrap().as_str(), api);
        }
    }
}
