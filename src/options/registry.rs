//! The options that say where images go.

use anyhow::Result;
use kbake_common::reject;
use kbake_common::setting::Setting;
use kbake_manifests::{Layout, Mapping, Rules};

const REGION: Setting = Setting::new("region");
const REGION_REGISTRY: Setting = Setting::new("region-registry");

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Registry")]
pub(crate) struct RegistryOptions {
    /// Move every image to HOST[:PORT][/PATH]; $KUBE_ADDON_REGISTRY moves only Kubernetes' own
    #[arg(long)]
    registry: Option<String>,
    /// Move the images under one prefix to another; the longest prefix wins
    #[arg(long, value_name = "FROM=TO")]
    map: Vec<String>,
    /// Leave the images under this prefix where they are
    #[arg(long, value_name = "PREFIX")]
    keep: Vec<String>,
    /// How to name an image in the new registry
    #[arg(long, value_enum, default_value_t)]
    layout: LayoutName,
    /// Fill {region} in --registry and --map
    #[arg(long, value_name = "NAME")]
    region: Option<String>,
    /// In this region, use this registry in place of --registry
    #[arg(long, value_name = "REGION=REGISTRY")]
    region_registry: Vec<String>,
    /// Move Kubernetes' own images on gcr.io to the copy nearest this zone
    #[arg(long, value_name = "ZONE")]
    gce_zone: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum LayoutName {
    /// quay.io/a/b becomes REGISTRY/a/b
    #[default]
    Path,
    /// quay.io/a/b becomes REGISTRY/quay.io/a/b
    Host,
    /// quay.io/a/b becomes REGISTRY/quay.io-a-b, as in kops
    Flat,
}

impl RegistryOptions {
    /// Whether any option moves images.
    pub(crate) fn is_given(&self) -> bool {
        self.registry.is_some()
            || !self.map.is_empty()
            || self.gce_zone.is_some()
            || !self.region_registry.is_empty()
    }

    /// The regions that have a registry of their own.
    pub(crate) fn named_regions(&self) -> impl Iterator<Item = &str> {
        self.region_registry.iter().filter_map(|pair| Some(pair.split_once('=')?.0.trim()))
    }

    /// Takes the registry of `region`, in a table whose `{region}` has been filled in already.
    pub(crate) fn choose_region(&mut self, region: Option<&str>) {
        self.region = region.filter(|_| !self.region_registry.is_empty()).map(str::to_owned);
    }

    /// The region's own registry, or else the one for all regions.
    fn registry(&self) -> Result<Option<&str>> {
        let mut own = None;
        for pair in &self.region_registry {
            let Some((name, registry)) = pair.split_once('=') else {
                reject!("{REGION_REGISTRY} {pair} has no ="; "write it as in china=registry.example.cn/k8s");
            };
            let Some(region) = &self.region else {
                reject!("{REGION_REGISTRY} has no effect, since no region is given"; "name the region with {REGION}");
            };
            if name.trim() == region && own.replace(registry).is_some() {
                reject!("{REGION_REGISTRY} gives {region} two registries"; "drop one of the two");
            }
        }
        let registry = own.or(self.registry.as_deref());
        if let (None, Some(region), [_, ..]) = (registry, &self.region, &self.region_registry[..]) {
            reject!("the region {region} has no registry"; "add {region}=HOST/PATH to {REGION_REGISTRY}");
        }
        Ok(registry)
    }

    pub(crate) fn mapping(&self) -> Result<Mapping> {
        self.mapping_or(None)
    }

    /// The mapping, with `fallback` as the registry if `--registry` was not given.
    pub(crate) fn mapping_or(&self, fallback: Option<&str>) -> Result<Mapping> {
        let variable = std::env::var_os("KUBE_ADDON_REGISTRY").filter(|value| !value.is_empty());
        let registry = self.registry()?.or(fallback).map(str::to_owned);
        // A region that has chosen the registry has had its effect, and need not fill in anything.
        let has_placeholder =
            registry.iter().chain(&self.map).any(|text| text.contains("{region}"));
        let region =
            self.region.clone().filter(|_| has_placeholder || self.region_registry.is_empty());
        Mapping::new(&Rules {
            keep: self.keep.clone(),
            map: self.map.clone(),
            registry,
            kubernetes_registry: variable.map(|value| value.to_string_lossy().into()),
            gce_zone: self.gce_zone.clone(),
            region,
            layout: match self.layout {
                LayoutName::Path => Layout::Path,
                LayoutName::Host => Layout::Host,
                LayoutName::Flat => Layout::Flat,
            },
        })
    }
}
