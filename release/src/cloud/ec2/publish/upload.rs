//! Writes the disk into a snapshot, or finishes the one that an earlier run began.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::task::blocking;
use tokio::time::Instant;

use super::checks::CheckedRegion;
use super::journal::Journal;
use crate::cloud::ec2::api::{BLOCK, BlockRefusal};
use crate::cloud::label;
use crate::setting_names::WAIT;
use crate::wait::{LAG, until};

/// More would only take the processor from the thread that verifies the disk.
const READERS: usize = 2;

/// Why a snapshot was not finished.
enum UploadError {
    /// It can never be.
    Unusable(anyhow::Error),
    /// A later run can go on with it.
    Other(anyhow::Error),
}

impl From<anyhow::Error> for UploadError {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(error)
    }
}

impl CheckedRegion<'_> {
    /// The id of a complete snapshot of the disk.
    pub(super) async fn upload(&self) -> Result<String> {
        let (region, upload) = (&self.api.region, self.local.upload_id());
        if let Some(earlier) = self.existing.snapshot(&self.wanted, &upload) {
            let id = &earlier.id;
            if earlier.is_complete() {
                self.local.verified().await?;
                Journal::discard(region, id);
                return Ok(id.clone());
            }
            self.api.progress().info(&format!("{region}: resuming the upload to {id}"));
            let age = earlier.started.map(|it| Timestamp::now().duration_since(it).unsigned_abs());
            match self.finish_snapshot(id, LAG.saturating_sub(age.unwrap_or_default())).await {
                Ok(()) => return Ok(id.clone()),
                Err(UploadError::Other(error)) => return Err(error),
                Err(UploadError::Unusable(error)) => {
                    self.local.verified().await?;
                    self.api.progress().warn(&format!("{region}: {error:#}; starting again"));
                }
            }
        }

        let mut tags = self.wanted.tags.clone();
        tags.insert(label::UPLOAD.to_owned(), upload);
        // The tags find a snapshot again. A token that an earlier run had could name a deleted one.
        let token = Digest::of(format!("{} {}", Timestamp::now(), RandomState::new().hash_one(0)));
        let id = self.api.start_snapshot(&self.wanted, &tags, &token.hex()).await?;
        match self.finish_snapshot(&id, LAG).await {
            Ok(()) => Ok(id),
            Err(UploadError::Unusable(error) | UploadError::Other(error)) => Err(error),
        }
    }

    /// EBS may not know the snapshot for as long as `lag`.
    async fn finish_snapshot(&self, id: &str, lag: Duration) -> Result<(), UploadError> {
        let known_by = Instant::now() + lag.min(self.local.options.wait);
        let outcome = async {
            // Hashing the whole disk takes longer than sending the part in use, so both go on at
            // once. A snapshot is of no use until it is completed, and that waits for the verdict.
            let verified = || async { self.local.verified().await.map_err(UploadError::Unusable) };
            let sent = async { Ok(self.send_blocks(id, known_by).await?) };
            let (sent, ()) = tokio::try_join!(sent, verified())?;
            verified().await?;
            let rebuff = match sent {
                Ok(digests) => {
                    patiently(known_by, || self.api.complete_snapshot(id, &digests)).await?.err()
                }
                Err(rebuff) => Some(rebuff),
            };
            self.await_snapshot(id, rebuff, known_by).await
        };
        let outcome = outcome.await;
        if let Err(UploadError::Unusable(_)) = outcome {
            self.tidy(id, self.api.delete_snapshot(id).await);
        }
        if !matches!(outcome, Err(UploadError::Other(_))) {
            Journal::discard(&self.api.region, id);
        }
        outcome
    }

    /// The digests of all the blocks, in their order.
    async fn send_blocks(
        &self,
        id: &str,
        known_by: Instant,
    ) -> Result<Result<Vec<Digest>, BlockRefusal>> {
        let (api, disk) = (&self.api, &self.local.disk);
        let journal = &Journal::open(&api.region, id)?;
        let label = format!("Uploading {} blocks to {}", disk.blocks.len(), api.region);
        let task = api.progress().task(&label, Some(disk.blocks.len() as u64 * BLOCK));

        let read = |index: u32| {
            let disk = disk.clone();
            blocking(move || Ok((index, disk.read(index)?)))
        };
        let send = |(index, block): (u32, (_, Digest))| async move {
            if !journal.has(index, block.1) {
                if let Err(rebuff) =
                    patiently(known_by, || api.put_block(id, index, &block)).await?
                {
                    return Ok(Err(rebuff));
                }
                journal.note(index, block.1);
            }
            Ok(Ok((index, block.1)))
        };
        let blocks = stream::iter(disk.blocks.iter().copied()).map(read).buffered(READERS);
        let mut sent = blocks.map_ok(send).try_buffer_unordered(api.transfers.jobs());
        let mut digests = BTreeMap::new();
        while let Some(sent) = sent.try_next().await? {
            match sent {
                Ok((index, digest)) => digests.insert(index, digest),
                Err(rebuff) => return Ok(Err(rebuff)),
            };
            task.advance(BLOCK);
        }
        Ok(Ok(digests.into_values().collect()))
    }

    /// A `rebuff` can mean that the snapshot was completed already: by a call whose reply was
    /// lost, by a run that was killed, or by another job. Only its state tells.
    async fn await_snapshot(
        &self,
        id: &str,
        rebuff: Option<BlockRefusal>,
        known_by: Instant,
    ) -> Result<(), UploadError> {
        let _task =
            self.api.progress().task(&format!("Waiting for {id} in {}", self.api.region), None);
        let limit = self.local.options.wait.min(if rebuff.is_some() { LAG } else { Duration::MAX });
        let settled = until(limit, || async {
            Ok(match self.api.snapshot(id).await? {
                Some(snapshot) => (!snapshot.is_pending()).then_some(Some(snapshot)),
                None => (Instant::now() >= known_by).then_some(None),
            })
        });
        match (settled.await?, rebuff) {
            (Some(Some(snapshot)), _) if snapshot.is_complete() => Ok(()),
            (Some(Some(snapshot)), _) => {
                let reason = snapshot.reason.unwrap_or_else(|| "EBS gives no reason".to_owned());
                Err(UploadError::Unusable(anyhow!("the snapshot {id} failed: {reason}")))
            }
            (Some(None), _) => Err(UploadError::Unusable(anyhow!("the snapshot {id} is gone"))),
            (None, Some(rebuff)) => Err(rebuff.error.into()),
            (None, None) => Err(self.still_pending(id).into()),
        }
    }

    pub(super) fn still_pending(&self, id: &str) -> anyhow::Error {
        anyhow!(
            "{id} is still pending after {:#}",
            jiff::SignedDuration::try_from(self.local.options.wait).unwrap_or_default()
        )
        .hint(format!("AWS goes on with it: run the command again, or give a longer {WAIT}"))
    }
}

/// Repeats a write while EBS has yet to hear of the snapshot.
async fn patiently<F>(known_by: Instant, write: impl Fn() -> F) -> Result<Result<(), BlockRefusal>>
where
    F: Future<Output = Result<Result<(), BlockRefusal>>>,
{
    let answer = until(Duration::MAX, || async {
        let answer = write().await?;
        let is_early = answer.as_ref().is_err_and(|it| it.is_unknown) && Instant::now() < known_by;
        Ok((!is_early).then_some(answer))
    });
    answer.await?.context("EBS never heard of the snapshot")
}
