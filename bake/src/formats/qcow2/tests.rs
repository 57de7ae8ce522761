//! Checks the qcow2 writer's edge cases with `qemu-img`.

use kbake_common::size::{GIB, MIB};

use super::*;
use crate::formats::raw::SECTOR;
use crate::formats::tests::{Sample, noise};

fn converted(sample: &Sample, cluster: u64, compress: bool) -> Digest {
    sample.shell("rm -f disk.qcow2");
    let file = File::create_new(sample.path("disk.qcow2")).unwrap();
    convert(&sample.source(), &file, cluster, compress).unwrap()
}

/// Whether `qemu-img check` and `qemu-img compare` pass.
fn verdicts(sample: &Sample) -> [bool; 2] {
    ["check -f qcow2 disk.qcow2", "compare -f raw -F qcow2 disk.raw disk.qcow2"]
        .map(|call| sample.passes(&format!("qemu-img {call}")))
}

#[track_caller]
fn assert_sound(cluster: u64, size: u64, pieces: &[(u64, &[u8])]) {
    let sample = Sample::new(size, pieces);
    for compress in [false, true] {
        let digest = converted(&sample, cluster, compress);
        assert_eq!(verdicts(&sample), [true, true]);
        assert_eq!(Digest::of_file(&sample.path("disk.qcow2")).unwrap().0, digest);
        sample.assert_restored_from("disk.qcow2");
    }
}

/// Test data in which every sector differs, so that a misplaced one shows. Every third is
/// incompressible.
fn numbered(sectors: u64) -> Vec<u8> {
    let sector = |it: u64| {
        if it.is_multiple_of(3) { noise(it, SECTOR) } else { it.to_le_bytes().repeat(64) }
    };
    (1..=sectors).flat_map(sector).collect()
}

#[test]
fn qemu_accepts_disks_that_end_at_and_beside_every_boundary() {
    assert_sound(CLUSTER, GIB, &[]);
    for boundary in [SECTOR, CLUSTER, 512 * MIB] {
        for size in [boundary - 1, boundary, boundary + 1] {
            assert_sound(CLUSTER, size, &[(0, b"first"), (size - 4, b"last")]);
        }
    }
}

/// With the smallest clusters, a table maps 32 KiB, a block counts 128 KiB, and one cluster of
/// the table of counts covers 8 MiB.
#[test]
fn qemu_accepts_many_tables_and_blocks_of_counts() {
    // The file outgrows its first block of counts within this range.
    for clusters in (246..=251).chain([17_000]) {
        assert_sound(SECTOR, 2 * clusters * SECTOR, &[(0, &numbered(clusters))]);
    }
}

#[test]
fn only_data_is_stored() {
    let sample =
        Sample::new(8 * GIB, &[(100, &noise(1, CLUSTER)), (3 * GIB - 1, b"x"), (7 * GIB, b"y")]);
    let clusters = |compress| {
        converted(&sample, CLUSTER, compress);
        sample.path("disk.qcow2").metadata().unwrap().len() / CLUSTER
    };
    // The header, three clusters of the top tables, three tables below, and the data.
    assert_eq!([clusters(false), clusters(true)], [1 + 3 + 3 + 4, 1 + 3 + 3 + 2]);
}

#[test]
fn qemu_notices_a_wrong_count_and_a_wrong_byte() {
    let sample = Sample::new(MIB, &[(0, b"data")]);
    for (place, expected) in [(3, [false, true]), (5, [true, false])] {
        converted(&sample, CLUSTER, false);
        sample.overwrite("disk.qcow2", place * CLUSTER, &[0; 4]);
        assert_eq!(verdicts(&sample), expected);
    }
}
