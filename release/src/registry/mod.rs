//! A client of the OCI distribution API.
//!
//! `oci-distribution` supplies the protocol's media types and errors. Its HTTP client is not used,
//! since it cannot limit an upload's idle time, read `Retry-After`, or upload after a failed mount.

mod host;
mod hosts;
mod pull_through;
mod refusal;
mod repository;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kbake_common::fail;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;

use self::hosts::Hosts;
pub use self::pull_through::PullThrough;
pub(crate) use self::repository::{Intent, Repository};
use crate::net::Http;
use crate::setting_names::CREATE_REPOSITORIES;

/// How to reach registries, beyond what the stored logins and the AWS settings say.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// Registries that speak plain HTTP. One on loopback need not be named.
    pub plain_http: Vec<String>,
    /// PEM files of CAs to trust beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// Whether to create the ECR repositories that are missing.
    pub create_repositories: bool,
    /// The caches through which sources are read.
    pub pull_through: Vec<PullThrough>,
}

/// The registries of one run, with their connections and tokens.
pub struct Registries {
    pub(crate) transfers: Transfers,
    pub(crate) pull_through: Vec<PullThrough>,
    hosts: Arc<Hosts>,
    create_repositories: bool,
}

impl Registries {
    /// Reads the CA files, and contacts nothing yet.
    pub fn new(transfers: &Transfers, access: Access) -> Result<Self> {
        let Access { plain_http, ca_files, create_repositories, pull_through } = access;
        let hosts = Hosts::new(transfers, Http::new(transfers, &ca_files)?, plain_http).into();
        Ok(Self { transfers: transfers.clone(), pull_through, hosts, create_repositories })
    }

    pub(crate) fn repository(&self, reference: &Reference, intent: Intent) -> Repository {
        Repository::new(&self.hosts, reference, intent)
    }

    /// Fails if the registry says that the tag of `name` cannot move. Only ECR says so beforehand.
    pub(crate) async fn check_movable(&self, name: &Reference) -> Result<()> {
        if let Some(ecr) = self.hosts.get(name.registry(), name.repository()).ecr().await
            && ecr.has_immutable_tags(name.repository()).await?
        {
            fail!("{name} holds another image, and its tag is immutable"; "{}", refusal::IMMUTABLE);
        }
        Ok(())
    }

    /// Checks that the ECR repositories of `references` exist, or creates them if the user allows it.
    /// Other registries create a repository at its first push.
    pub(crate) async fn ensure_repositories(
        &self,
        references: impl IntoIterator<Item = &Reference>,
        dry_run: bool,
    ) -> Result<()> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for reference in references {
            wanted.entry(reference.registry()).or_default().insert(reference.repository());
        }
        let mut missing = Vec::new();
        for (registry, names) in wanted {
            let Some(ecr) = self.hosts.get(registry, "").ecr().await else { continue };
            let look = async {
                let found = try_join_all(names.iter().map(|name| ecr.has_repository(name))).await?;
                let absent = names.into_iter().zip(found).filter(|(_, found)| !found);
                let absent = absent.map(|(name, _)| name).collect();
                if self.create_repositories {
                    Ok(absent)
                } else {
                    ecr.not_made_on_push(absent).await
                }
            };
            for name in look.await.with_context(|| format!("cannot look into {registry}"))? {
                missing.push((format!("{registry}/{name}"), name, ecr.clone()));
            }
        }

        let progress = self.transfers.progress();
        if dry_run {
            missing.iter().for_each(|(full, ..)| progress.warn(&format!("{full} does not exist")));
        } else if self.create_repositories {
            let creations = missing.iter().map(|(full, name, ecr)| async move {
                ecr.create_repository(name)
                    .await
                    .with_context(|| format!("cannot create {full}"))?;
                progress.info(&format!("Created {full}"));
                anyhow::Ok(())
            });
            try_join_all(creations).await?;
        } else if !missing.is_empty() {
            let list: String = missing.iter().map(|(full, ..)| format!("\n{full}")).collect();
            fail!("these ECR repositories do not exist:{list}";
                "create them, or add {CREATE_REPOSITORIES}");
        }
        Ok(())
    }
}
