//! A client of the OCI distribution API.
//!
//! `oci-distribution` supplies the protocol's vocabulary. Its client is not used: it cannot limit
//! an upload's idle time, read `Retry-After`, or go on from a mount that misses.

mod host;
mod refusal;
mod repository;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use kbake_common::fail;
use kbake_common::reference::{Reference, canonical_registry};

use self::host::Host;
pub(crate) use self::repository::{Intent, Repository};
use crate::net::{Http, Link};
use crate::setting_names::CREATE_REPOSITORIES;

/// How to reach registries, beyond what Docker's `config.json` and the AWS settings say.
#[derive(Debug, Clone, Default)]
pub struct Access {
    /// Registries that speak plain HTTP. Those on loopback may without being named.
    pub plain_http: Vec<String>,
    /// PEM files of CAs to trust beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// Whether to create the ECR repositories that are missing.
    pub create_repositories: bool,
}

/// The registries of one run, with their connections and tokens.
pub struct Registries {
    pub(crate) link: Link,
    http: Arc<Http>,
    access: Access,
    hosts: Mutex<HashMap<String, Arc<Host>>>,
}

impl Registries {
    /// Reads the CA files, and contacts nothing yet.
    pub fn new(link: &Link, access: Access) -> Result<Self> {
        let http = Arc::new(Http::new(link, &access.ca_files)?);
        Ok(Self { link: link.clone(), http, access, hosts: Mutex::default() })
    }

    pub(crate) fn repository(&self, reference: &Reference, intent: Intent) -> Repository {
        Repository::new(self.host(reference.registry()), reference.repository(), intent)
    }

    fn host(&self, name: &str) -> Arc<Host> {
        let mut hosts = self.hosts.lock().expect("no holder panics");
        let host = hosts.entry(name.to_owned()).or_insert_with(|| {
            let plain = self.access.plain_http.iter().any(|host| canonical_registry(host) == name);
            Arc::new(Host::new(name, plain, &self.link, &self.http))
        });
        host.clone()
    }

    /// Sees to it that `references` can be pushed to: ECR alone makes no repository on a push.
    pub(crate) async fn prepare(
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
            let host = self.host(registry);
            let Some(ecr) = host.ecr().await else { continue };
            let found = try_join_all(names.iter().map(|name| ecr.has_repository(name))).await;
            let found = found.with_context(|| format!("cannot look into {registry}"))?;
            let absent = names.into_iter().zip(found).filter(|(_, found)| !found);
            missing
                .extend(absent.map(|(name, _)| (format!("{registry}/{name}"), name, ecr.clone())));
        }

        let progress = self.link.progress();
        if dry_run {
            missing.iter().for_each(|(full, ..)| progress.warn(&format!("{full} does not exist")));
        } else if self.access.create_repositories {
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
