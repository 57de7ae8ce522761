//! Holds the AWS credentials, and renews them if they expire during a run.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use kbake_common::error::{Advise, Report};
use tokio::sync::Mutex;

use super::chain::{CredentialChoice, load};
use crate::net::renewal_time;

pub(super) struct Keyring {
    source: CredentialChoice,
    /// The current credentials, or the error with which renewing them failed.
    state: Mutex<Result<Arc<Keys>, Report>>,
}

pub(super) struct Keys {
    pub(super) credentials: Credentials,
    renew_at: Option<SystemTime>,
    /// Whether these were loaded because a server said that the previous credentials had expired.
    is_replacement: bool,
    accepted: AtomicBool,
}

impl Keys {
    fn new(credentials: Credentials, is_replacement: bool) -> Arc<Self> {
        let renew_at = credentials.expiry().map(renewal_time);
        Arc::new(Self { credentials, renew_at, is_replacement, accepted: false.into() })
    }

    /// A copy of these credentials that is not renewed until a server refuses it.
    fn without_renewal(&self) -> Arc<Self> {
        let (credentials, accepted) = (self.credentials.clone(), self.were_accepted().into());
        Arc::new(Self {
            credentials,
            renew_at: None,
            is_replacement: self.is_replacement,
            accepted,
        })
    }

    fn is_untried_replacement(&self) -> bool {
        self.is_replacement && !self.were_accepted()
    }

    pub(super) fn mark_accepted(&self) {
        self.accepted.store(true, Relaxed);
    }

    pub(super) fn were_accepted(&self) -> bool {
        self.accepted.load(Relaxed)
    }
}

impl Keyring {
    pub(super) async fn load(source: CredentialChoice) -> Result<(SdkConfig, Self)> {
        let (config, credentials) = load(&source).await?;
        Ok((config, Self { source, state: Mutex::new(Ok(Keys::new(credentials, false))) }))
    }

    /// The credentials to sign with, renewed if they are about to expire.
    pub(super) async fn current(&self) -> Result<Arc<Keys>> {
        let mut state = self.state.lock().await;
        let mut keys = state.clone()?;
        if keys.renew_at.is_some_and(|time| time <= SystemTime::now()) {
            // A failure to renew is ignored, because the old credentials still work for a while.
            let renewed = load(&self.source).await.map(|(_, credentials)| credentials);
            keys = match renewed {
                Ok(new) if new != keys.credentials => Keys::new(new, keys.is_untried_replacement()),
                _ => keys.without_renewal(),
            };
            *state = Ok(keys.clone());
        }
        Ok(keys)
    }

    /// Loads credentials in place of `expired`, once. After a failure every call fails at once.
    pub(super) async fn replace(&self, expired: &Arc<Keys>) -> Result<()> {
        let mut state = self.state.lock().await;
        if Arc::ptr_eq(&state.clone()?, expired) {
            let loaded = if expired.is_untried_replacement() {
                Err(anyhow!("those loaded in their place have expired too"))
            } else {
                load(&self.source).await.and_then(|(_, new)| {
                    anyhow::ensure!(new != expired.credentials, "loading them again gave the same");
                    Ok(Keys::new(new, true))
                })
            };
            let explained = loaded
                .context("the AWS credentials have expired")
                .hint("renew them and run the command again; it resumes with what is missing");
            *state = explained.map_err(|error| Report::from(&error));
        }
        Ok(state.clone().map(drop)?)
    }
}
