//! A real node on the smallest disk, in each format. `bake/src/formats` tests the formats' edges.

use std::sync::LazyLock;

use kbake_common::size::{GIB, MIB};
use serde_json::{Value, json};

use super::verdicts::{failed, verify};
use super::{shared_folder, trixie, turn};
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{folder, shell, write};
use crate::support::{Run, kbake};

/// Take a [`turn`] first.
static FITTED: LazyLock<Baked> = LazyLock::new(|| {
    let output = shared_folder("fitted");
    let formats = "--format=ova,gce,vhd,qcow2-compressed,raw.zst";
    trixie::bake(&output).args(["--size=FIT", formats]).succeeds();
    Baked::open(&output)
});

#[test]
fn a_fitted_disk_has_little_more_than_its_files_and_room_to_grow() {
    let (_turn, baked) = (turn(), &*FITTED);
    let disk = &baked.image.disk;
    let used: u64 = disk.used.iter().map(|range| range.end - range.start).sum();
    assert!((64 * MIB..96 * MIB).contains(&(disk.size - used)), "{used} of {}", disk.size);
    assert!(baked.shell("sgdisk -v disk.raw").contains("No problems found"));
    let summary = baked.shell(&format!("dumpe2fs -h {} | tr -s ' '", baked.root()));
    // That many blocks describe the groups of 2 TiB.
    assert!(
        summary.contains("journal size: 64M") && summary.contains("GDT blocks: 255"),
        "{summary}"
    );

    let again = || {
        let mut bake = trixie::bake(&baked.folder);
        bake.arg("--dry-run").arg("--lock").arg(&baked.folder);
        bake
    };
    again().succeeds();
    again().arg("--size=8GiB").fails(2, &["--size: the lock has fit, and the request has 8 GiB"]);
}

#[test]
fn each_format_is_listed_and_its_real_reader_finds_the_disk() {
    let (_turn, baked, work) = (turn(), &*FITTED, folder());
    let description: Value = serde_json::from_str(&baked.shell("cat image.json")).unwrap();
    let mut names = Vec::new();
    for listed in description["formats"].as_array().unwrap() {
        let [file, digest] = ["file", "digest"].map(|key| listed[key].as_str().unwrap());
        assert_eq!(baked.shell(&format!("stat -c %s {file}")).trim(), listed["size"].to_string());
        baked.shell(&format!("grep -x '{}  {file}' SHA256SUMS", &digest[7..]));
        names.push(listed["format"].as_str().unwrap());
    }
    assert_eq!(names, ["raw.zst", "qcow2-compressed", "vhd", "gce", "ova"]);

    baked.shell(&format!(
        "sha256sum -c SHA256SUMS; work='{}'
         zstd -dc disk.raw.zst | cmp - disk.raw
         qemu-img check disk.qcow2; qemu-img compare disk.raw disk.qcow2
         qemu-img compare -F vpc disk.raw disk.vhd
         tar -C $work -xSzf disk.gce.tar.gz; qemu-img compare disk.raw $work/disk.raw
         tar -C $work -xf disk.ova; qemu-img check $work/disk.vmdk; qemu-img compare disk.raw $work/disk.vmdk",
        work.path().display()
    ));
}

#[test]
fn a_folder_without_the_raw_disk_is_verified_and_compared() {
    let (_turn, baked, copy) = (turn(), &*FITTED, folder());
    baked.shell(&format!("cp image.json disk.raw.zst '{}'", copy.path().display()));
    write(copy.path().join("disk.qcow2"), "the user's own");
    kbake().arg("diff").arg(&baked.folder).arg(copy.path()).succeeds();
    // The checks of the disk have passed if it comes to a boot.
    let failures = failed(&verify(copy.path(), &["--timeout=1s"], 1));
    assert!(failures.starts_with("first boot: it comes up: it had not finished"), "{failures}");
    assert_eq!(
        shell(copy.path(), "ls -A"),
        "disk.qcow2\ndisk.raw.zst\nimage.json\nverify-failed.json\n"
    );

    shell(copy.path(), "truncate -s 100M disk.raw.zst");
    kbake().arg("verify").arg(copy.path()).fails(2, &["disk.raw.zst", "fetch it again"]);
}

/// Replaces the guest's root with a volume of 12 GiB, on top of what `unpack` gives as `disk`.
fn attach(guest: &Guest, unpack: &str, format: &str) {
    let script = format!(
        "image='{}'; {unpack}; rm root.qcow2; qemu-img create -f qcow2 -F {format} -b disk root.qcow2 12G",
        FITTED.folder.display()
    );
    shell(guest.path(), &script);
}

#[track_caller]
fn assert_grows(guest: &Guest) {
    let script = "cloud-init status --wait >&2; findmnt --bytes --noheadings --output SIZE /";
    let size: u64 = guest.ssh(script).succeeds().trim().parse().unwrap();
    assert!(size > 11 * GIB, "{size}");
}

#[test]
#[ignore = "test-full"]
fn each_clouds_format_boots_and_grows() {
    let _turn = turn();
    for (unpack, format) in [
        ("zstd -d $image/disk.raw.zst -o disk", "raw"),
        ("ln -s $image/disk.qcow2 disk", "qcow2"),
        ("ln -s $image/disk.vhd disk", "vpc"),
        ("tar -xSzf $image/disk.gce.tar.gz; mv disk.raw disk", "raw"),
    ] {
        let mut guest = Guest::new(&FITTED);
        attach(&guest, unpack, format);
        let options = guest.seeded(json!({}));
        guest.boot(&options, &[]);
        assert_grows(&guest);
    }
}

#[test]
#[ignore = "test-full"]
fn the_ova_boots_on_vmwares_devices_and_takes_its_properties() {
    let (_turn, mut guest) = (turn(), Guest::new(&FITTED));
    attach(&guest, "tar -xf $image/disk.ova; mv disk.vmdk disk", "vmdk");
    let namespace = "http://schemas.dmtf.org/ovf/environment/1";
    let environment = format!(
        r#"<Environment xmlns="{namespace}" xmlns:oe="{namespace}"><PropertySection>
           <Property oe:key="instance-id" oe:value="node"/><Property oe:key="hostname" oe:value="appliance"/>
           <Property oe:key="public-keys" oe:value="{}"/><Property oe:key="user-data" oe:value=""/>
           </PropertySection></Environment>"#,
        guest.public_key()
    );
    write(guest.path().join("ovf-env.xml"), environment);
    shell(guest.path(), "genisoimage -quiet -r -V 'OVF ENV' -o properties.iso ovf-env.xml");

    guest.card = "vmxnet3";
    let options = "-device pvscsi -drive if=none,id=root,cache=unsafe,file=root.qcow2 -device scsi-hd,drive=root,bootindex=0
                   -drive if=none,id=cd,media=cdrom,file=properties.iso -device piix4-ide,id=ata -device ide-cd,bus=ata.0,drive=cd";
    guest.boot(options, &[]);
    assert_grows(&guest);
    let drivers = guest.ssh("hostname; ls /sys/module").succeeds();
    assert!(
        drivers.starts_with("appliance\n")
            && drivers.contains("vmxnet3")
            && drivers.contains("vmw_pvscsi")
    );
}
