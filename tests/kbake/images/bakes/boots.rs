//! The shared image, booted as a local machine would.

use serde_json::json;

use super::kubelet::{API_PORT, assert_runs_a_pod, assert_runs_a_pod_with};
use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::guest::Guest;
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

/// IPv6 is forwarded, and the address from QEMU's router advertisement is there all the same. The
/// programs for volumes are installed, and nothing runs or listens for them.
const FIT_FOR_CLUSTERS: &str = r#"
test "$(sysctl -n vm.max_map_count net.ipv6.conf.{all,default}.forwarding | xargs)" = "1048576 1 1"
ip -6 address | grep 'inet6 fec0:'
command -v cryptsetup iscsiadm mount.nfs | wc -l | grep -x 3
test -z "$(ss -Hlntu 'sport = 111'; pgrep 'rpc[.b]|iscsid'; lsinitramfs /initrd.img | grep initiatorname)"
systemctl start rpc-statd
rpcinfo -p | grep status
ctr -n k8s.io images list -q | grep '^app.example/app@sha256:'
"#;

/// The bake has done the first boot's work, and nothing that a node needs has gone with it.
const QUICK_TO_BOOT: &str = r#"
test "$(systemctl show -P ConditionResult ldconfig systemd-sysusers systemd-journal-catalog-update | xargs)" = "no no no"
test -z "$(lsmod | grep raid; lsinitramfs /initrd.img | grep hwdb.bin; find /usr/share/locale /usr/share/man -type f -name '*.[mg][oz]')"
dmesg | grep -E 'systemd.*running in system mode|virtio_net.*renamed' | head -n 1 | grep systemd
test /opt/cni/bin/bridge -ef /usr/lib/cni/bridge
test -s /usr/share/doc/bash/copyright -a -s /usr/share/doc/bash/changelog.Debian.gz
grep 'chronyd (enforce)' /sys/kernel/security/apparmor/profiles
test -s /var/cache/apparmor/*/usr.sbin.chronyd -a -z "$(find /var/cache/apparmor -newerct "$(uptime -s)")"
journalctl -b -u kubelet | grep 'config.yaml is missing'
"#;

/// QEMU's DHCP server names no time server, so networkd is told of one directly.
const TIME_FROM_NETWORKD: &str = r#"
printf '[Match]\nName=clock\n[Network]\nAddress=192.0.2.1/24\nNTP=192.0.2.123\n' >/run/systemd/network/05-clock.network
networkctl reload
ip link add clock type veth peer other && ip link set other up
timeout 60 sh -c 'until chronyc -n sources | grep 192.0.2.123; do sleep 1; done'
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
    guest.run(QUICK_TO_BOOT);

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
    guest.run(FIT_FOR_CLUSTERS);
    guest.run(TIME_FROM_NETWORKD);
    guest.run(FIT_FOR_CLOUDS);
}
