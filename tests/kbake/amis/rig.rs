//! A small image to publish, and what must hold once it is.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kbake_common::digest::Digest;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stand_in::{BLOCK, Image, Snapshot, StandIn};
use crate::images::rig::shell;
use crate::support::{folder, result, write};
use crate::transfers::rig::{kbake, noise};

pub(crate) const EU: &str = "eu-west-1";
pub(crate) const US: &str = "us-east-1";
pub(crate) const ASIA: &str = "ap-south-1";
pub(super) const FRIEND: &str = "210987654321";
/// The blocks of a [`Sample`] that are in use. 8 and 9 are a hole, and 32 is short.
pub(super) const USED: [usize; 6] = [0, 1, 2, 8, 9, 32];
const SIZE: usize = 32 * BLOCK + 1024;

/// It is made once, because each file system has a random UUID and equal samples must have equal digests.
static ROOT: LazyLock<Vec<u8>> = LazyLock::new(|| root_with_shadow("root:*:20000:0:99999:7:::"));

/// An ext4 of 256 KiB that holds only `/etc/shadow`, which every publish reads.
fn root_with_shadow(line: &str) -> Vec<u8> {
    let work = folder();
    write(work.path().join("root/etc/shadow"), format!("{line}\n"));
    shell(
        work.path(),
        "PATH=$PATH:/usr/sbin:/sbin mke2fs -q -t ext4 -O ^has_journal -d root root.ext4 256k",
    );
    fs_err::read(work.path().join("root.ext4")).unwrap()
}

/// An image's folder with a disk of 16 MiB, and a cache to go with it.
pub(crate) struct Sample(TempDir);

impl Sample {
    pub(crate) fn new(seed: u64, kubernetes: &str, created: &str) -> Self {
        let sample = Self(folder());
        let disk = std::fs::File::create(sample.disk()).unwrap();
        // What lies in block 20 is a deleted file.
        for (start, length) in [(0, 4096), (2 * BLOCK - 9, 10), (20 * BLOCK, 99), (SIZE - 99, 99)] {
            disk.write_all_at(&noise(seed, length), start as u64).unwrap();
        }
        disk.write_all_at(&ROOT, BLOCK as u64).unwrap();
        let used = [0..2 * BLOCK + 1, 8 * BLOCK + 5..10 * BLOCK, SIZE - 99..SIZE];
        let digest = Digest::of_file(&sample.disk()).unwrap().0;
        let image = json!({
            "format": 1, "kbake": "0.1.0", "created": created, "distro": "trixie",
            "architecture": "amd64", "kernel": "6.12.0", "user": "admin", "preloaded_images": [],
            "kubernetes": { "version": kubernetes },
            "runtime": { "name": "containerd", "version": "1.7.24" },
            "hardware": { "boot_modes": ["bios", "uefi"], "ena": true, "nvme": true, "imdsv2": true },
            "disk": { "file": "disk.raw", "size": SIZE, "digest": digest, "root": BLOCK..SIZE, "used": used },
        });
        write(sample.folder().join("image.json"), image.to_string());
        sample
    }

    pub(crate) fn any() -> Self {
        Self::new(1, "v1.32.3", "2026-01-02T03:04:05Z")
    }

    /// The same, as if it had been baked for `architecture` with Secure Boot.
    pub(crate) fn signed_for(self, architecture: &str) -> Self {
        self.edit(|image| {
            (image["architecture"], image["secure_boot"]) = (json!(architecture), json!(true));
            if architecture == "arm64" {
                image["hardware"]["boot_modes"] = json!(["uefi"]);
            }
        });
        self
    }

    /// The same, as if a script of the bake had given root a password.
    pub(crate) fn with_root_password(self) -> Self {
        let disk = std::fs::File::options().write(true).open(self.disk()).unwrap();
        disk.write_all_at(&root_with_shadow("root:$6$salt$hash:20000::::::"), BLOCK as u64)
            .unwrap();
        self.edit(|image| {
            image["disk"]["digest"] = json!(Digest::of_file(&self.disk()).unwrap().0)
        });
        self
    }

    /// An image of 2015, which has neither ENA, NVMe nor UEFI.
    pub(super) fn old() -> Self {
        let sample = Self::new(2, "v1.1.2+3085895", "2015-11-20T00:00:00Z");
        let hardware =
            json!({ "boot_modes": ["bios"], "ena": false, "nvme": false, "imdsv2": false });
        sample.edit(|image| image["hardware"] = hardware);
        sample
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn disk(&self) -> PathBuf {
        self.folder().join("disk.raw")
    }

    pub(super) fn journals(&self) -> PathBuf {
        self.folder().join("cache/journals")
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs_err::read(self.folder().join(name)).unwrap()).unwrap()
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut image = self.json("image.json");
        change(&mut image);
        write(self.folder().join("image.json"), image.to_string());
    }

    pub(super) fn publish(&self, aws: &StandIn, regions: &[&str]) -> Command {
        let mut command = ami(aws, "publish", regions);
        command.arg(self.folder()).env("KBAKE_CACHE_DIR", self.folder().join("cache"));
        command
    }

    /// The digest that EBS must have for each of `indexes`.
    pub(super) fn blocks(&self, indexes: impl IntoIterator<Item = usize>) -> BTreeMap<u64, Digest> {
        let mut disk = fs_err::read(self.disk()).unwrap();
        disk.extend(vec![0; BLOCK]);
        indexes
            .into_iter()
            .map(|it| (it as u64, Digest::of(&disk[it * BLOCK..][..BLOCK])))
            .collect()
    }

    /// Each region has one image, with this disk, and one snapshot, as `amis.json` says.
    #[track_caller]
    pub(super) fn assert_published(&self, aws: &StandIn, regions: &[&str]) {
        let (written, blocks) = (self.json("amis.json"), self.blocks(USED));
        for region in regions {
            let (image, snapshot) = sole(aws, region);
            assert_eq!((image.state, snapshot.state), ("available", "completed"), "{region}");
            assert_eq!(snapshot.blocks, blocks, "{region}");
            assert_eq!(written["regions"][region]["ami"], aws.amis(region)[0]);
            assert_eq!(written["regions"][region]["snapshot"], image.snapshot);
        }
        assert_eq!(fs_err::read_dir(self.journals()).map_or(0, Iterator::count), 0);
    }
}

pub(super) fn ami(aws: &StandIn, verb: &str, regions: &[&str]) -> Command {
    let mut command = kbake("ami");
    aws.point(&mut command).args([verb, "--region", &regions.join(",")]);
    command
}

/// A region's only image and only snapshot.
#[track_caller]
pub(super) fn sole(aws: &StandIn, region: &str) -> (Image, Snapshot) {
    let (mut images, mut snapshots) =
        aws.with(region, |it| (it.images.clone(), it.snapshots.clone()));
    assert_eq!((images.len(), snapshots.len()), (1, 1), "{region}: {images:#?} {snapshots:#?}");
    (images.pop_first().unwrap().1, snapshots.pop_first().unwrap().1)
}

pub(super) fn kms_key(region: &str, id: &str) -> String {
    format!("arn:aws:kms:{region}:123456789012:key/{id}")
}

/// The state of each region, in the order of their names.
#[track_caller]
pub(super) fn states(command: &mut Command, code: i32) -> Vec<String> {
    let result = result(command, code);
    let regions = BTreeMap::from_iter(result["regions"].as_object().unwrap());
    regions.values().map(|region| region["state"].as_str().unwrap().to_owned()).collect()
}
