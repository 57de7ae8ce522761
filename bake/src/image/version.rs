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
    /// The release that `kubernetes` names now, for this request's architecture and over its mirrors.
    pub async fn resolve_kubernetes(
        &self,
        kubernetes: &str,
        transfers: &Transfers,
    ) -> Result<ResolvedKubernetes> {
        let recipe = Recipe::load(&self.distro, self.variant())?;
        let context = Context::open(transfers)?.running(recipe.architecture);
        // Any other may have to be asked for its version.
        if !matches!(Spec::parse(kubernetes)?, Spec::Official(_)) && context.foreign.is_some() {
            let mirrors = Mirrors::new(&context.environment, &self.mirrors, &recipe.repositories)?;
            emulator::prepare(&context, &mirrors).await?;
        }
        kubernetes::resolve(&context, kubernetes).await
    }
}
