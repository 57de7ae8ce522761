//! A boot on EC2 as Cluster API starts it, after which kops takes the node over.

use std::collections::BTreeMap;

use super::{IMAGE, VIRTIO_ROOT, await_join};
use crate::images::bakes::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{folder, real_kubernetes, shell};
use crate::provisioners::control_plane::ControlPlane;
use crate::provisioners::forms::{FROM_META_DATA, form, join};
use crate::provisioners::secrets::{SECRETS_MANAGER, Secrets, gzip};
use crate::support::cluster::ADDRESS_FOR_GUESTS;
use crate::support::platform::{Cloud, DHCP_ADDRESS, Instance, Platform};
use crate::support::process::wait_for;
use crate::support::{Run, released_kbake};

const NAME: &str = "ip-168-63-0-15.eu-west-1.compute.internal";
/// The card that a CNI plugin has EC2 attach.
const LATE_MAC: &str = "52:54:00:12:34:57";

const MACHINE: &str = "
    -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd
    -drive if=none,id=root,cache=unsafe,file=root.qcow2 -device nvme,drive=root,serial=vol0
    -drive if=virtio,format=raw,file=store.img -drive if=virtio,format=raw,file=volume.img";

/// More cloud-config. Any `mounts:` brings back cloud-init's own mount of the instance store on /mnt.
const DISK_SETTINGS: &str = "
mounts: [[ephemeral7, /srv]]
bootcmd: ['echo EC2_METADATA_URL=http://169.254.169.254 >/etc/default/kbake']
";

#[test]
fn on_ec2_it_fetches_its_secret_and_joins_and_then_runs_the_units_of_kops() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (control_plane, secrets, mut guest) =
        (ControlPlane::start(), Secrets::start(), Guest::new(baked));
    let secret = join(FROM_META_DATA, &control_plane.ca_hash()) + DISK_SETTINGS;
    let endpoint = format!("{ADDRESS_FOR_GUESTS}:5000");
    let instance = Instance {
        name: NAME.into(),
        user_data: gzip(&secrets.hide(SECRETS_MANAGER, &secret, 1, &endpoint)),
        key: Some(guest.public_key()),
        ec2_extras: disks_and_late_card(),
    };
    let mut platform = Platform::of(Cloud::Ec2, &instance);
    platform.forward(&endpoint, &format!("socat - UNIX-CONNECT:{}", secrets.socket().display()));
    control_plane.offer_on(&mut platform);
    shell(guest.path(), "mkfs.ext3 -q store.img 32M; truncate -s 32M volume.img");
    guest.boot_on(&platform, DHCP_ADDRESS, MACHINE);

    assert_eq!(await_join(&guest, "ec2"), [""; 0]);
    assert_eq!((control_plane.address_of(NAME), secrets.count()), (DHCP_ADDRESS.into(), 0));
    let found =
        guest.run("hostname; findmnt -no SOURCE /; findmnt -rno SOURCE,TARGET | grep ' /mnt'");
    assert_eq!(found, format!("{NAME}\n/dev/nvme0n1p3\n/dev/vda /mnt/disks/ssd0\n"));
    shell(guest.path(), "cmp -n 32M volume.img /dev/zero");
    guest.run("test -d /sys/firmware/efi; df --output=size -BG / | grep ' 12G'");

    let requests = platform.requests();
    assert!(requests.contains("/iam/security-credentials/node") && !requests.contains("401 "));
    let tokenless =
        "curl -s -o /dev/null -w '%{http_code}' http://169.254.169.254/latest/user-data";
    assert_eq!(guest.run(tokenless), "401");
    // In an open network, QEMU would pass this on to the API server's port on the host.
    let port = control_plane.cluster.port;
    guest.run(&format!("if timeout 3 bash -c '</dev/tcp/168.63.0.2/{port}'; then false; fi"));

    assert_runs_the_units_of_kops(&guest, &control_plane);
    assert_ignores_a_late_card(&guest);
}

/// The same forms fail on an image that lacks what kbake has added for them.
#[test]
#[ignore = "test-full"]
fn an_image_of_0_2_0_neither_fetches_its_secret_nor_runs_the_kubelet_of_kops() {
    let (_turn, output, secrets) = (turn(), folder(), Secrets::start());
    let mut bake = released_kbake();
    bake.args(["image", "--kubernetes"]).arg(real_kubernetes());
    bake.arg("--output").arg(output.path()).succeeds();
    let baked = Baked::open(output.path());

    let endpoint = format!("{ADDRESS_FOR_GUESTS}:5000");
    let user_data = gzip(&secrets.hide(SECRETS_MANAGER, "#cloud-config\n", 1, &endpoint));
    let instance = Instance { name: NAME.into(), user_data, ..Instance::default() };
    let mut platform = Platform::of(Cloud::Ec2, &instance);
    platform.forward(&endpoint, &format!("socat - UNIX-CONNECT:{}", secrets.socket().display()));
    let console = Guest::new(&baked).boot_until("finished at", &platform, VIRTIO_ROOT);
    assert!(console.contains("No such file or directory: '/etc/secret-userdata.txt'"), "{console}");
    assert_ne!(secrets.count(), 0);

    let mut guest = Guest::new(&baked);
    let instance =
        Instance { name: NAME.into(), key: Some(guest.public_key()), ..Instance::default() };
    let platform = Platform::of(Cloud::Ec2, &instance);
    guest.boot_on(&platform, DHCP_ADDRESS, VIRTIO_ROOT);
    let kops = form("kops.sh", &[]);
    // Without xz, kops would not even get as far as its units.
    guest.run(&format!("if command -v xz; then false; fi; xz() {{ cat; }}\n{kops}"));
    let started = || guest.run("systemctl show -P ExecStart kubelet");
    wait_for("kubelet to fail", 120, || started().contains("status=1"));
    assert!(!started().contains("DAEMON_ARGS"), "{}", started());
}

fn disks_and_late_card() -> BTreeMap<String, String> {
    let disk = |name| format!("block-device-mapping/{name}");
    let card = |name| format!("network/interfaces/macs/{LATE_MAC}/{name}");
    let values = [
        (disk("ephemeral0"), "vda"),
        (disk("ephemeral1"), "vdb"),
        (disk("ebs1"), "vdb"),
        (card("device-number"), "1"),
        (card("local-ipv4s"), "10.0.3.15"),
        (card("subnet-ipv4-cidr-block"), "10.0.3.0/24"),
    ];
    values.into_iter().map(|(path, value)| (path, value.to_owned())).collect()
}

fn assert_runs_the_units_of_kops(guest: &Guest, control_plane: &ControlPlane) {
    let kubeconfig = control_plane.cluster.kubeconfig(&format!("{ADDRESS_FOR_GUESTS}:6443"));
    guest.run(&format!(
        "echo '{kubeconfig}' >/var/lib/kubelet/kubeconfig\n{}",
        form("kops.sh", &[])
    ));
    assert_eq!(control_plane.address_of("kops-node"), DHCP_ADDRESS);
    guest.run("grep -a config-kops.toml /proc/$(pidof containerd)/cmdline");
    guest.run("systemctl show -P After kubelet | grep kbake-scratch-disks; systemctl stop kubelet");
}

fn assert_ignores_a_late_card(guest: &Guest) {
    let network =
        "ip route show table all | sed 's/expires [0-9]*sec//'; ip rule; ls /run/systemd/network";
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
}
