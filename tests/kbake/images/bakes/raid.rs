//! The scratch disks as one RAID 0, through a reboot and through the loss of their content.

use serde_json::json;

use super::kubelet::{API_PORT, APP, assert_runs_a_pod};
use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::guest::Guest;
use crate::images::rig::shell;
use crate::support::cluster::Cluster;

const BLANK: &str = "rm -f one.img two.img; truncate -s 512M one.img two.img";
const OTHERS: &str = "
mkdir files && echo survives >files/data
mkfs.ext4 -q -d files good.img 32M
mkfs.fat -C fat.img 8192
truncate -s 32M foreign.img
";
const DISKS: [&str; 5] = ["one", "good", "two", "fat", "foreign"];

/// Each line holds at every boot.
const IN_PLACE: &str = r#"
array=$(findmnt -no SOURCE /mnt/scratch)
test "$(cat /sys/block/${array#/dev/}/md/{level,raid_disks} | xargs)" = "raid0 2"
for folder in /var/lib/containerd /var/lib/kubelet /var/log/pods; do
    test "$(stat -c %d $folder)" = "$(stat -c %d /mnt/scratch)"
done
grep survives /mnt/disks/ssd1/data
test -z "$(journalctl -b -o cat _SYSTEMD_UNIT=kbake-import-images.service)"
"#;

fn boot(guest: &mut Guest, seeded: &str, names: impl Iterator<Item = &'static str>, api: u16) {
    let disk = |name| {
        format!(
            " -drive if=none,id={name},format=raw,file={name}.img -device virtio-blk-pci,drive={name},serial={name}"
        )
    };
    guest.boot(&format!("{seeded}{}", String::from_iter(names.map(disk))), &[(API_PORT, api)]);
    guest.assert_healthy();
    guest.run(IN_PLACE);
}

#[test]
#[ignore = "test-full"]
fn it_holds_the_nodes_data_assembles_again_and_is_made_anew() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (cluster, mut guest) = (Cluster::start(), Guest::new(baked));
    shell(guest.path(), &format!("{BLANK}{OTHERS}"));
    let settings =
        "SCRATCH_RAID=Yes\r\nSCRATCH_DISKS=\"virtio-one virtio-good virtio-two virtio-fat\"\r\n";
    let seeded = guest
        .seeded(json!({ "write_files": [{ "path": "/etc/default/kbake", "content": settings }] }));
    // The root is the first disk in the firmware's order only if it is named so.
    let seeded = seeded.replace("if=virtio,cache", "if=none,id=root,cache")
        + " -device virtio-blk-pci,drive=root,bootindex=0";

    boot(&mut guest, &seeded, DISKS.into_iter(), cluster.port);
    assert_runs_a_pod(&guest, &cluster, "");
    let certificate = "sha256sum /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/config.yaml";
    let identity = guest.run(certificate);
    guest.run(
        "cmp /var/lib/kubelet/pki/kubelet.crt /run/kbake/kubelet-on-root/pki/kubelet.crt
         touch /var/lib/containerd/kept
         mdadm --create /dev/md/theirs --run --force --level=0 --raid-devices=1 /dev/disk/by-id/virtio-foreign
         mdadm --stop /dev/md/theirs
         # From here on the links in /dev/md never come, as if udev were slow to make them.
         sed /SYMLINK/d /lib/udev/rules.d/63-md-raid-arrays.rules >/etc/udev/rules.d/63-md-raid-arrays.rules
         sed -i 's/virtio-fat/& virtio-foreign/' /etc/default/kbake
         systemctl stop kubelet; pkill -x pause",
    );
    guest.power_off();
    shell(guest.path(), "sha256sum fat.img foreign.img >untouched");

    // Every device name changes.
    boot(&mut guest, &seeded, DISKS.into_iter().rev(), cluster.port);
    guest.run("test -e /var/lib/containerd/kept; systemctl stop kubelet; pkill -x pause || true");
    guest.power_off();

    // As after EC2 has stopped and started an instance.
    shell(guest.path(), BLANK);
    boot(&mut guest, &seeded, DISKS.into_iter(), cluster.port);
    assert_eq!(guest.run(certificate), identity);
    guest.run(&format!(
        "test ! -e /var/lib/containerd/kept
         ctr -n k8s.io run --detach {APP} fresh; ctr -n k8s.io tasks list | grep 'fresh.*RUNNING'"
    ));
    assert_imports_a_lost_image(&guest);
    shell(guest.path(), "sha256sum -c untouched");
}

fn assert_imports_a_lost_image(guest: &Guest) {
    guest.run(&format!(
        r#"ctr -n k8s.io images remove --sync {APP}
           mkdir /tmp/slow
           printf '#!/bin/sh\ncase $* in *import*) exec sleep 99;; esac\n' >/tmp/slow/ctr
           chmod +x /tmp/slow/ctr
           PATH=/tmp/slow:$PATH IMPORT_TIMEOUT=1 timeout 16 /usr/local/lib/kbake/import-images containerd |
               grep 'time ran out.*IMPORT_TIMEOUT'
           /usr/local/lib/kbake/import-images containerd
           ctr -n k8s.io images list -q | grep -x {APP}"#
    ));
}
