//! Asks a registry what a name stands for.

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;

use crate::registry::{Intent, Registries};

impl Registries {
    /// The digest that `name` has now, if it is there.
    pub async fn digest_of(&self, name: &Reference) -> Result<Option<Digest>> {
        let (repository, version) = (self.repository(name, Intent::Pull), name.version());
        let found = self.transfers.retry(|| repository.resolve(&version)).await;
        found.with_context(|| format!("cannot look up {name}"))
    }
}
