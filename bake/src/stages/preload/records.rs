//! containerd's records of images and blobs, as its `core/metadata/buckets.go` lays them out.

use anyhow::Result;
use jiff::Timestamp;

use super::bolt::Bucket;
use super::content::{ContainerImage, Content, StoredBlob};

/// The schema version of containerd 1.2 to 1.7. Later versions migrate the database when they
/// start.
const DATABASE_VERSION: u64 = 3;
/// Go counts time from the year 1.
const SECONDS_BEFORE_1970: i64 = 62_135_596_800;

/// The `meta.db` of a containerd that has imported `content` for Kubernetes at `time`.
pub(super) fn database(content: &Content, time: Timestamp) -> Result<Vec<u8>> {
    let (mut images, mut blobs) = (Bucket::default(), Bucket::default());
    for image in &content.images {
        for name in &image.names {
            images = images.with_bucket(name, image_record(image, time));
        }
    }
    for (digest, part) in &content.blobs {
        blobs = blobs.with_bucket(&digest.to_string(), blob_record(part, time));
    }
    let namespace = Bucket::default()
        .with_bucket("images", images)
        .with_bucket("content", Bucket::default().with_bucket("blob", blobs));
    let schema = Bucket::default()
        .with_value("version", varint(DATABASE_VERSION))
        .with_bucket("k8s.io", namespace);
    Bucket::default().with_bucket("v1", schema).into_database()
}

fn image_record(ContainerImage { target, .. }: &ContainerImage, time: Timestamp) -> Bucket {
    let target = Bucket::default()
        .with_value("digest", target.digest.to_string())
        .with_value("mediatype", target.media_type.as_str())
        .with_value("size", varint(target.size));
    // kubelet's garbage collection spares a pinned image.
    let labels = Bucket::default().with_value("io.cri-containerd.pinned", "pinned");
    dated(time).with_bucket("target", target).with_bucket("labels", labels)
}

fn blob_record(part: &StoredBlob, time: Timestamp) -> Bucket {
    // containerd's garbage collector keeps a blob's children only if these labels name them.
    let mut labels = Bucket::default();
    for (number, child) in part.children.iter().enumerate() {
        let key = format!("containerd.io/gc.ref.content.{number}");
        labels = labels.with_value(&key, child.to_string());
    }
    dated(time).with_value("size", varint(part.size)).with_bucket("labels", labels)
}

/// A record with its times, as Go's `Time.MarshalBinary` writes them.
fn dated(time: Timestamp) -> Bucket {
    let (version, nanoseconds, utc) = ([1], [0; 4], (-1i16).to_be_bytes());
    let seconds = (time.as_second() + SECONDS_BEFORE_1970).to_be_bytes();
    let time = [&version[..], &seconds, &nanoseconds, &utc].concat();
    Bucket::default().with_value("createdat", time.clone()).with_value("updatedat", time)
}

/// Go's signed varint: the sign in the lowest bit, and seven bits to a byte, the lowest first.
fn varint(number: u64) -> Vec<u8> {
    let (mut rest, mut bytes) = (number << 1, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}
