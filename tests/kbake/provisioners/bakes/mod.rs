//! One unchanged image on each platform: first rehearsed with no machine, and then booted.

mod aws;
mod platforms;
mod rehearsals;

use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;

use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::real_kubernetes;
use crate::support::{Run, kbake, scratch};

const VIRTIO_ROOT: &str = "-drive if=none,id=root,cache=unsafe,file=root.qcow2 -device virtio-blk-pci,drive=root,bootindex=0";

/// Take a turn first.
static IMAGE: LazyLock<Baked> =
    LazyLock::new(|| bake("vsphere,proxmox,aws", &scratch().join("images/providers")));

fn bake(providers: &str, output: &Path) -> Baked {
    let mut command = kbake();
    command.args(["image", "--provider", providers, "--kubernetes"]).arg(real_kubernetes());
    command.arg("--output").arg(output).succeeds();
    Baked::open(output)
}

/// Waits for the end of the boot, asserts that `data_source` has supplied user data whose kubeadm
/// succeeded, and returns cloud-init's warnings.
fn await_join(guest: &Guest, data_source: &str) -> Vec<String> {
    let status = guest.run("cloud-init status --wait --format=json || true");
    let status: Value = serde_json::from_str(&status).unwrap();
    guest.run(
        "test -e /run/cluster-api/bootstrap-success.complete || { tail -n 40 /var/log/cloud-init-output.log; false; }
         systemctl is-system-running --wait || { systemctl --failed; false; }",
    );
    let has_source = status["datasource"].as_str().unwrap().starts_with(data_source);
    assert!(has_source && status["status"] == "done", "{status}");
    let by_level = status["recoverable_errors"].as_object().unwrap().values();
    by_level.flat_map(|messages| messages.as_array().unwrap()).map(Value::to_string).collect()
}
