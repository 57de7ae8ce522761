//! What a node does at boot with its disks and its bootstrap script.

use kbake_common::digest::Digest;
use serde_json::json;

use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::guest::{Guest, SERVERS};
use crate::images::rig::shell;
use crate::images::rig::site::{Fault, Site};

const MAKE_DISKS: &str = "
truncate -s 32M {blank,lvm,table,luks,unnamed,ec2,gce,persistent}.img
mkdir files && echo survives >files/data
mkfs.ext4 -q -d files good.img 32M
mkfs.ext4 -q -d files -L kbake-scratch corrupt.img 32M
printf 'clri <2>\\nssv state 2\\n' | debugfs -w corrupt.img
printf key | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 luks.img -
cp corrupt.img theirs.img && e2label theirs.img theirs
head -c 32M /dev/urandom >raw.img
sgdisk -n 1 table.img
mkfs.fat -C fat.img 8192
cp good.img headless.img && dd if=/dev/zero of=headless.img bs=4k count=1 conv=notrunc
cp good.img newer.img && debugfs -w -R 'feature FEATURE_R29' newer.img
sha256sum {luks,table,fat,unnamed,headless,newer}.img >untouched
";
const VIRTIO: [&str; 13] = [
    "blank", "good", "corrupt", "luks", "table", "fat", "unnamed", "ec2", "lvm", "headless",
    "newer", "theirs", "raw",
];
const SCRATCH: &str = "virtio-blank virtio-missing virtio-good virtio-corrupt virtio-luks virtio-table virtio-fat virtio-newer virtio-theirs virtio-raw";
/// QEMU can give a disk GCE's names, but not EC2's.
const GCE: &str = "-drive if=none,id=gce,format=raw,file=gce.img -device virtio-scsi-pci \
                   -device scsi-hd,drive=gce,vendor=Google,product=EphemeralDisk,device_id=local-ssd-0";
const EC2: &str = "udevadm settle; cp -P /dev/disk/by-id/virtio-ec2 /dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_AWS0";
const PERSISTENT: &str = "virtio-blk-pci,drive=persistent,serial=persistent";

/// Each mount below /mnt, with its disk's serial and its files.
const MOUNTS: &str = r#"
findmnt -rno TARGET,SOURCE | grep ^/mnt | sort | while read -r target source; do
    echo "$target" $(cat "/sys/block/${source#/dev/}/serial") $(ls "$target" | grep -v lost)
done"#;

fn disks<'a>(names: impl Iterator<Item = &'a &'a str>) -> String {
    let disk = |name| {
        format!(
            " -drive if=none,id={name},format=raw,file={name}.img -device virtio-blk-pci,drive={name},serial={name}"
        )
    };
    names.map(disk).collect::<String>()
        + " -drive if=none,id=persistent,format=raw,file=persistent.img "
        + GCE
}

#[test]
#[ignore = "test-full"]
fn disks_and_the_bootstrap_script_are_handled_as_documented() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (mut guest, site) = (Guest::new(baked), Site::start());
    shell(guest.path(), MAKE_DISKS);
    let script = |word| format!("#!/bin/sh\necho {word} >>/var/log/bootstrapped\n");
    site.put("/boot", script("first"));
    site.spoil("/boot", &[Fault::Status(503), Fault::Cut]);
    let settings = format!(
        "SCRATCH_DISKS=\"{SCRATCH}\"\r\nPERSISTENT_DISK=virtio-persistent\r\n\
         BOOTSTRAP_URL=http://{SERVERS}/boot?a=$(reboot)&b=[1]\r\nBOOTSTRAP_SHA256={}\r\n",
        Digest::of(script("first")).hex()
    );
    let seeded = guest.seeded(json!({ "bootcmd": [EC2], "write_files": [{ "path": "/etc/default/kbake", "content": settings }] }));
    // The root is the first disk in the firmware's order only if it is named so.
    let seeded = seeded.replace("if=virtio,cache", "if=none,id=root,cache")
        + " -device virtio-blk-pci,drive=root,bootindex=0";

    guest.boot(
        &format!("{seeded}{} -device {PERSISTENT}", disks(VIRTIO.iter())),
        &[(80, site.port)],
    );
    guest.assert_healthy();
    assert_eq!(
        guest.run(MOUNTS),
        "/mnt/disks/ssd0 blank\n/mnt/disks/ssd10 ec2\n/mnt/disks/ssd11\n/mnt/disks/ssd2 good data\n\
         /mnt/disks/ssd3 corrupt\n/mnt/disks/ssd9 raw\n/mnt/master-pd persistent\n"
    );
    guest.run(
        "timeout 120 sh -c 'until grep first /var/log/bootstrapped; do sleep 1; done'
         export BOOTSTRAP_URL=http://10.0.2.100/boot BOOTSTRAP_SHA256=00
         timeout 12 /usr/local/lib/kbake/bootstrap | grep 'should be 00'
         touch /mnt/disks/ssd{0,11}/kept /mnt/master-pd/etcd
         pvcreate /dev/disk/by-id/virtio-lvm
         sed -i 's/virtio-missing/virtio-lvm/' /etc/default/kbake
         umount /mnt/disks/ssd9

         mount='/usr/local/lib/kbake/persistent-disk mount'
         PERSISTENT_DISK=virtio-persistent $mount
         test \"$(grep -c master-pd /proc/mounts)\" = 1
         umount /mnt/master-pd
         PERSISTENT_DISK=virtio-luks $mount | grep 'holds crypto_LUKS'
         PERSISTENT_DISK=virtio-headless $mount | grep 'has data but no file system'
         PERSISTENT_DISK=virtio-good $mount | grep 'in use elsewhere'",
    );
    guest.power_off();

    // Every device name changes, a program such as Ceph has taken one disk for its raw data, and
    // the persistent disk comes late.
    shell(guest.path(), "head -c 32M /dev/urandom >raw.img; sha256sum raw.img >>untouched");
    guest.boot(&format!("{seeded}{}", disks(VIRTIO.iter().rev())), &[(80, site.port)]);
    let waiting = guest.run(
        "timeout 300 sh -c 'until systemctl -q is-active kbake-await-disk; do sleep 1; done'
         cat /var/log/bootstrapped; systemctl is-active containerd kubelet kbake-bootstrap || true
         journalctl -b -o cat -u kbake-scratch-disks | grep -o 'it holds .*'",
    );
    assert_eq!(
        waiting,
        "first\ninactive\ninactive\ninactive\n\
         it holds LVM2_member\nit holds crypto_LUKS\nit holds a partition table\nit holds vfat\nit holds unchecked ext4\n\
         it holds broken ext4\nit holds data with no known signature\n"
    );
    guest.monitor(&format!("device_add {PERSISTENT}"));
    guest.run("timeout 300 sh -c 'until systemctl is-active containerd && systemctl show -P NRestarts kubelet | grep -vx 0; do sleep 2; done'");
    assert_eq!(
        guest.run(MOUNTS),
        "/mnt/disks/ssd0 blank kept\n/mnt/disks/ssd10 ec2\n/mnt/disks/ssd11 kept\n\
         /mnt/disks/ssd2 good data\n/mnt/disks/ssd3 corrupt\n/mnt/master-pd persistent etcd\n"
    );
    guest
        .run("timeout 120 sh -c 'until [ $(wc -l </var/log/bootstrapped) = 2 ]; do sleep 1; done'");
    assert_leaves_other_disks_alone(&guest, &site);
    shell(guest.path(), "sha256sum -c untouched");
    // The attempt to repair this one has written to it, but it has not been formatted.
    assert_eq!(shell(guest.path(), "e2label theirs.img"), "theirs\n");
}

/// Runs the script again with a blank disk that looks first like GCE's local SSD, and then like a
/// volume that was attached to a Xen instance under the name of instance store.
fn assert_leaves_other_disks_alone(guest: &Guest, site: &Site) {
    site.put("/latest/meta-data/block-device-mapping/", "ephemeral0");
    site.put("/latest/meta-data/block-device-mapping/ephemeral0", "sdc");
    guest.run(&format!(
        "scratch=/usr/local/lib/kbake/scratch-disks blank=$(readlink -f /dev/disk/by-id/virtio-unnamed)
         ln -s $blank /dev/disk/by-id/google-local-ssd-7
         SCRATCH_DISCOVERY=no $scratch
         rm /dev/disk/by-id/google-local-ssd-7
         ln -s $blank /dev/xvdc
         EC2_METADATA_URL=http://{SERVERS} $scratch 2>&1 | grep 'leaving /dev/xvdc alone'
         cmp --bytes 32M $blank /dev/zero"
    ));
}
