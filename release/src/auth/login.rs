//! Finds a registry's credentials: from AWS for ECR, and otherwise where Docker and Podman keep them.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use kbake_common::error::Report;
use kbake_common::retry::Fault;
use kbake_common::task::blocking;
use kbake_common::transfers::Transfers;
use tokio::sync::{Mutex, OnceCell};

use super::ecr::{Address, Ecr};
use super::{Secret, login_files};

struct Loaded {
    secret: Arc<Secret>,
    renew_at: Option<SystemTime>,
}

pub(crate) struct Login {
    registry: String,
    /// The registry, or the path in it that has a login of its own.
    scope: String,
    transfers: Transfers,
    ecr: OnceCell<Result<Arc<Ecr>, Report>>,
    loaded: Mutex<Option<Loaded>>,
    advice: parking_lot::Mutex<String>,
}

impl Login {
    pub(crate) fn new(registry: &str, scope: &str, transfers: &Transfers) -> Self {
        let advice =
            format!("{registry} may need credentials: run `docker login {registry}`").into();
        let (ecr, loaded) = Default::default();
        Self {
            registry: registry.to_owned(),
            scope: scope.to_owned(),
            transfers: transfers.clone(),
            ecr,
            loaded,
            advice,
        }
    }

    /// If the registry is ECR: a client for its API, or the reason why none could be made.
    pub(crate) async fn ecr(&self) -> Option<Result<Arc<Ecr>, Report>> {
        let address = Address::parse(&self.registry)?;
        let connect = async || {
            Ecr::connect(address, &self.transfers).await.map(Arc::new).map_err(|e| Report::from(&e))
        };
        Some(self.ecr.get_or_init(connect).await.clone())
    }

    /// The remedy to show if the registry refuses the credentials.
    pub(crate) fn advice(&self) -> String {
        self.advice.lock().clone()
    }

    /// Whether credentials have been loaded, so that requests are not anonymous.
    pub(crate) async fn is_in_use(&self) -> bool {
        self.loaded.lock().await.as_ref().is_some_and(|it| *it.secret != Secret::Anonymous)
    }

    /// The credentials to send. They are loaded again if they have expired or were `refused`.
    pub(crate) async fn secret(&self, refused: Option<&Arc<Secret>>) -> Result<Arc<Secret>, Fault> {
        let mut loaded = self.loaded.lock().await;
        let is_live = |loaded: &&Loaded| {
            loaded.renew_at.is_none_or(|time| SystemTime::now() < time)
                && !refused.is_some_and(|refused| Arc::ptr_eq(refused, &loaded.secret))
        };
        if let Some(live) = loaded.as_ref().filter(is_live) {
            return Ok(live.secret.clone());
        }
        let (secret, renew_at) = self.load().await?;
        Ok(loaded.insert(Loaded { secret: Arc::new(secret), renew_at }).secret.clone())
    }

    async fn load(&self) -> Result<(Secret, Option<SystemTime>), Fault> {
        let advise = |advice| *self.advice.lock() = advice;
        let scope = self.scope.clone();
        // AWS comes first: what `docker login` stored for ECR expires within twelve hours.
        let no_aws = match self.ecr().await {
            Some(Ok(ecr)) => {
                advise(
                    "allow these AWS credentials to pull from and push to the repository".into(),
                );
                let (secret, renew_at) = ecr.token().await?;
                return Ok((secret, Some(renew_at)));
            }
            other => other.and_then(Result::err),
        };
        match (blocking(move || login_files::find(&scope)).await?, no_aws) {
            (Secret::Anonymous, Some(report)) => {
                Err(anyhow::Error::from(report).context("cannot log in to ECR").into())
            }
            (Secret::Anonymous, None) => Ok((Secret::Anonymous, None)),
            (secret, _) => {
                advise(format!(
                    "the credentials for {0} are wrong, have expired or lack this permission: \
                     run `docker login {0}`",
                    self.registry
                ));
                Ok((secret, None))
            }
        }
    }
}
