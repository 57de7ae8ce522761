//! The steps before a cluster's nodes boot, and how their QEMU processes end. No test waits for a
//! boot.

use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::details;
use crate::clusters::rig::{Chain, REGISTRY};
use crate::images::bakes::trixie::IMAGE;
use crate::images::bakes::turn;
use crate::support::process::{Daemon, wait_for};
use crate::support::{Run, result};

/// A wrapper around the real QEMU that records each node's options and process id.
const QEMU: &str = r#"#!/bin/bash
if [[ $* == *hubport* ]]; then echo "$*" >>options; echo $$ >>nodes; fi
exec /usr/bin/qemu-system-x86_64 "$@"
"#;

/// The shared image has preloaded all of kubeadm's images.
fn verify(chain: &Chain, options: &[&str]) -> Command {
    chain.write("bin/qemu-system-x86_64", QEMU);
    let mut verify = chain.verify_image(&IMAGE.linked_into(&chain.path("image")), options);
    verify.env("PATH", format!("{}:/usr/bin:/bin", chain.path("bin").display()));
    verify
}

fn with_an_archive() -> Chain {
    let chain = Chain::new("kubernetes");
    chain.fetch(&["--image=busybox"]);
    chain
}

/// Waits until two nodes have been started, and returns their processes.
fn await_nodes(chain: &Chain) -> Vec<Pid> {
    let listed = || fs_err::read_to_string(chain.path("nodes")).unwrap_or_default();
    wait_for("the nodes to start", 300, || listed().lines().count() == 2);
    listed().lines().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
}

/// Whether the process is running. A zombie, which has an empty command line, is not.
fn is_running(process: &Pid) -> bool {
    fs_err::read(format!("/proc/{process}/cmdline")).is_ok_and(|line| !line.is_empty())
}

#[test]
fn an_image_that_was_not_mirrored_is_named_with_its_command_before_anything_boots() {
    let (_turn, chain) = (turn(), with_an_archive());
    chain.kbake(&["addons", "--registry", REGISTRY, "--output=addons"]).succeeds();
    let dns = format!("{REGISTRY}/coredns/coredns:v1.11.3");
    let logging = format!("{REGISTRY}/fluent/fluentd:v1.18-1");

    // The node's own CoreDNS has another name, so a real node would lack this one.
    let command = format!("kbake mirror --to-archive usb --image {dns} --image {logging}\n");
    let said =
        verify(&chain, &["--addon=addons"]).fails(2, &[&format!("{dns}, for addons"), &command]);
    assert!(!said.contains("for kubeadm") && !said.contains("boot"), "{said}");

    chain.fetch(&["--image=registry.k8s.io/coredns/coredns:v1.11.3"]);
    verify(&chain, &["--addon=addons"]).fails(2, &[&format!("usb --image {logging}\n")]);
    assert!(!chain.path("nodes").exists());
}

#[test]
fn however_kbake_ends_no_qemu_is_left() {
    let _turn = turn();
    for signal in [Signal::KILL, Signal::TERM] {
        let chain = with_an_archive();
        let mut kbake = Daemon::start(&mut verify(&chain, &[]), &chain.path("log"));
        let nodes = await_nodes(&chain);
        assert!(nodes.iter().all(is_running));
        kill_process(Pid::from_child(kbake.child()), signal).unwrap();
        wait_for("the nodes to end", 30, || !nodes.iter().any(is_running));

        // A node's only network is its socket pairs: it has no user network, tap device or
        // listening socket.
        let options = fs_err::read_to_string(chain.path("options")).unwrap();
        let words = Vec::from_iter(options.split_whitespace());
        let networks =
            words.windows(2).filter(|pair| ["-netdev", "-nic", "-net"].contains(&pair[0]));
        let is_wire = |value: &str| value.starts_with("socket,") && value.contains(",fd=");
        assert_eq!(networks.clone().count(), 6, "{options}");
        assert!(
            networks.clone().all(|it| it[1].starts_with("hubport,") || is_wire(it[1])),
            "{options}"
        );
    }
}

#[test]
fn a_node_that_is_lost_ends_the_run_at_once() {
    let (_turn, chain) = (turn(), with_an_archive());
    let verdict = std::thread::scope(|scope| {
        scope.spawn(|| {
            await_nodes(&chain)
                .into_iter()
                .for_each(|node| kill_process(node, Signal::KILL).unwrap())
        });
        result(&mut verify(&chain, &[]), 1)
    });
    let [("every node comes up and imports its images", detail)] = details(&verdict)[..] else {
        panic!("{verdict:#}")
    };
    assert!(detail.contains(" has powered off"), "{detail}");
    let logs = Path::new(verdict["cluster_logs"].as_str().unwrap());
    assert_eq!(
        fs_err::read_to_string(logs.join("worker-1-kubelet.log")).unwrap(),
        "worker-1 is not up\n"
    );
}

#[test]
fn a_check_that_takes_too_long_fails_and_names_the_folder_of_the_logs() {
    let (_turn, chain) = (turn(), with_an_archive());
    let (table, _) = verify(&chain, &["--timeout=3s"]).exits(1);
    assert!(
        table.contains("Failed: every node comes up and imports its images (cluster)\n  the check timed out after 3 s"),
        "{table}"
    );
    let folder = table.split_once("The cluster's logs are in ").unwrap().1.trim();
    assert!(Path::new(folder).join("control-plane-console.log").exists());
    assert!(!await_nodes(&chain).iter().any(is_running));
}
