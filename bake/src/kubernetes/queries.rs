//! What a caller can ask about a release without baking it.

use std::sync::Arc;

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;

use super::{ProgramSet, Release, ReleaseRequest, Spec, official};
use crate::context::Context;

/// One release of Kubernetes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Kubernetes {
    /// Its version, with the `v`.
    pub version: String,
    /// A value for a request's `kubernetes` that keeps naming it: a marker has become a version.
    pub spec: String,
}

/// The images that a release's own kubeadm would pull. `kubernetes` is as in a request.
pub async fn kubeadm_images(
    kubernetes: &str,
    progress: Arc<dyn Progress>,
) -> Result<Vec<Reference>> {
    kubeadm_images_over(kubernetes, &Transfers::with_defaults(progress)).await
}

/// [`kubeadm_images`], with its downloads under the limits of `transfers`.
pub async fn kubeadm_images_over(
    kubernetes: &str,
    transfers: &Transfers,
) -> Result<Vec<Reference>> {
    let context = Context::open(transfers)?;
    any_release(&context, &Spec::parse(kubernetes)?).await?.kubeadm_images(&context).await
}

/// The release that `kubernetes`, which is as in a request, names now.
pub async fn resolve_kubernetes(
    kubernetes: &str,
    progress: Arc<dyn Progress>,
) -> Result<Kubernetes> {
    resolve_kubernetes_over(kubernetes, &Transfers::with_defaults(progress)).await
}

/// [`resolve_kubernetes`], with its downloads under the limits of `transfers`.
pub async fn resolve_kubernetes_over(
    kubernetes: &str,
    transfers: &Transfers,
) -> Result<Kubernetes> {
    resolve(&Context::open(transfers)?, kubernetes).await
}

/// A release that is no official one must be for the architecture that `context` runs.
pub(crate) async fn resolve(context: &Context, kubernetes: &str) -> Result<Kubernetes> {
    let spec = Spec::parse(kubernetes)?;
    if let Spec::Official(name) = &spec {
        let version = official::resolve(context, name).await?.to_string();
        return Ok(Kubernetes { spec: version.clone(), version });
    }
    let version = any_release(context, &spec).await?.version.to_string();
    Ok(Kubernetes { version, spec: kubernetes.to_owned() })
}

async fn any_release(context: &Context, spec: &Spec) -> Result<Release> {
    let request = ReleaseRequest {
        spec,
        architecture: context.foreign.unwrap_or(Architecture::HOST),
        program_set: ProgramSet::Node,
        accept: &|_| Ok(()),
        while_unpacking: Box::pin(async {}),
    };
    Release::fetch(context, request).await
}
