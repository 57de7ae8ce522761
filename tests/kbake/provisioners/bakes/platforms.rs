//! Boots on the other platforms, each with its own data source and a join to a real API server.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{IMAGE, VIRTIO_ROOT, await_join, bake};
use crate::images::bakes::turn;
use crate::images::rig::guest::Guest;
use crate::images::rig::{folder, shell, write};
use crate::provisioners::control_plane::ControlPlane;
use crate::provisioners::forms::{FROM_META_DATA, SHORT_FROM_META_DATA, form, join};
use crate::provisioners::secrets::gzip;
use crate::support::platform::{Cloud, DHCP_ADDRESS, Instance, Platform};

/// The address in the forms that have no DHCP.
const STATIC_ADDRESS: &str = "168.63.0.40";

/// A machine that has booted in a cloud, and has joined as `worker-1`.
struct Joined {
    guest: Guest,
    platform: Platform,
    warnings: Vec<String>,
}

fn join_in(cloud: Cloud, data_source: &str, node_name: &str, machine: &str) -> Joined {
    let (mut guest, control_plane) = (Guest::new(&IMAGE), ControlPlane::start());
    let instance = Instance {
        name: "worker-1".into(),
        user_data: join(node_name, &control_plane.ca_hash()).into(),
        key: Some(guest.public_key()),
        ..Instance::default()
    };
    let mut platform = Platform::of(cloud, &instance);
    control_plane.offer_on(&mut platform);
    guest.boot_on(&platform, DHCP_ADDRESS, machine);
    let warnings = await_join(&guest, data_source);
    assert_eq!(control_plane.address_of("worker-1"), DHCP_ADDRESS);
    Joined { guest, platform, warnings }
}

#[test]
#[ignore = "test-full"]
fn on_openstack_it_joins_and_takes_the_networks_mtu() {
    let _turn = turn();
    let joined = join_in(Cloud::OpenStack, "openstack", "local_hostname", VIRTIO_ROOT);
    assert_eq!(joined.warnings, [""; 0]);
    assert_eq!(joined.guest.run("cat /sys/class/net/e*/mtu"), "1450\n");
}

#[test]
#[ignore = "test-full"]
fn on_gce_it_joins() {
    let _turn = turn();
    let Joined { warnings, .. } = join_in(Cloud::Gce, "gce", SHORT_FROM_META_DATA, VIRTIO_ROOT);
    // cloud-init publishes the host keys by the service's name, and this network has no name server.
    assert!(warnings.iter().all(|warning| warning.contains("host keys")), "{warnings:?}");
}

const DATA_DISK: &str = "-blockdev null-co,node-name=data,read-zeroes=on
    -device virtio-scsi-pci -device scsi-hd,drive=data,lun=3";

/// QEMU has no controller of Hyper-V, so a copy of the rules takes the virtio one for it.
const LINK_DATA_DISK: &str = r#"
mkdir -p /run/udev/rules.d
sed 's/ATTRS{device_id}=="[^"]*"/DRIVERS=="virtio_scsi"/' /etc/udev/rules.d/81-kbake-azure-disks.rules >/run/udev/rules.d/82.rules
udevadm control --reload
udevadm trigger --settle /dev/sda
test /dev/disk/azure/scsi1/lun3 -ef /dev/sda
"#;

#[test]
#[ignore = "test-full"]
fn on_azure_it_reports_ready_joins_and_leaves_the_pods_addresses_alone() {
    let _turn = turn();
    let joined =
        join_in(Cloud::Azure, "azure", FROM_META_DATA, &format!("{VIRTIO_ROOT} {DATA_DISK}"));
    joined.guest.run(LINK_DATA_DISK);
    assert!(joined.platform.requests().contains("200 POST /machine"));
    let addresses = joined.guest.run("ip -4 -brief address show eth0");
    assert!(addresses.contains(DHCP_ADDRESS) && !addresses.contains(".200"), "{addresses}");
    // Azure's DHCP server sends a route to the wire server, and QEMU's cannot.
    let Joined { warnings, .. } = &joined;
    assert!(warnings.iter().all(|it| it.contains("primary DHCP interface")), "{warnings:?}");
}

/// QEMU has no guestinfo, so the values come as the variables that cloud-init takes in its place.
/// They are on the kernel's command line, for which QEMU starts the image's kernel itself.
#[test]
#[ignore = "test-full"]
fn on_vmware_it_joins_with_a_static_address() {
    let (_turn, baked) = (turn(), &*IMAGE);
    let (mut guest, control_plane) = (Guest::new(baked), ControlPlane::start());
    let user_data = join("local_hostname", &control_plane.ca_hash())
        + &format!("ssh_authorized_keys: [{}]\n", guest.public_key());
    let grub = baked.read("/boot/grub/grub.cfg");
    let root = grub.split_whitespace().find(|word| word.starts_with("root=")).unwrap();
    let mut arguments = format!("{root} console=ttyS0 systemd.setenv=VMX_GUESTINFO=true");
    for (key, text) in [("METADATA", form("vsphere-metadata.yaml", &[])), ("USERDATA", user_data)] {
        let (variable, value) =
            (format!("VMX_GUESTINFO_{key}"), BASE64_STANDARD.encode(gzip(&text)));
        arguments += &format!(
            " systemd.setenv={variable}={value} systemd.setenv={variable}_ENCODING=gz+b64"
        );
    }
    for name in ["vmlinuz", "initrd.img"] {
        let copy = guest.path().join(name);
        baked.debugfs(&format!("dump /boot/{name}-{} {}", baked.image.kernel, copy.display()));
    }

    let mut platform = Platform::without_service();
    platform.options.extend(["-append".into(), arguments]);
    control_plane.offer_on(&mut platform);
    guest.card = "vmxnet3";
    let machine = "-kernel vmlinuz -initrd initrd.img
        -drive if=none,id=root,cache=unsafe,file=root.qcow2 -device pvscsi -device scsi-hd,drive=root";
    guest.boot_on(&platform, STATIC_ADDRESS, machine);
    let warnings = await_join(&guest, "vmware");
    assert_eq!(control_plane.address_of("vsphere-node"), STATIC_ADDRESS);
    assert!(warnings.iter().all(|warning| warning.contains("gateway4")), "{warnings:?}");
}

/// The cloud kernel has a driver for none of these controllers and cards.
const SERVER: &str = "
    -drive if=none,id=root,cache=unsafe,file=root.qcow2
    -device megasas,id=raid -device scsi-hd,bus=raid.0,drive=root,bootindex=0
    -drive if=none,id=config,format=raw,file=config.iso
    -device lsi53c895a,id=lsi -device scsi-hd,bus=lsi.0,drive=config
    -chardev null,id=agent -device virtio-serial-pci
    -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0";

#[test]
#[ignore = "test-full"]
fn metal_boots_from_megaraid_and_joins_over_a_bond_by_its_config_drive() {
    let (_turn, output) = (turn(), folder());
    let baked = bake("metal,proxmox", output.path());
    let (mut guest, control_plane) = (Guest::new(&baked), ControlPlane::start());
    let meta_data = json!({
        "uuid": "d6e1a2f0-53a7-4c0b-9a53-1c1f0d2b7e11",
        "name": "server-1",
        "hostname": "server-1",
        "public_keys": { "login": guest.public_key() },
    });
    let drive = guest.path().join("drive/openstack/latest");
    write(drive.join("meta_data.json"), meta_data.to_string());
    write(drive.join("network_data.json"), form("metal3-network.json", &[]));
    write(drive.join("user_data"), join("ds.meta_data.name", &control_plane.ca_hash()));
    shell(guest.path(), "genisoimage -quiet -R -V config-2 -o config.iso drive");

    let mut platform = Platform::without_service();
    control_plane.offer_on(&mut platform);
    guest.card = "e1000";
    guest.boot_on(&platform, STATIC_ADDRESS, SERVER);
    let warnings = await_join(&guest, "configdrive");
    assert_eq!(control_plane.address_of("server-1"), STATIC_ADDRESS);
    guest.run(
        "ip -brief address show bond0.7 | grep 192.0.2.7/24
         systemctl is-active qemu-guest-agent
         modinfo --field name bnxt_en i40e ice igb ipmi_si ixgbe mpt3sas mptspi smartpqi tg3 usb_storage
         test -e /lib/firmware/intel/ice/ddp/ice.pkg
         test $(head -c 30M /initrd.img | grep -aoE 'microcode/(AuthenticAMD|GenuineIntel).bin' | sort -u | wc -l) = 2",
    );
    assert_eq!(warnings, [""; 0]);
}
