//! containerd's records of images, blobs and snapshots, as its `core/metadata/buckets.go` and
//! `core/snapshots/storage/bolt.go` lay them out.

use anyhow::Result;
use jiff::Timestamp;
use kbake_common::digest::Digest;

use super::bolt::Bucket;
use super::content::{ContainerImage, Content, StoredBlob};
use super::snapshots::{Snapshot, Snapshots};

/// The schema version of containerd 1.2 to 1.7. Later versions migrate the database when they
/// start.
const DATABASE_VERSION: u64 = 3;
const SNAPSHOTTER: &str = "overlayfs";
/// The kind of a snapshot that is complete and can be built on.
const COMMITTED: u8 = 3;
/// Go counts time from the year 1.
const SECONDS_BEFORE_1970: i64 = 62_135_596_800;

/// The `meta.db` of a containerd that has imported `content` for Kubernetes at `time`, and has
/// unpacked it into `snapshots`.
pub(super) fn database(
    content: &Content,
    snapshots: &Snapshots,
    time: Timestamp,
) -> Result<Vec<u8>> {
    let (mut images, mut blobs) = (Bucket::default(), Bucket::default());
    for image in &content.images {
        for name in &image.names {
            images = images.with_bucket(name, image_record(image, time));
        }
    }
    for (digest, part) in &content.blobs {
        blobs = blobs
            .with_bucket(&digest.to_string(), blob_record(part, snapshots.tops.get(digest), time));
    }
    let namespace = Bucket::default()
        .with_bucket("images", images)
        .with_bucket(
            "snapshots",
            Bucket::default().with_bucket(SNAPSHOTTER, snapshot_records(snapshots, time)),
        )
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

/// `top` is the chain id of the top snapshot, if the blob is an unpacked image's configuration.
fn blob_record(part: &StoredBlob, top: Option<&Digest>, time: Timestamp) -> Bucket {
    // containerd's garbage collector keeps a blob's children only if these labels name them.
    let mut labels = Bucket::default();
    for (number, child) in part.children.iter().enumerate() {
        let key = format!("containerd.io/gc.ref.content.{number}");
        labels = labels.with_value(key, child.to_string());
    }
    if let Some(top) = top {
        labels = labels
            .with_value(format!("containerd.io/gc.ref.snapshot.{SNAPSHOTTER}"), top.to_string());
    }
    dated(time).with_value("size", varint(part.size)).with_bucket("labels", labels)
}

/// The records in `meta.db` that lead from a chain id to a snapshot of the snapshotter.
fn snapshot_records(Snapshots { all, .. }: &Snapshots, time: Timestamp) -> Bucket {
    let mut records = Bucket::default().with_sequence(all.len() as u64);
    for (index, snapshot) in all.iter().enumerate() {
        let mut children = Bucket::default();
        for child in all.iter().filter(|other| other.parent == Some(index)) {
            children = children.with_value(child.chain_id.to_string(), "");
        }
        let mut record = dated(time)
            .with_value("name", name_in_snapshotter(snapshot))
            .with_bucket("children", children)
            .with_bucket("labels", snapshot_labels(snapshot));
        if let Some(parent) = snapshot.parent {
            record = record.with_value("parent", all[parent].chain_id.to_string());
        }
        records = records.with_bucket(&snapshot.chain_id.to_string(), record);
    }
    records
}

/// The snapshotter's own `metadata.db`, which says in which folder each snapshot is.
pub(super) fn snapshotter_database(
    Snapshots { all, .. }: &Snapshots,
    time: Timestamp,
) -> Result<Vec<u8>> {
    // The sequence makes the snapshotter give its own snapshots higher ids.
    let mut records = Bucket::default().with_sequence(all.len() as u64);
    let mut parents = Bucket::default();
    for snapshot in all {
        let (name, files) = (name_in_snapshotter(snapshot), &snapshot.layer.files);
        let mut record = dated(time)
            .with_value("id", unsigned_varint(snapshot.id))
            .with_value("kind", [COMMITTED])
            .with_value("inodes", varint(files.len() as u64))
            .with_value("size", varint(files.values().map(|it| it.file.size()).sum()))
            .with_bucket("labels", snapshot_labels(snapshot));
        if let Some(parent) = snapshot.parent.map(|index| &all[index]) {
            record = record.with_value("parent", name_in_snapshotter(parent));
            let pair = [unsigned_varint(parent.id), vec![0], unsigned_varint(snapshot.id)];
            parents = parents.with_value(pair.concat(), name.as_str());
        }
        records = records.with_bucket(&name, record);
    }
    let schema =
        Bucket::default().with_bucket("snapshots", records).with_bucket("parents", parents);
    Bucket::default().with_bucket("v1", schema).into_database()
}

fn name_in_snapshotter(Snapshot { id, chain_id, .. }: &Snapshot) -> String {
    format!("k8s.io/{id}/{chain_id}")
}

/// With this label, a pull knows that it need not download the layer.
fn snapshot_labels(snapshot: &Snapshot) -> Bucket {
    Bucket::default().with_value("containerd.io/snapshot.ref", snapshot.chain_id.to_string())
}

/// A record with its times, as Go's `Time.MarshalBinary` writes them.
fn dated(time: Timestamp) -> Bucket {
    let (version, nanoseconds, utc) = ([1], [0; 4], (-1i16).to_be_bytes());
    let seconds = (time.as_second() + SECONDS_BEFORE_1970).to_be_bytes();
    let time = [&version[..], &seconds, &nanoseconds, &utc].concat();
    Bucket::default().with_value("createdat", time.clone()).with_value("updatedat", time)
}

/// Go's signed varint, which has the sign in its lowest bit.
fn varint(number: u64) -> Vec<u8> {
    unsigned_varint(number << 1)
}

/// Go's unsigned varint: seven bits to a byte, the lowest first.
fn unsigned_varint(number: u64) -> Vec<u8> {
    let (mut rest, mut bytes) = (number, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}
