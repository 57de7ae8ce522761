//! The EBS direct calls.

use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kbake_common::digest::Digest;
use serde_json::{Value, json};

use super::cloud::{Age, Cloud, Snapshot};
use super::http::{Answer, Refusal, require};
use super::query::check_tags;
use crate::support::http::Request;

pub(crate) const BLOCK: usize = 524_288;
const INVALID: &str = "ValidationException";

pub(super) fn action(request: &Request<'_>) -> &'static str {
    match (&*request.method, &*request.path) {
        ("POST", "/snapshots") => "StartSnapshot",
        ("POST", path) if path.starts_with("/snapshots/completion/") => "CompleteSnapshot",
        ("PUT", path) if path.contains("/blocks/") => "PutSnapshotBlock",
        _ => "",
    }
}

/// A client that sends empty blocks is not to be slowed by a server that shares its processor.
pub(super) fn digest(block: &[u8]) -> Digest {
    static EMPTY: LazyLock<(Vec<u8>, Digest)> =
        LazyLock::new(|| (vec![0; BLOCK], Digest::of(vec![0; BLOCK])));
    if block == EMPTY.0 { EMPTY.1 } else { Digest::of(block) }
}

pub(super) fn answer(
    cloud: &mut Cloud,
    region: &str,
    request: &Request<'_>,
    digest: Option<Digest>,
) -> Answer {
    let id = match request.path.split('/').collect::<Vec<_>>()[..] {
        ["", "snapshots"] => {
            return start(cloud, region, serde_json::from_slice(request.body).unwrap());
        }
        ["", "snapshots", "completion", id] | ["", "snapshots", id, "blocks", _] => id,
        _ => return Err(Refusal(404, "UnknownOperationException", request.path.clone())),
    };
    let found = cloud.regions.get_mut(region).unwrap().snapshots.get_mut(id);
    let snapshot = found.and_then(|it| it.age.is_known().then_some(it));
    let snapshot =
        snapshot.ok_or_else(|| Refusal(404, "ResourceNotFoundException", id.to_owned()))?;
    let is_open = snapshot.state == "pending" && snapshot.age.outcome.is_none();
    require(is_open, INVALID, "the snapshot takes no more writes")?;
    require(request.header("x-amz-checksum-algorithm") == "SHA256", INVALID, "the algorithm")?;
    let is_claimed = |digest: Digest| {
        request.header("x-amz-checksum") == BASE64_STANDARD.encode(digest.as_bytes())
    };

    let Some(digest) = digest else {
        require(
            request.header("x-amz-checksum-aggregation-method") == "LINEAR",
            INVALID,
            "the method",
        )?;
        let digests = Vec::from_iter(snapshot.blocks.values().flat_map(|it| *it.as_bytes()));
        let is_whole =
            request.header("x-amz-changedblockscount") == snapshot.blocks.len().to_string();
        let is_right = is_whole && is_claimed(Digest::of(digests));
        snapshot.age.outcome = Some(if is_right { "completed" } else { "error" });
        return Ok(json!({ "Status": "pending" }).to_string());
    };
    let index: u64 = request.path.rsplit('/').next().unwrap().parse().unwrap();
    let is_block = request.body.len() == BLOCK && request.header("x-amz-data-length") == "524288";
    require(is_block, INVALID, "a block has 524288 bytes")?;
    require(index < snapshot.gibibytes * 2048, INVALID, "the block is beyond the volume")?;
    require(is_claimed(digest), INVALID, "the checksum does not match")?;
    snapshot.blocks.insert(index, digest);
    if let Some(volume) = &cloud.volume {
        volume.write_all_at(request.body, index * BLOCK as u64).unwrap();
    }
    Ok("{}".to_owned())
}

fn start(cloud: &mut Cloud, name: &str, input: Value) -> Answer {
    let known =
        ["ClientToken", "Description", "Encrypted", "KmsKeyArn", "Tags", "Timeout", "VolumeSize"];
    require(
        input.as_object().unwrap().keys().all(|key| known.contains(&&**key)),
        INVALID,
        "a field",
    )?;
    let (token, gibibytes) =
        (input["ClientToken"].as_str().unwrap(), input["VolumeSize"].as_u64().unwrap());
    require(token.len() <= 64 && gibibytes >= 1, INVALID, "the token or the size")?;
    require(
        (10..=4320).contains(&input["Timeout"].as_u64().unwrap_or(60)),
        INVALID,
        "the timeout",
    )?;
    let (encrypt, key) =
        (input["Encrypted"] == true, input["KmsKeyArn"].as_str().map(str::to_owned));
    let is_usable =
        |key: &String| encrypt && key.contains(&format!(":kms:{name}:")) && key.contains(":key/");
    require(key.iter().all(is_usable), INVALID, "the key must be the ARN of one in this region")?;
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let tags = input["Tags"].as_array().into_iter().flatten();
    let tags =
        check_tags(tags.map(|it| (word(&it["Key"]), word(&it["Value"]))).collect(), INVALID)?;

    let (id, age) = (cloud.new_id("snap"), Age::new(cloud.lag, None));
    let (region, fingerprint) = (cloud.region(name), input.to_string());
    let (first, given) =
        region.tokens.entry(token.into()).or_insert((fingerprint.clone(), id.clone())).clone();
    if first != fingerprint {
        return Err(Refusal(409, "ConflictException", "the token had other parameters".into()));
    }
    if given == id {
        let (started, key) = (Timestamp::now(), region.key(encrypt, key));
        let snapshot = Snapshot {
            description: input["Description"].as_str().unwrap_or_default().to_owned(),
            state: "pending",
            started,
            gibibytes,
            key,
            tags,
            age,
            ..Snapshot::default()
        };
        region.snapshots.insert(id, snapshot);
    }
    Ok(json!({ "SnapshotId": given, "BlockSize": BLOCK, "Status": "pending" }).to_string())
}
