//! The cluster that a caller asks for, and whether an image and this machine can form it.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use kbake_common::reference::Reference;
use kbake_common::size::{GIB, Size};
use kbake_common::{fail, reject};
use smart_default::SmartDefault;

use crate::host;
use crate::kubernetes::Version;
use crate::recipe::Engine;

/// The oldest minor version of Kubernetes for a cluster. It is the first that always runs on
/// containerd.
const OLDEST_MINOR: u64 = 24;
/// How much of the host's memory a node without addons really uses.
const MEMORY_IN_USE: u64 = 2 * GIB;

/// A cluster to form from the image.
#[derive(Debug, Clone, SmartDefault)]
pub struct Cluster {
    /// How many nodes to boot, the control plane included. See [`Cluster::NODES`].
    #[default(2)]
    pub nodes: u8,
    /// The addons to apply, in order.
    pub addons: Vec<Addon>,
    /// OCI layouts and tar archives, for the container images that a node has not preloaded.
    pub images: Vec<PathBuf>,
    /// Whether mirroring an archived image, the second argument, could give it the name in the
    /// first.
    #[default(|_, _| false)]
    pub is_mirror_of: fn(&Reference, &Reference) -> bool,
}

/// Manifests whose workloads must become available.
#[derive(Debug, Clone)]
pub struct Addon {
    /// The addon's name in checks and messages.
    pub name: String,
    /// A stream of YAML documents.
    pub manifests: String,
    /// The container images that they name.
    pub images: Vec<Reference>,
}

impl Cluster {
    /// How many nodes a cluster can have. Some checks need two.
    pub const NODES: RangeInclusive<u8> = 2..=8;

    /// Fails if nodes with this Kubernetes and runtime cannot be made a cluster.
    pub(in crate::verify) fn check_image(&self, kubernetes: &str, runtime: &str) -> Result<()> {
        if !Self::NODES.contains(&self.nodes) {
            reject!("a cluster cannot have {} nodes", self.nodes;
                "ask for {} to {}", Self::NODES.start(), Self::NODES.end());
        }
        let is_recent = kubernetes.parse::<Version>()?.minor() >= OLDEST_MINOR;
        if !is_recent || runtime != Engine::Containerd.to_string() {
            reject!("a cluster needs Kubernetes 1.{OLDEST_MINOR} or later on containerd, and the image has {kubernetes} on {runtime}";
                "verify this image without a cluster");
        }
        Ok(())
    }

    /// Fails if the nodes would not fit into this machine's memory.
    pub(in crate::verify) fn check_machine(&self) -> Result<()> {
        let needed = u64::from(self.nodes) * MEMORY_IN_USE;
        if let Some(available) = host::available_memory().filter(|&it| it < needed) {
            fail!("{} nodes need {} of memory, and {} is free", self.nodes, Size(needed), Size(available);
                "ask for fewer nodes, or use a larger machine");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_kubernetes_on_containerd_is_taken() {
        let check = |nodes, kubernetes, runtime| {
            let checked = Cluster { nodes, ..Cluster::default() }.check_image(kubernetes, runtime);
            checked.err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert_eq!(check(2, "v1.24.0", "containerd"), "");
        assert!(check(2, "v1.23.6", "containerd").contains("has v1.23.6 on containerd"));
        assert!(check(2, "v1.32.3", "docker").contains("has v1.32.3 on docker"));
        assert!(check(1, "v1.32.3", "containerd").contains("cannot have 1 nodes"));
    }
}
