//! Images and addons that break a cluster.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::details;
use crate::clusters::rig::Chain;
use crate::images::bakes::turn;
use crate::images::rig::containers;
use crate::support::{Run, result};

/// Verifies in a cluster an image that `script` has broken. `fetch` gets the container images.
fn verdict_after(script: &str, fetch: fn(&Chain)) -> Value {
    let (_turn, chain) = (turn(), Chain::new("kubernetes"));
    fetch(&chain);
    chain.write("spoil", format!("#!/bin/sh -e\n{script}\n"));
    chain.bake(&["--run=spoil"]).succeeds();
    result(&mut chain.verify(&[]), 1)
}

fn real_images(chain: &Chain) {
    chain.fetch(&["--kubernetes", chain.kubernetes().to_str().unwrap()]);
}

/// Uses the pause image under each of kubeadm's names. That saves minutes in a test that needs no
/// API server.
fn only_pause(chain: &Chain) {
    let mut kubeadm = Command::new(chain.kubernetes().join("kubeadm"));
    let names =
        kubeadm.args(["config", "images", "list", "--kubernetes-version=1.32.3"]).succeeds();
    chain.write("usb", containers::docker_archive(&Vec::from_iter(names.lines())));
}

/// Asserts that the check `name` failed for `cause`, and that it was the last and the only one.
#[track_caller]
fn assert_fails(verdict: &Value, name: &str, cause: &str) {
    let (last, detail) = *details(verdict).last().unwrap();
    assert!(last == name && detail.contains(cause), "{verdict:#}");
    let checks = verdict["checks"].as_array().unwrap();
    assert_eq!(checks.iter().filter(|it| it["passed"] == false).count(), 1, "{verdict:#}");
}

#[track_caller]
fn assert_saved(verdict: &Value, file: &str, text: &str) {
    let path = Path::new(verdict["cluster_logs"].as_str().unwrap()).join(file);
    let saved = String::from_utf8_lossy(&fs_err::read(path).unwrap()).into_owned();
    assert!(saved.contains(text), "no {text:?} in {file}:\n{saved}");
}

#[test]
#[ignore = "test-full"]
fn without_forwarding_kubeadms_preflight_fails() {
    let verdict =
        verdict_after("sed -i /ip_forward/d /etc/sysctl.d/60-kubernetes.conf", only_pause);
    assert_fails(&verdict, "kubeadm init succeeds", "ip_forward contents are not set to 1");
    assert_saved(&verdict, "control-plane-kubeadm.log", "[preflight]");
}

#[test]
#[ignore = "test-full"]
fn without_br_netfilter_a_service_fails_and_the_logs_are_saved() {
    let verdict =
        verdict_after("sed -i /br_netfilter/d /etc/modules-load.d/kubernetes.conf", real_images);
    assert_fails(&verdict, "a pod reaches a Service", "br_netfilter is not loaded");
    for node in ["control-plane", "worker-1"] {
        assert_saved(&verdict, &format!("{node}-console.log"), "Cloud-init");
        assert_saved(&verdict, &format!("{node}-kubelet.log"), "Successfully registered node");
        assert_saved(&verdict, &format!("{node}-containerd.log"), "RunPodSandbox");
        assert_saved(&verdict, &format!("{node}-pods.log"), "Using iptables Proxier");
    }
    assert_saved(&verdict, "events.txt", "Started container probe");
    assert_saved(&verdict, "objects.txt", "pod/client");
}

#[test]
#[ignore = "test-full"]
fn the_wrong_cgroup_driver_ends_kubeadm_early() {
    let verdict = verdict_after(
        "sed -i '/SystemdCgroup/s/true/false/' /etc/containerd/config.toml",
        only_pause,
    );
    assert_fails(&verdict, "kubeadm init succeeds", "set SystemdCgroup = true");
}

#[test]
#[ignore = "test-full"]
fn a_workload_that_keeps_crashing_fails_its_addon() {
    let (_turn, chain) = (turn(), Chain::new("kubernetes"));
    chain.fetch_with_dns();
    let dns = fs_err::read_to_string(chain.path("addons/dns.yaml")).unwrap();
    chain.write("dns.yaml", dns.replace("loadbalance", "no-such-plugin"));
    chain.bake(&[]).succeeds();

    let verdict = result(&mut chain.verify(&["--addon=dns.yaml"]), 1);
    assert_fails(
        &verdict,
        "every workload of dns.yaml is available",
        "keeps exiting, with status 1",
    );
    assert_saved(&verdict, "worker-1-pods.log", "Unknown directive 'no-such-plugin'");
}
