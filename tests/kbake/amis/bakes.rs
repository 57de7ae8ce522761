//! The snapshot of a real image, as an encrypted volume shows it: with noise where nothing was written.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use kbake_common::image::Firmware;
use serde_json::json;
use tempfile::TempDir;

use super::rig::{EU, ami, sole};
use super::stand_in::{BLOCK, StandIn};
use crate::images::bakes::trixie::IMAGE;
use crate::images::bakes::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::support::trial::Behaviour;
use crate::support::{Run, folder, scratch};
use crate::transfers::rig::noise;

/// The file system's block.
const PAGE: usize = 4096;

/// It has no name, so that its gigabytes are freed however the tests end. Take a turn first.
static VOLUME: LazyLock<File> = LazyLock::new(|| {
    let (aws, volume, output) =
        (StandIn::start(), tempfile::tempfile_in(scratch()).unwrap(), folder());
    aws.state().volume = Some(volume.try_clone().unwrap());
    let mut publish = ami(&aws, "publish", &[EU]);
    publish
        .arg(&IMAGE.folder)
        .arg("--encrypt")
        .arg("--output")
        .arg(output.path().join("amis.json"))
        .succeeds();

    let (puts, (_, snapshot)) = (aws.calls("PutSnapshotBlock"), sole(&aws, EU));
    assert!(snapshot.gibibytes == 8 && puts <= 16_384 / 4, "{puts} puts");
    let noise = noise(1, BLOCK);
    for index in (0..16_384).filter(|index| !snapshot.blocks.contains_key(index)) {
        volume.write_all_at(&noise, index * BLOCK as u64).unwrap();
    }
    volume
});

/// The shared image's folder, with the volume for its disk.
fn attach() -> (TempDir, Baked) {
    let (folder, volume) =
        (folder(), format!("/proc/{}/fd/{}", std::process::id(), VOLUME.as_raw_fd()));
    fs_err::os::unix::fs::symlink(volume, folder.path().join("disk.raw")).unwrap();
    let baked = Baked { folder: folder.path().to_owned(), image: IMAGE.image.clone() };
    (folder, baked)
}

/// The pages of the disk that the host's `dumpe2fs` lists as free, in order.
fn free_pages(baked: &Baked) -> Vec<Range<u64>> {
    let listing = baked.shell(&format!("dumpe2fs {}", baked.root()));
    assert!(listing.lines().any(|line| line.starts_with("Block size:") && line.ends_with(" 4096")));
    let page =
        |number: &str| baked.image.disk.root.start / PAGE as u64 + number.parse::<u64>().unwrap();
    let lists = listing.lines().filter_map(|line| line.strip_prefix("  Free blocks:"));
    let runs = lists.flat_map(|list| list.split([',', ' '])).filter(|run| !run.is_empty());
    runs.map(|run| run.split_once('-').unwrap_or((run, run)))
        .map(|(a, b)| page(a)..page(b) + 1)
        .collect()
}

#[test]
fn the_snapshot_is_the_disk_in_all_that_is_not_free() {
    let (_turn, (_folder, volume)) = (turn(), attach());
    let (disk, free) = (File::open(IMAGE.folder.join("disk.raw")).unwrap(), free_pages(&IMAGE));
    let is_same = |page: u64| {
        let read = |file: &File| {
            let mut bytes = [0; PAGE];
            file.read_exact_at(&mut bytes, page * PAGE as u64).unwrap();
            bytes
        };
        read(&disk) == read(&VOLUME)
    };
    let (end, mut from) = (IMAGE.image.disk.size / PAGE as u64, 0);
    for run in free.iter().chain([&(end..end)]) {
        assert_eq!((from..run.start).find(|&page| !is_same(page)), None);
        from = run.end;
    }
    assert!(free.iter().any(|run| !is_same(run.start.midpoint(run.end))), "there is no noise");

    let table = volume.shell("sgdisk -v disk.raw");
    assert!(table.contains("No problems found"), "{table}");
    volume.shell(&format!("e2fsck -fn {}", volume.root()));
}

#[test]
#[ignore = "test-full"]
fn the_snapshot_boots_and_grows_into_its_noise() {
    let (_turn, (_folder, volume)) = (turn(), attach());
    let mut guest = Guest::new(&volume);
    let seeded = guest.seeded(json!({}));
    guest.boot(&seeded, &[]);
    guest.assert_healthy();
    assert_eq!(guest.run("cat /sys/fs/ext4/vda3/errors_count"), "0\n");
}

#[test]
#[ignore = "test-full"]
fn the_snapshot_passes_its_trial() {
    let (_turn, aws, output) = (turn(), StandIn::start(), folder());
    let volume = tempfile::tempfile_in(scratch()).unwrap();
    volume.set_len(IMAGE.image.disk.size).unwrap();
    aws.state().volume = Some(volume);
    aws.state().behaviour = Behaviour::Boots(Firmware::Uefi);
    let mut publish = ami(&aws, "publish", &[EU]);
    publish
        .arg(&IMAGE.folder)
        .arg("--test")
        .arg("--output")
        .arg(output.path().join("amis.json"))
        .succeeds();
    assert!(sole(&aws, EU).0.tags.contains_key("kbake-tested"));
}
