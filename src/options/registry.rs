//! The options that say where images go.

use anyhow::Result;
use kbake_manifests::{Layout, Mapping, Rules};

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
        self.registry.is_some() || !self.map.is_empty() || self.gce_zone.is_some()
    }

    pub(crate) fn mapping(&self) -> Result<Mapping> {
        self.mapping_or(None)
    }

    /// The mapping, with `fallback` as the registry if `--registry` was not given.
    pub(crate) fn mapping_or(&self, fallback: Option<&str>) -> Result<Mapping> {
        let variable = std::env::var_os("KUBE_ADDON_REGISTRY").filter(|value| !value.is_empty());
        Mapping::new(&Rules {
            keep: self.keep.clone(),
            map: self.map.clone(),
            registry: self.registry.clone().or(fallback.map(str::to_owned)),
            kubernetes_registry: variable.map(|value| value.to_string_lossy().into()),
            gce_zone: self.gce_zone.clone(),
            region: self.region.clone(),
            layout: match self.layout {
                LayoutName::Path => Layout::Path,
                LayoutName::Host => Layout::Host,
                LayoutName::Flat => Layout::Flat,
            },
        })
    }
}
