//! AWS credentials over a run that can outlast them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use kbake_common::error::{Advise, Report};
use tokio::sync::Mutex;

use super::chain::{Source, load};
use crate::net::renewal_time;

pub(super) struct Keyring {
    source: Source,
    /// The current credentials, or why there are none any more.
    state: Mutex<Result<Arc<Keys>, Report>>,
}

pub(super) struct Keys {
    pub(super) credentials: Credentials,
    renew_at: Option<SystemTime>,
    /// Whether they were loaded because a server said that the last ones had expired.
    second_try: bool,
    accepted: AtomicBool,
}

impl Keys {
    fn new(credentials: Credentials, second_try: bool) -> Arc<Self> {
        let renew_at = credentials.expiry().map(renewal_time);
        Arc::new(Self { credentials, renew_at, second_try, accepted: false.into() })
    }

    /// The same, to be used until a server refuses them.
    fn without_renewal(&self) -> Arc<Self> {
        let (credentials, accepted) = (self.credentials.clone(), self.were_accepted().into());
        Arc::new(Self { credentials, renew_at: None, second_try: self.second_try, accepted })
    }

    fn is_untried_second(&self) -> bool {
        self.second_try && !self.were_accepted()
    }

    pub(super) fn mark_accepted(&self) {
        self.accepted.store(true, Relaxed);
    }

    pub(super) fn were_accepted(&self) -> bool {
        self.accepted.load(Relaxed)
    }
}

impl Keyring {
    pub(super) async fn load(source: Source) -> Result<(SdkConfig, Self)> {
        let (config, credentials) = load(&source).await?;
        Ok((config, Self { source, state: Mutex::new(Ok(Keys::new(credentials, false))) }))
    }

    /// The credentials to sign with, renewed if they are about to expire.
    pub(super) async fn current(&self) -> Result<Arc<Keys>> {
        let mut state = self.state.lock().await;
        let mut keys = state.clone()?;
        if keys.renew_at.is_some_and(|time| time <= SystemTime::now()) {
            // The old ones still work for a while, so a failure here ends nothing yet.
            let renewed = load(&self.source).await.map(|(_, credentials)| credentials);
            keys = match renewed {
                Ok(new) if new != keys.credentials => Keys::new(new, keys.is_untried_second()),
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
            let loaded = match expired.is_untried_second() {
                true => Err(anyhow!("those loaded in their place have expired too")),
                false => load(&self.source).await.and_then(|(_, new)| {
                    anyhow::ensure!(new != expired.credentials, "loading them again gave the same");
                    Ok(Keys::new(new, true))
                }),
            };
            let explained = loaded
                .context("the AWS credentials have expired")
                .hint("renew them and run the command again; it resumes with what is missing");
            *state = explained.map_err(|error| Report::from(&error));
        }
        Ok(state.clone().map(drop)?)
    }
}
