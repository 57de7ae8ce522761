//! Large preloaded images: how soon a node runs one, against a node of kbake 0.2.0, and how much
//! memory their bake takes.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use kbake_common::size::GIB;
use serde_json::{Value, json};

use crate::cost::{median, rounds};
use crate::guest::{KUBELET_START, numbers_from_first_boot};
use crate::rig::{containers, real_kubernetes, shell};
use crate::support::{Run, folder, kbake, released_kbake, tools};

const APP: &str = "app.example/app:1";
const TIMES_SOONER: f64 = 5.0;
const MOST_GIB: f64 = 4.0;
/// Waits for the pod's two processes, and prints the seconds since the kernel started.
const POD_START: &str = "until [ $(pgrep --count --exact pause) = 2 ]; do sleep 0.5; done; cut -d ' ' -f 1 /proc/uptime";

pub(crate) fn start_of_container() {
    let work = folder();
    make_images(work.path(), 1);
    let report = format!("{POD_START}; {KUBELET_START}");
    let [old, new] = [released_kbake(), kbake()].map(|kbake| {
        bake(kbake, work.path()).succeeds();
        let boot = |_| {
            let image = work.path().join("out");
            let [running, kubelet] = numbers_from_first_boot(&image, static_pod(), &report, false);
            running - kubelet / 1e6
        };
        median((0..rounds()).map(boot).collect(), |&seconds| seconds)
    });
    println!(
        "{new:.1} s against {old:.1} s, {:.1} times sooner (target: {TIMES_SOONER})",
        old / new
    );
    assert!(old / new >= TIMES_SOONER, "a target was missed");
}

pub(crate) fn memory_of_bake() {
    let work = folder();
    make_images(work.path(), 10);
    let mut command = bake(kbake(), work.path());
    command.env("KBAKE_CACHE_DIR", work.path().join("cache"));
    let (before, mut peak) = (memory_in_use(), 0);
    std::thread::scope(|scope| {
        let bake = scope.spawn(|| command.succeeds());
        while !bake.is_finished() {
            peak = memory_in_use().max(peak);
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    let gib = peak.saturating_sub(before) as f64 / GIB as f64;
    println!("a preloaded image of 10 GiB: {gib:.2} GiB of memory (target: under {MOST_GIB})");
    assert!(gib < MOST_GIB, "a target was missed");
}

/// Makes the layout `images`, with pause and with an image whose `gib` layers each unpack to 1 GiB
/// of real programs.
fn make_images(work: &Path, gib: usize) {
    let programs = tools().join("kubernetes/bin");
    let script = format!(
        "head -c 1G <(for copy in 1 2 3 4; do cat '{}'/kube*; done) | split --bytes=1M --suffix-length=3 - part-
         test $(cat part-* | wc -c) = {GIB}; tar -c --remove-files part-* | gzip -1 >layer.tar.gz",
        programs.display()
    );
    shell(work, &script);
    containers::oci_layout_with(&work.join("images"), APP, &vec![work.join("layer.tar.gz"); gib]);
    containers::oci_layout(&work.join("images"), "registry.k8s.io/pause:3.10");
}

fn bake(mut kbake: Command, work: &Path) -> Command {
    kbake.current_dir(work).args(["image", "--size=fit", "--preload=./images", "--output=out"]);
    kbake.arg("--kubernetes").arg(real_kubernetes());
    kbake
}

/// User data with which kubelet runs a pod of the image, with no API server.
fn static_pod() -> Value {
    let configuration = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "staticPodPath": "/etc/kubernetes/manifests",
        "authentication": { "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
    });
    let container = json!({ "name": "app", "image": APP, "imagePullPolicy": "Never" });
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "app" },
        "spec": { "hostNetwork": true, "containers": [container] },
    });
    let flags = "KUBELET_EXTRA_ARGS=--kubeconfig= --bootstrap-kubeconfig= --node-ip=10.0.2.15";
    json!({ "write_files": [
        { "path": "/var/lib/kubelet/config.yaml", "content": configuration.to_string() },
        { "path": "/etc/kubernetes/manifests/app.json", "content": pod.to_string() },
        { "path": "/etc/default/kubelet", "content": flags },
    ] })
}

/// The bytes that the whole machine's processes and file systems in memory hold. The page cache
/// does not count, as the kernel gives it up.
fn memory_in_use() -> u64 {
    let report = fs_err::read_to_string("/proc/meminfo").unwrap();
    let held = report.lines().filter(|it| it.starts_with("AnonPages:") || it.starts_with("Shmem:"));
    held.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024).sum()
}
