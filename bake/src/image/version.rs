//! Which version of Kubernetes a request would bake.

use anyhow::Result;
use kbake_common::transfers::Transfers;

use super::Request;
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::kubernetes::{self, ResolvedKubernetes, Spec};
use crate::recipe::Recipe;
use crate::stages::emulator;

impl Request {
    /// Finds the version that `kubernetes` stands for now, with this request's architecture and
    /// mirrors.
    pub async fn resolve_kubernetes(
        &self,
        kubernetes: &str,
        transfers: &Transfers,
    ) -> Result<ResolvedKubernetes> {
        let recipe = Recipe::load(&self.distro, self.variant())?;
        let context = Context::open(transfers)?.running(recipe.architecture);
        // A tarball or folder may reveal its version only when its kubelet is run, which needs an
        // emulator on another architecture.
        if !matches!(Spec::parse(kubernetes)?, Spec::Official(_)) && context.foreign.is_some() {
            let mirrors = Mirrors::new(&context.environment, &self.mirrors, &recipe.repositories)?;
            emulator::prepare(&context, &mirrors).await?;
        }
        kubernetes::resolve(&context, kubernetes).await
    }
}
