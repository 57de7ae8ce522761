//! What a caller can ask about a release without baking it.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;

use super::{ProgramSet, Release, ReleaseRequest, Spec, official};
use crate::context::Context;

/// One release of Kubernetes.
#[derive(Debug, Clone)]
pub struct ResolvedKubernetes {
    /// Its version, with the `v`.
    pub version: String,
    /// A value for a request's `kubernetes` that will always name this release: a marker is
    /// replaced by the version.
    pub spec: String,
}

/// The images that a release's own kubeadm would pull. `kubernetes` is as in a request.
pub async fn kubeadm_images(kubernetes: &str, transfers: &Transfers) -> Result<Vec<Reference>> {
    let context = Context::open(transfers)?;
    any_release(&context, &Spec::parse(kubernetes)?).await?.kubeadm_images(&context).await
}

/// Finds the version that `kubernetes` stands for now. It is written as in a request.
pub async fn resolve_kubernetes(
    kubernetes: &str,
    transfers: &Transfers,
) -> Result<ResolvedKubernetes> {
    resolve(&Context::open(transfers)?, kubernetes).await
}

/// Finds the version that `kubernetes` stands for now. A tarball, URL or folder must be for the
/// architecture that `context` can run.
pub(crate) async fn resolve(context: &Context, kubernetes: &str) -> Result<ResolvedKubernetes> {
    let spec = Spec::parse(kubernetes)?;
    if let Spec::Official(name) = &spec {
        let version = official::resolve(context, name).await?.to_string();
        return Ok(ResolvedKubernetes { spec: version.clone(), version });
    }
    let version = any_release(context, &spec).await?.version.to_string();
    Ok(ResolvedKubernetes { version, spec: kubernetes.to_owned() })
}

async fn any_release(context: &Context, spec: &Spec) -> Result<Release> {
    let architecture = context.foreign.unwrap_or(Architecture::HOST);
    Release::fetch(context, ReleaseRequest::new(spec, architecture, ProgramSet::Node)).await
}
