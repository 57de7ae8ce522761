//! Bakes Kubernetes node images from Debian archives, and proves them by booting.
//!
//! [`Plan::new`] checks a [`Request`] and [`Plan::run`] bakes it. A program that uses either must
//! call [`run_if_sandbox`] first thing in `main`.

mod bake;
mod compression;
mod data;
mod debian;
mod describe;
pub mod diff;
mod disk;
pub mod doctor;
mod fetch;
mod host;
mod hyperkube;
mod install;
mod kubernetes;
mod lock;
mod node;
mod output;
mod plan;
mod preload;
mod receipt;
mod recipe;
mod request;
mod resolve;
mod sandbox;
mod settings;
mod supply;
mod tarball;
mod verify;
// Public only for kbake's own tests, and free to change.
#[doc(hidden)]
pub mod vm;
mod wishes;
mod workshop;

use std::sync::Arc;

use kbake_common::image::Architecture;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;

pub use crate::bake::Baked;
pub use crate::fetch::{Inventory, Pruning, Tally, prune_cache};
pub use crate::hyperkube::{Hyperkube, HyperkubeLock};
use crate::kubernetes::{Flavour, Order, Release, Spec};
pub use crate::lock::{Change, Lock, Misfit};
pub use crate::plan::{Plan, Summary};
pub use crate::preload::Pull;
pub use crate::recipe::{Distro, distros};
pub use crate::request::{Request, Source};
pub use crate::sandbox::run_if_sandbox;
pub use crate::verify::{Addon, Check, Cluster, MissingImages, Trial, Verdict};
use crate::workshop::Workshop;

/// The images that a release's own kubeadm would pull. `kubernetes` is as in a [`Request`].
pub async fn kubeadm_images(
    kubernetes: &str,
    progress: Arc<dyn Progress>,
) -> anyhow::Result<Vec<Reference>> {
    let shop = Workshop::open(progress)?;
    any_release(&shop, &Spec::parse(kubernetes)?).await?.kubeadm_images(&shop).await
}

/// One release of Kubernetes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Kubernetes {
    /// Its version, with the `v`.
    pub version: String,
    /// A value for [`Request::kubernetes`] that keeps naming it: a marker has become a version.
    pub spec: String,
}

/// The release that `kubernetes`, which is as in a [`Request`], names now.
pub async fn resolve_kubernetes(
    kubernetes: &str,
    progress: Arc<dyn Progress>,
) -> anyhow::Result<Kubernetes> {
    let (shop, spec) = (Workshop::open(progress)?, Spec::parse(kubernetes)?);
    if let Spec::Official(name) = &spec {
        let version = kubernetes::official::resolve(&shop, name).await?.to_string();
        return Ok(Kubernetes { spec: version.clone(), version });
    }
    let version = any_release(&shop, &spec).await?.version.to_string();
    Ok(Kubernetes { version, spec: kubernetes.to_owned() })
}

async fn any_release(shop: &Workshop, spec: &Spec) -> anyhow::Result<Release> {
    let order = Order {
        spec,
        architecture: Architecture::Amd64,
        flavour: Flavour::Node,
        accept: &|_| Ok(()),
    };
    Release::fetch(shop, order).await
}
