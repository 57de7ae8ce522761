//! Writes the disk into an EBS snapshot, or completes the snapshot that an earlier run began.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use derive_more::From;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use kbake_common::task::blocking;
use tokio::time::Instant;

use super::journal::Journal;
use super::register::Import;
use super::spec;
use crate::cloud::ec2::api::{BLOCK, ExpectedRefusal};
use crate::cloud::ec2::model::UPLOAD_TAG;
use crate::random;
use crate::wait::{LAG, until};

/// How many blocks are read at once. More would only slow the thread that verifies the disk.
const READERS: usize = 2;

/// Why a snapshot was not completed.
#[derive(From)]
enum UploadError {
    /// The snapshot can never be completed.
    Unusable(anyhow::Error),
    /// A later run can resume the snapshot.
    #[from]
    Resumable(anyhow::Error),
}

impl Import<'_> {
    /// Returns the id of a complete snapshot of the disk.
    pub(crate) async fn upload(&self) -> Result<String> {
        let region = &self.api.region;
        self.local.raw_disk()?;
        let blocks = spec::blocks(&self.local.options.image.disk, self.settings.all_blocks);
        let upload_id = upload_id(&blocks);
        if let Some(earlier) = self.existing.snapshot(&self.wanted, &upload_id) {
            let id = &earlier.id;
            if earlier.is_complete() {
                self.local.raw_disk_verified().await?;
                Journal::discard(region, id);
                return Ok(id.clone());
            }
            self.api.progress().info(&format!("{region}: resuming the upload to {id}"));
            let age =
                earlier.started.map(|time| Timestamp::now().duration_since(time).unsigned_abs());
            match self.fill_snapshot(id, &blocks, LAG.saturating_sub(age.unwrap_or_default())).await
            {
                Ok(()) => return Ok(id.clone()),
                Err(UploadError::Resumable(error)) => return Err(error),
                Err(UploadError::Unusable(error)) => {
                    self.local.raw_disk_verified().await?;
                    self.api.progress().warn(&format!("{region}: {error:#}; starting again"));
                }
            }
        }

        let mut tags = self.wanted.snapshot_tags.clone();
        tags.insert(UPLOAD_TAG.to_owned(), upload_id);
        // The client token is random, because one that an earlier run used could name a deleted snapshot.
        let id = self.api.start_snapshot(&self.wanted, &tags, &random::hex()?).await?;
        match self.fill_snapshot(&id, &blocks, LAG).await {
            Ok(()) => Ok(id),
            Err(UploadError::Unusable(error) | UploadError::Resumable(error)) => Err(error),
        }
    }

    /// Uploads `blocks` and completes the snapshot. For as long as `lag`, EBS may say that it does not exist.
    async fn fill_snapshot(
        &self,
        id: &str,
        blocks: &[u32],
        lag: Duration,
    ) -> Result<(), UploadError> {
        let known_by = Instant::now() + lag.min(self.settings.wait);
        let outcome = async {
            // Hashing the whole disk takes longer than uploading the part in use, so both run at once.
            // That is safe because nobody can use a snapshot before it is completed.
            let verified =
                || async { self.local.raw_disk_verified().await.map_err(UploadError::Unusable) };
            let sent = async { Ok(self.send_blocks(id, blocks, known_by).await?) };
            let (sent, ()) = tokio::try_join!(sent, verified())?;
            // The second call notices a write to the disk during the rest of the upload.
            verified().await?;
            let refusal = match sent {
                Ok(digests) => {
                    let complete = || self.api.complete_snapshot(id, &digests);
                    retry_until_known(known_by, complete).await?.err()
                }
                Err(refusal) => Some(refusal),
            };
            self.await_complete(id, refusal, known_by).await
        };
        let outcome = outcome.await;
        if let Err(UploadError::Unusable(_)) = outcome
            && let Err(error) = self.api.delete_snapshot(id).await
        {
            let region = &self.api.region;
            self.api.progress().warn(&format!(
                "{region}: cannot remove the unusable snapshot {id}, which `kbake ami prune` will remove later: {error:#}"
            ));
        }
        if !matches!(outcome, Err(UploadError::Resumable(_))) {
            Journal::discard(&self.api.region, id);
        }
        outcome
    }

    /// Uploads the blocks that the journal does not list, and returns the digests of all `blocks` in order.
    async fn send_blocks(
        &self,
        id: &str,
        blocks: &[u32],
        known_by: Instant,
    ) -> Result<Result<Vec<Digest>, ExpectedRefusal>> {
        let (api, disk) = (self.api, self.local.raw_disk()?);
        let journal = &Journal::open(&api.region, id)?;
        let title = format!("Uploading {} blocks to {}", blocks.len(), api.region);
        let task = api.progress().task(&title, Some(blocks.len() as u64 * BLOCK));

        let read = |index: u32| {
            let disk = disk.clone();
            blocking(move || {
                let bytes = disk.read(u64::from(index) * BLOCK, BLOCK)?;
                Ok((index, Digest::of(&bytes), Bytes::from(bytes)))
            })
            .boxed()
        };
        let send = |(index, digest, bytes): (u32, Digest, Bytes)| {
            async move {
                if !journal.has(index, digest) {
                    let put = || api.put_block(id, index, &bytes, digest);
                    if let Err(refusal) = retry_until_known(known_by, put).await? {
                        return Ok(Err(refusal));
                    }
                    journal.note(index, digest);
                }
                Ok(Ok((index, digest)))
            }
            .boxed()
        };
        let read_blocks = stream::iter(blocks.to_vec()).map(read).buffered(READERS);
        let mut sent = read_blocks.map_ok(send).try_buffer_unordered(api.transfers.jobs()).boxed();
        let mut digests = BTreeMap::new();
        while let Some(sent) = sent.try_next().await? {
            match sent {
                Ok((index, digest)) => digests.insert(index, digest),
                Err(refusal) => return Ok(Err(refusal)),
            };
            task.advance(BLOCK);
        }
        Ok(Ok(digests.into_values().collect()))
    }

    /// Waits until the snapshot is complete. It may be so despite a `refusal` of the last write: a call
    /// whose reply was lost, a killed run or another job may have completed it first.
    async fn await_complete(
        &self,
        id: &str,
        refusal: Option<ExpectedRefusal>,
        known_by: Instant,
    ) -> Result<(), UploadError> {
        let _task =
            self.api.progress().task(&format!("Waiting for {id} in {}", self.api.region), None);
        let limit = self.settings.wait.min(if refusal.is_some() { LAG } else { Duration::MAX });
        let settled = until(limit, || async {
            Ok(match self.api.snapshot(id).await? {
                Some(snapshot) => (!snapshot.is_pending()).then_some(Some(snapshot)),
                None => (Instant::now() >= known_by).then_some(None),
            })
        });
        match (settled.await?, refusal) {
            (Some(Some(snapshot)), _) if snapshot.is_complete() => Ok(()),
            (Some(Some(snapshot)), _) => {
                let reason = snapshot.failure_reason.as_deref().unwrap_or("EBS gives no reason");
                Err(UploadError::Unusable(anyhow!("the snapshot {id} failed: {reason}")))
            }
            (Some(None), _) => Err(UploadError::Unusable(anyhow!("the snapshot {id} is gone"))),
            (None, Some(refusal)) => Err(refusal.error.into()),
            (None, None) => Err(self.still_pending(id).into()),
        }
    }
}

/// Tells apart two uploads of one disk that send different blocks.
fn upload_id(blocks: &[u32]) -> String {
    let indexes = Vec::from_iter(blocks.iter().flat_map(|index| index.to_be_bytes()));
    Digest::of(indexes).hex()[..16].to_owned()
}

/// Repeats `write` for as long as EBS says that the new snapshot does not exist, but not after `known_by`.
async fn retry_until_known<F>(
    known_by: Instant,
    write: impl Fn() -> F,
) -> Result<Result<(), ExpectedRefusal>>
where
    F: Future<Output = Result<Result<(), ExpectedRefusal>>>,
{
    let answer = until(Duration::MAX, || async {
        let answer = write().await?;
        let is_unknown = answer.as_ref().is_err_and(ExpectedRefusal::is_unknown_snapshot);
        Ok((!is_unknown || Instant::now() >= known_by).then_some(answer))
    });
    answer.await?.context("EBS does not know the snapshot")
}
