//! Makes kbake's jobs take turns at writing an object, where the server cannot check a write's condition.
//!
//! Swift honours `If-None-Match: *` but ignores `If-Match`, so its lock is one object that only one
//! job can create. Ceph's Swift gateway ignores both, but its listings are always up to date. There
//! each job creates a claim of its own, and holds the lock while a listing shows no other claim.

use std::time::Duration;

use anyhow::Result;
use kbake_common::digest::Digest;

use super::{Container, DIGEST};
use crate::net::rest::{Call, Tolerate};
use crate::random;
use crate::store::rest::Service;
use crate::wait::until;

/// A job holds a lock for only a few requests. One that stays this long was left by a killed job.
const STALE_AFTER: Duration = Duration::from_mins(1);

impl Container {
    /// Whether the server honours `If-None-Match: *`. The first call finds out by writing an object
    /// twice, beside the object `name` so that the same permissions apply.
    pub(super) async fn honours_create_only(&self, name: &str) -> Result<bool> {
        let probe = || async {
            let name = format!("{name}.kbake-probe-{}", random::hex()?);
            // If this job is killed, the server deletes the object after an hour.
            let put = || Call::put(self.object_url(&name)).header("x-delete-after", 3600);
            self.rest.send(put()).await?;
            let second = self.rest.send(put().header("if-none-match", "*")).await;
            self.delete_object(&name).await?;
            Ok(second.tolerate(&[412])?.is_none())
        };
        self.honours_create_only.get_or_try_init(probe).await.copied()
    }

    /// Does `work` while this job holds the lock on the object `name`.
    pub(super) async fn while_locked<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let lock = self.lock(name).await?;
        let outcome = work.await;
        self.delete_object(&lock).await?;
        outcome
    }

    /// Waits for the lock on the object `name`. Returns the object to delete in order to release it.
    async fn lock(&self, name: &str) -> Result<String> {
        let lock = format!("{name}.kbake-lock");
        if self.honours_create_only(name).await? {
            self.create_lock(&lock).await?;
            Ok(lock)
        } else {
            self.claim_lock(&lock).await
        }
    }

    async fn create_lock(&self, lock: &str) -> Result<()> {
        let holder = Digest::of(random::hex()?);
        let put = || Call::put(self.object_url(lock)).header(DIGEST, holder.hex());
        let try_lock = || async {
            let created = self.rest.send(put().header("if-none-match", "*")).await;
            // If the first reply was lost, the retry is refused although the lock is ours.
            let is_ours = created.tolerate(&[412])?.is_some()
                || self.head(lock).await?.is_some_and(|found| found.digest == Some(holder));
            Ok(is_ours.then_some(()))
        };
        if until(STALE_AFTER, try_lock).await?.is_none() {
            self.warn_of_takeover(lock);
            self.rest.send(put()).await?;
        }
        Ok(())
    }

    /// Returns the name of this job's claim, once that is the only one.
    async fn claim_lock(&self, lock: &str) -> Result<String> {
        let prefix = format!("{lock}/");
        let own = format!("{prefix}{}", random::hex()?);
        let other_claims = || async {
            let names = self.list_objects(&prefix).await?.into_iter().map(|claim| claim.name);
            anyhow::Ok(Vec::from_iter(names.filter(|name| *name != own)))
        };
        let try_lock = || async {
            self.rest.send(Call::put(self.object_url(&own))).await?;
            let others = other_claims().await?;
            // When several jobs claim at once, all but the one with the lowest name withdraw.
            if others.iter().any(|other| *other < own) {
                self.delete_object(&own).await?;
            }
            Ok(others.is_empty().then_some(()))
        };
        loop {
            let earlier_claims = other_claims().await?;
            if until(STALE_AFTER, try_lock).await?.is_some() {
                return Ok(own);
            }
            for stale in earlier_claims {
                self.warn_of_takeover(&stale);
                self.delete_object(&stale).await?;
            }
        }
    }

    fn warn_of_takeover(&self, lock: &str) {
        let warning = format!("taking over the lock {lock}, which a killed job has left behind");
        self.rest.transfers.progress().warn(&warning);
    }
}
