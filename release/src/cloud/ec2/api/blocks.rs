//! The EBS direct calls, which write a snapshot with no volume and no instance.

use anyhow::{Context, Result};
use aws_sdk_ebs::types::{ChecksumAggregationMethod, ChecksumAlgorithm, Tag};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use kbake_common::digest::Digest;

use super::{Api, ExpectedRefusal};
use crate::cloud::ec2::model::AmiSpec;
use crate::cloud::label::{self, Tags};

/// The size of a block in bytes, which EBS fixes.
pub(in crate::cloud::ec2) const BLOCK: u64 = 512 << 10;
/// How long EBS keeps a snapshot open without a write, and so how long a killed upload can be resumed.
const IDLE_MINUTES: i32 = 240;
const UNKNOWN: &str = "ResourceNotFoundException";
/// The codes with which EBS refuses a write to a snapshot that is not open: too new, complete already, failed or deleted.
const SNAPSHOT_CLOSED: [&str; 3] = [UNKNOWN, "ConflictException", "ValidationException"];

impl ExpectedRefusal {
    /// Whether EBS does not know the snapshot, which may be too new or deleted.
    pub(crate) fn is_unknown_snapshot(&self) -> bool {
        self.code == UNKNOWN
    }
}

impl Api {
    /// Starts an empty snapshot, and returns its id.
    pub(crate) async fn start_snapshot(
        &self,
        spec: &AmiSpec,
        tags: &Tags,
        token: &str,
    ) -> Result<String> {
        let tags = tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let call = (self.ebs.start_snapshot().client_token(token).timeout(IDLE_MINUTES))
            .volume_size(spec.gibibytes.into())
            .description(&spec.snapshot_tags[label::NAME])
            .set_tags(Some(tags.collect()))
            .set_encrypted(spec.encrypt.then_some(true))
            .set_kms_key_arn(spec.kms_key.clone());
        let reply = self.call("ebs:StartSnapshot", || call.clone().send()).await?;
        reply.snapshot_id.context("EBS's reply names no snapshot")
    }

    pub(crate) async fn put_block(
        &self,
        snapshot: &str,
        index: u32,
        bytes: &Bytes,
        digest: Digest,
    ) -> Result<Result<(), ExpectedRefusal>> {
        let (index, length) = (index.try_into()?, bytes.len().try_into()?);
        let send = || {
            (self.ebs.put_snapshot_block().snapshot_id(snapshot).block_index(index))
                .block_data(bytes.clone().into())
                .data_length(length)
                .checksum(BASE64_STANDARD.encode(digest.as_bytes()))
                .checksum_algorithm(ChecksumAlgorithm::ChecksumAlgorithmSha256)
                .send()
        };
        let reply = self.call_expecting("ebs:PutSnapshotBlock", &SNAPSHOT_CLOSED, send).await?;
        Ok(reply.map(drop))
    }

    /// Asks EBS to finish the snapshot if its blocks, in their order, have these `digests`.
    pub(crate) async fn complete_snapshot(
        &self,
        snapshot: &str,
        digests: &[Digest],
    ) -> Result<Result<(), ExpectedRefusal>> {
        let linear =
            Digest::of(Vec::from_iter(digests.iter().flat_map(|digest| *digest.as_bytes())));
        let call = (self.ebs.complete_snapshot().snapshot_id(snapshot))
            .changed_blocks_count(digests.len().try_into()?)
            .checksum(BASE64_STANDARD.encode(linear.as_bytes()))
            .checksum_algorithm(ChecksumAlgorithm::ChecksumAlgorithmSha256)
            .checksum_aggregation_method(ChecksumAggregationMethod::ChecksumAggregationLinear);
        let reply =
            self.call_expecting("ebs:CompleteSnapshot", &SNAPSHOT_CLOSED, || call.clone().send());
        Ok(reply.await?.map(drop))
    }
}
