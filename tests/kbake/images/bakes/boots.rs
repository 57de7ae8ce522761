//! The shared image, booted as a local machine would and as EC2 would.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::kubelet::{API_PORT, assert_runs_a_pod, assert_runs_a_pod_with};
use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::guest::{Guest, MAC, SERVERS};
use crate::images::rig::shell;
use crate::images::rig::site::Site;
use crate::support::Run;
use crate::support::cluster::Cluster;

/// Each line holds on a node of today.
const A_NODE: &str = r#"
test -z "$(dpkg --audit)"
apt-get check
test -z "$(swapon --show)"
test -d /sys/module/overlay -a -d /sys/module/br_netfilter
test "$(sysctl -n net.bridge.bridge-nf-call-ip{,6}tables net.ipv4.ip_forward vm.overcommit_memory kernel.panic{,_on_oops} fs.inotify.max_user_{instances,watches} | xargs)" = "1 1 1 1 10 1 8192 524288"
test "$(cat /sys/module/nvme_core/parameters/io_timeout 2>/dev/null || grep -o 'io_timeout=[0-9]*' /proc/cmdline | cut -d= -f2)" = 4294967295
lsinitramfs /initrd.img | grep /ena.ko
grep 'open files *1048576 *1048576' "/proc/$(pidof containerd)/limits"
test "$(containerd config dump | grep -c -e 'SystemdCgroup = true' -e 'sandbox_image = "registry.k8s.io/pause:3.10"')" = 3
test "$(systemctl is-enabled apt-daily.timer apt-daily-upgrade.timer | xargs)" = "masked masked"
sshd -T | grep -x 'passwordauthentication no'
chronyc -n sources | grep 169.254.169.123
ip link add one type veth peer two
udevadm settle
udevadm info /sys/class/net/one | grep 90-kubernetes.link
update-grub
grep 'console=ttyS0' /boot/grub/grub.cfg
"#;

/// What OpenStack, GCE and Azure need of a guest. Each of the last two is then acted, for chrony's sake.
const FIT_FOR_CLOUDS: &str = r#"
{ lsinitramfs /initrd.img; cat /lib/modules/*/modules.builtin; } | tr - _ >/tmp/early
for module in hv_vmbus hv_storvsc pci_hyperv nvme virtio_blk virtio_scsi; do grep "/$module.ko" /tmp/early; done
modinfo --field name gve hv_netvsc hv_utils isofs mana udf vfat
test -z "$(grep -r ^datasource_list /etc/cloud/cloud.cfg*)"
ls /usr/lib/python3/dist-packages/cloudinit/sources/DataSource{Azure,ConfigDrive,GCE,OpenStack}.py
command -v eject openssl | wc -l | grep -x 2
test -e /etc/chrony/conf.d/kbake-cloud.conf -a ! -s /etc/chrony/conf.d/kbake-cloud.conf
touch /tmp/product
mount --bind /tmp/product /sys/class/dmi/id/product_name
echo "Google Compute Engine" >/tmp/product
systemctl restart chrony
chronyc -n sources | grep 169.254.169.254
echo "Virtual Machine" >/tmp/product
systemctl restart chrony
mount -t tmpfs none /sys/class/ptp
mkdir /sys/class/ptp/ptp0 /sys/class/ptp/ptp1
echo hyperv >/sys/class/ptp/ptp1/clock_name
/usr/local/lib/kbake/choose-clock
chronyd -p | grep '^refclock PHC /dev/ptp1 '
"#;

/// Nothing was imported, and containerd's blobs are the image's own files, also after it has tidied up.
const STORED_ONCE: &str = r#"
test -z "$(journalctl -b -o cat _SYSTEMD_UNIT=kbake-import-images.service)"
ctr -n k8s.io leases create --id tidy
ctr -n k8s.io leases delete --sync tidy
cd /var/lib/kbake/images/blobs/sha256
for blob in *; do test "$blob" -ef "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256/$blob"; done
"#;

const PREFLIGHT: &str = r#"
cat >/tmp/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.2.15}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.32.3
END
kubeadm init phase preflight --config /tmp/kubeadm.yaml
"#;

#[test]
fn by_bios_on_virtio_it_passes_preflight_becomes_ready_and_runs_a_pod() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (cluster, mut guest) = (Cluster::start(), Guest::new(baked));
    let seeded = guest.seeded(json!({}));
    guest.boot(&seeded, &[(API_PORT, cluster.port)]);
    guest.ssh("sudo -n true").succeeds();
    guest.assert_healthy();
    guest.run(A_NODE);

    let pinned =
        guest.run(r#"ctr -n k8s.io images list -q 'labels."io.cri-containerd.pinned"==pinned'"#);
    assert_eq!(baked.image.preloaded_images.len(), 13);
    for name in &baked.image.preloaded_images {
        assert!(pinned.lines().any(|line| line == name), "no {name} in {pinned}");
    }
    guest.run(PREFLIGHT);
    assert_runs_a_pod(&guest, &cluster, "");
    assert_runs_a_pod_with("crun", &guest, &cluster);
    // Each runtime keeps the state of a pod's sandbox and container in a file of its own name.
    let states = "cd /run/containerd/runc/k8s.io; ls */state.json | wc -l; ls */status | wc -l";
    assert_eq!(guest.run(states), "2\n2\n");
    guest.run(STORED_ONCE);
    guest.run(FIT_FOR_CLOUDS);
}

/// Serves `values`, and a listing for each folder above them, as EC2's metadata service does.
fn metadata_service(values: &[(&str, &str)]) -> Site {
    let mut files = BTreeMap::<String, BTreeSet<String>>::new();
    for (path, value) in values {
        files.entry((*path).into()).or_default().insert((*value).into());
        for (slash, _) in path.match_indices('/') {
            let name = path[slash + 1..].split_inclusive('/').next().unwrap();
            let name = if path[..slash].ends_with("public-keys") { "0=test" } else { name };
            files.entry(path[..=slash].into()).or_default().insert(name.into());
        }
    }
    let site = Site::start();
    site.put("/latest/api/token", "a-token");
    site.otherwise(move |path| {
        let name = path.splitn(3, '/').nth(2)?;
        let lines = files.get(name).or_else(|| files.get(&format!("{name}/")))?;
        Some(Vec::from_iter(lines.clone()).join("\n").into())
    });
    site
}

#[test]
fn by_uefi_on_nvme_it_takes_its_key_name_and_user_data_from_ec2() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let mut guest = Guest::new(baked);
    let user_data = json!({
        "runcmd": [["touch", "/run/user-data-ran"]],
        // Any `mounts:` brings back cloud-init's own mount of the instance store on /mnt.
        "mounts": [["ephemeral7", "/srv"]],
        "write_files": [{ "path": "/etc/default/kbake", "content": format!("EC2_METADATA_URL=http://{SERVERS}\n") }],
    });
    let card = |name| format!("meta-data/network/interfaces/macs/{MAC}/{name}");
    let late_card = |name| format!("meta-data/network/interfaces/macs/{LATE_MAC}/{name}");
    let service = metadata_service(&[
        ("user-data", &format!("#cloud-config\n{user_data}")),
        (
            "dynamic/instance-identity/document",
            r#"{"region": "eu-west-1", "availabilityZone": "eu-west-1a"}"#,
        ),
        ("meta-data/instance-id", "i-0123456789abcdef0"),
        ("meta-data/local-hostname", "ip-10-0-2-15.eu-west-1.compute.internal"),
        ("meta-data/placement/availability-zone", "eu-west-1a"),
        ("meta-data/public-keys/0/openssh-key", &guest.public_key()),
        ("meta-data/block-device-mapping/ephemeral0", "vda"),
        ("meta-data/block-device-mapping/ephemeral1", "vdb"),
        ("meta-data/block-device-mapping/ebs1", "vdb"),
        (&card("device-number"), "0"),
        (&card("local-ipv4s"), "10.0.2.15"),
        (&late_card("device-number"), "1"),
        (&late_card("local-ipv4s"), "10.0.3.15"),
        (&late_card("subnet-ipv4-cidr-block"), "10.0.3.0/24"),
    ]);
    shell(guest.path(), "mkfs.ext3 -q store.img 32M; truncate -s 32M volume.img");
    let uuid = "ec2e1916-9099-7caf-fd21-012345abcdef";
    let machine = format!(
        "-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd
         -drive if=none,id=root,cache=unsafe,file=root.qcow2 -device nvme,drive=root,serial=vol0
         -drive if=virtio,format=raw,file=store.img -drive if=virtio,format=raw,file=volume.img
         -smbios type=1,serial={uuid},uuid={uuid}"
    );
    guest.boot(&machine, &[(80, service.port)]);
    guest.assert_healthy();

    let found = guest.run(
        "test -d /sys/firmware/efi -a -e /run/user-data-ran
         cloud-id; hostname; findmnt -no SOURCE /; findmnt -rno SOURCE,TARGET | grep ' /mnt'",
    );
    assert_eq!(found, "aws\nip-10-0-2-15\n/dev/nvme0n1p3\n/dev/vda /mnt/disks/ssd0\n");
    shell(guest.path(), "cmp -n 32M volume.img /dev/zero");
    let requests = service.requests("meta-data");
    assert!(
        requests.iter().all(|request| request.headers["x-aws-ec2-metadata-token"] == "a-token")
    );
    assert_ignores_a_late_card(&guest);
}

/// The card that a CNI plugin has EC2 attach.
const LATE_MAC: &str = "52:54:00:12:34:57";

fn assert_ignores_a_late_card(guest: &Guest) {
    let network =
        "ip route show table all | sed 's/expires [0-9]*sec//'; ip rule; ls /etc/systemd/network";
    let before = guest.run(network);
    guest.monitor("netdev_add user,id=late,restrict=on,net=10.0.3.0/24");
    guest.monitor(&format!("device_add virtio-net-pci,netdev=late,mac={LATE_MAC}"));
    // udev would start cloud-init's hotplug service.
    guest.run(&format!(
        "timeout 60 sh -c 'until ip link | grep {LATE_MAC}; do sleep 1; done'
         udevadm settle; sleep 3
         while systemctl is-active cloud-init-hotplugd.service | grep -E '^activ'; do sleep 1; done
         test \"$(systemctl show -P ExecMainPID cloud-init-hotplugd.service)\" = 0"
    ));
    assert_eq!(guest.run(network), before);

    // What cloud-init does on EC2 unless it is told not to.
    guest.run(
        "hook='cloud-init devel hotplug-hook --subsystem net'; $hook enable
         card=$(realpath $(dirname $(grep -l ':57$' /sys/class/net/*/address)))
         $hook handle --udevaction add --devpath ${card#/sys}",
    );
    assert_ne!(guest.run(network), before);
}
