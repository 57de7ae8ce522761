//! The image's own cloud-init, netplan and udev, run on each form with no machine and no network.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::IMAGE;
use crate::images::bakes::turn;
use crate::images::rig::guest::MAC;
use crate::images::rig::real_kubernetes;
use crate::provisioners::forms::{self, FROM_META_DATA, SHORT_FROM_META_DATA, form};
use crate::provisioners::secrets::{SECRETS_MANAGER, SSM, Secrets};
use crate::support::{Run, folder, kbake, scratch, write};

const EC2_NAME: &str = "ip-10-0-0-7.eu-west-1.compute.internal";
/// Where a rehearsal finds moto.
const MOTO: &str = "127.0.0.1:5000";

/// The image's files. Take a turn first.
static TREE: LazyLock<PathBuf> = LazyLock::new(|| {
    let tree = scratch().join("images/providers-tree");
    IMAGE.shell(&format!("rm -rf '{0}'; mkdir '{0}'", tree.display()));
    IMAGE.debugfs(&format!("rdump / {}", tree.display()));
    tree
});

/// A folder of inputs for a script that runs among the image's files. See `rehearsal/steps.bash`.
struct Rehearsal(TempDir);

impl Rehearsal {
    fn new() -> Self {
        Self(folder())
    }

    fn with(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        write(self.0.path().join(name), text);
        self
    }

    /// Has each function of `cloudinit.sources` that `replies` names return its value.
    fn replying(self, replies: &[(&str, Value)]) -> Self {
        let named =
            replies.iter().map(|(name, it)| (format!("cloudinit.sources.{name}"), it.clone()));
        self.with("replies.json", named.collect::<Value>().to_string())
    }

    fn on_ec2(name: &str, user_data: &str) -> Self {
        let network = json!({ "interfaces": { "macs": { MAC: { "device-number": "0" } } } });
        let meta_data = json!({ "instance-id": "i-1", "local-hostname": name, "network": network });
        let dynamic = json!({ "instance-identity": { "document": { "instanceId": "i-1" } } });
        let crawled = json!({ "meta-data": meta_data, "dynamic": dynamic, "user-data": user_data });
        Self::new().replying(&[
            ("DataSourceEc2.identify_platform", json!("aws")),
            ("DataSourceEc2.EphemeralIPNetwork", Value::Null),
            ("DataSourceEc2.DataSourceEc2.crawl_metadata", crawled),
        ])
    }

    fn on_nocloud(network: &str) -> Self {
        Self::new()
            .with("seed/nocloud/meta-data", "instance-id: one\nlocal-hostname: worker-1\n")
            .with("seed/nocloud/user-data", join(FROM_META_DATA))
            .with("seed/nocloud/network-config", form(network, &[]))
    }

    fn reaching(self, secrets: &Secrets) -> Self {
        self.with("moto-socket", secrets.socket().to_str().unwrap())
    }

    #[track_caller]
    fn run(self, script: &str) -> String {
        write(self.0.path().join("script"), script);
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "--net", "--uts", "--pid", "--fork"]);
        unshare.arg(forms::path("rehearsal/enter.sh")).arg(&*TREE).current_dir(&self.0).succeeds()
    }
}

fn join(node_name: &str) -> String {
    forms::join(node_name, &"0".repeat(64))
}

#[track_caller]
fn assert_has_lines(output: &str, lines: &[&str]) {
    for line in lines {
        assert!(output.lines().any(|found| found == *line), "no {line:?} in:\n{output}");
    }
}

#[test]
fn on_ec2_the_user_data_comes_from_either_store_which_is_then_empty() {
    let (_turn, secrets) = (turn(), Secrets::start());
    for store in [SECRETS_MANAGER, SSM] {
        let user_data = secrets.hide(store, &join(FROM_META_DATA), 2, MOTO);
        assert_eq!(secrets.count(), 2);
        let output = Rehearsal::on_ec2(EC2_NAME, &user_data)
            .reaching(&secrets)
            .run("first_boot Ec2; joined_as; stat -c %a /etc/secret-userdata.txt");
        assert_eq!((output, secrets.count()), (format!("{EC2_NAME} on {EC2_NAME}\n660\n"), 0));
    }
}

#[test]
fn on_ec2_a_secret_that_cannot_be_fetched_is_an_error_that_does_not_stop_cloud_init() {
    let _turn = turn();
    let user_data = forms::fetch_secret(SSM, 1, MOTO);
    let refuse = "put /usr/local/bin/aws $'#!/bin/sh\\nexit 254'";
    let output = Rehearsal::on_ec2(EC2_NAME, &user_data)
        .run(&format!("{refuse}; first_boot Ec2; cat warnings"));
    assert!(output.contains("boot hook did not write /etc/secret-userdata.txt"), "{output}");

    // Without the provider's data source, cloud-init stops before it has run the hook.
    let stock = "rm /etc/cloud/cloud.cfg.d/92-kbake-aws.cfg; first_boot Ec2 2>&1 || true";
    let output = Rehearsal::on_ec2(EC2_NAME, &user_data).run(stock);
    assert!(output.contains("No such file or directory: '/etc/secret-userdata.txt'"), "{output}");
}

#[test]
fn on_ec2_plain_user_data_works_and_later_cards_are_left_to_the_network_addon() {
    let _turn = turn();
    let run = |setup: &str| {
        Rehearsal::on_ec2("ip-10-0-0-7.corp.example", &join(FROM_META_DATA)).run(&format!(
            "{setup}; first_boot Ec2; joined_as; ls /etc/udev/rules.d | grep -c hotplug || true"
        ))
    };
    assert_eq!(run(":"), "ip-10-0-0-7.corp.example on ip-10-0-0-7\n0\n");
    assert!(run("rm /etc/cloud/cloud.cfg.d/92-kbake-ec2.cfg").ends_with("\n1\n"));
}

#[test]
fn on_azure_the_pods_addresses_are_left_alone_and_the_data_disks_have_links() {
    let _turn = turn();
    let addresses = json!([{ "privateIpAddress": "10.0.0.7" }, { "privateIpAddress": "10.0.0.8" }]);
    let card = json!({ "macAddress": MAC, "ipv4": { "ipAddress": addresses, "subnet": [{}] } });
    let imds = json!({ "network": { "interface": [card] } });
    let crawled = json!({
        "cfg": {},
        "files": {},
        "metadata": { "instance-id": "one", "local-hostname": "worker-1", "imds": imds },
        "userdata_raw": join(FROM_META_DATA),
    });
    let rehearsal = Rehearsal::new().replying(&[
        ("DataSourceAzure.DataSourceAzure.crawl_metadata", crawled),
        ("DataSourceAzure.get_boot_telemetry", Value::Null),
    ]);
    let output = rehearsal.run(
        "first_boot Azure; joined_as; network; network_updates
         echo data $(azure_links f8b3781b-1e82-4818-a1c3-63d806ec15bb)
         echo system $(azure_links f8b3781a-1e82-4818-a1c3-63d806ec15bb)",
    );
    assert_has_lines(&output, &["worker-1 on worker-1", "eth0 DHCP=ipv4", "default"]);
    assert_has_lines(&output, &["data /dev/disk/azure/scsi1", "system none"]);
    assert!(!output.contains("10.0.0.8"), "{output}");
}

#[test]
fn on_gce_the_network_is_configured_at_each_boot() {
    let _turn = turn();
    let meta_data = json!({
        "instance-id": "1",
        "availability-zone": "europe-west4-a",
        "local-hostname": "worker-1.europe-west4-a.c.platform.internal",
        "public-keys-data": [],
    });
    let read =
        json!({ "success": true, "meta-data": meta_data, "user-data": join(SHORT_FROM_META_DATA) });
    let rehearsal = Rehearsal::new().replying(&[
        ("DataSourceGCE.read_md", read),
        ("DataSourceGCE.EphemeralDHCPv4", Value::Null),
    ]);
    let output = rehearsal.run("first_boot GCE; joined_as; network_updates");
    assert_eq!(output, "worker-1 on worker-1\ndefault\n");
}

#[test]
fn on_vsphere_guestinfo_gives_a_static_address() {
    let _turn = turn();
    let rehearsal = Rehearsal::new()
        .with("metadata", form("vsphere-metadata.yaml", &[]))
        .with("userdata", join("local_hostname"));
    let output = rehearsal.run(
        "export VMX_GUESTINFO=true VMX_GUESTINFO_{META,USER}DATA_ENCODING=base64
         export VMX_GUESTINFO_METADATA=$(base64 -w 0 metadata) VMX_GUESTINFO_USERDATA=$(base64 -w 0 userdata)
         first_boot VMware; joined_as; network; command -v vmware-rpctool",
    );
    assert_has_lines(
        &output,
        &["vsphere-node on vsphere-node", "id0 Address=168.63.0.40/24", "id0 Gateway=168.63.0.2"],
    );
}

#[test]
fn on_proxmox_a_card_is_matched_by_its_mac_alone_and_gets_its_routing_policy() {
    let _turn = turn();
    let output = Rehearsal::on_nocloud("proxmox-network.yaml")
        .run("first_boot NoCloud; joined_as; network; command -v qemu-ga");
    let matched = format!("net0 PermanentMACAddress={MAC}");
    assert_has_lines(&output, &["worker-1 on worker-1", &matched, "net0 Table=500"]);
    assert_has_lines(&output, &["net0 Address=168.63.0.40/24", "net0 From=168.63.0.40/32"]);
    assert!(!output.contains("net0 Name="), "{output}");
}

#[test]
fn a_config_drive_of_metal3_gives_a_bond_and_a_vlan() {
    let _turn = turn();
    let file = |name| format!("seed/config_drive/openstack/latest/{name}");
    let output = Rehearsal::new()
        .with(
            &file("meta_data.json"),
            r#"{"uuid": "one", "name": "server-1", "hostname": "server-1"}"#,
        )
        .with(&file("network_data.json"), form("metal3-network.json", &[]))
        .with(&file("user_data"), join("ds.meta_data.name"))
        .run("first_boot ConfigDrive; joined_as; network");
    assert_has_lines(&output, &["server-1 on server-1", "eth0 Bond=bond0", "bond0 VLAN=bond0.7"]);
    assert_has_lines(&output, &["bond0 Address=168.63.0.40/24", "bond0.7 Address=192.0.2.7/24"]);
}

#[test]
fn a_network_as_cloud_init_documents_it_reaches_networkd_whole() {
    let _turn = turn();
    let output = Rehearsal::on_nocloud("documented-network.yaml")
        .run("first_boot NoCloud; joined_as; /usr/local/lib/kbake/use-dhcp-options; network");
    assert_has_lines(&output, &["cards Name=en*", "cards Bond=bond0", "bond0 Mode=802.3ad"]);
    assert_has_lines(
        &output,
        &["vlan7 Id=7", "vlan7 Destination=0.0.0.0/0", "vlan7 Gateway=192.0.2.1"],
    );
    assert_has_lines(&output, &["leased UseDomains=yes", "private UseDomains=false"]);
    assert!(!output.contains("private UseDomains=yes") && !output.contains("private UseMTU=yes"));
}

#[test]
fn the_lock_and_the_description_record_the_providers() {
    let (_turn, baked) = (turn(), &*IMAGE);
    for file in ["image.json", "kbake.lock"] {
        let stored: Value =
            serde_json::from_slice(&fs_err::read(baked.folder.join(file)).unwrap()).unwrap();
        assert_eq!(stored["providers"], json!(["aws", "vsphere", "proxmox"]), "{file}");
    }
    let again = || {
        let mut command = kbake();
        command.args(["image", "--dry-run", "--lock"]).arg(&baked.folder);
        command.arg("--kubernetes").arg(real_kubernetes());
        command
    };
    again().succeeds();
    again()
        .arg("--provider=metal")
        .fails(2, &["--provider: the lock has aws,vsphere,proxmox, and"]);
}
