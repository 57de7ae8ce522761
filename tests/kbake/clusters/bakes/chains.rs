//! Images that form a cluster.

use kbake_common::oci::Layout;

use super::details;
use crate::clusters::rig::{Chain, REGISTRY};
use crate::images::bakes::turn;
use crate::images::rig::site::Site;
use crate::images::rig::upstream::publish_containerd_2;
use crate::images::rig::{folder, shell};
use crate::support::{Run, result};

#[test]
#[ignore = "test-full"]
fn mirrored_images_a_baked_node_and_moved_addons_make_a_cluster() {
    let (_turn, chain) = (turn(), Chain::new("kubernetes"));
    chain.fetch_with_dns();
    // Use the line ends and byte order mark of an editor on Windows.
    chain.write(
        "app.yaml",
        format!("\u{feff}{}", include_str!("../app.yaml").replace('\n', "\r\n")),
    );
    chain.fetch(&["app.yaml"]);
    chain
        .kbake(&["addons", "app.yaml", "--registry", REGISTRY, "--layout=flat", "--output=app"])
        .succeeds();
    chain.bake(&["--pause-image", &format!("{REGISTRY}/pause:3.10")]).succeeds();

    let verdict =
        result(&mut chain.verify(&["--addon=addons", "--addon=app", "--junit=junit.xml"]), 0);
    let dns = details(&verdict).into_iter().find(|(name, _)| name.starts_with("DNS")).unwrap().1;
    assert!(dns.starts_with("control-plane.kbake-verify.svc.cluster.local is 10."), "{dns}");
    assert_eq!(
        details(&verdict),
        [
            ("every node comes up and imports its images", ""),
            ("kubeadm init succeeds", ""),
            ("the control plane is healthy", ""),
            ("kubeadm join succeeds on worker-1", ""),
            (
                "the pod network and the addons are applied",
                "the pod network comes from the bridge plugin"
            ),
            ("every node is Ready", ""),
            ("a pod runs on each node", ""),
            ("kubectl logs works", ""),
            ("kubectl exec works", ""),
            ("a pod reaches a pod on another node", ""),
            ("a pod reaches a Service", ""),
            ("every workload of addons is available", "1 of 7 objects are workloads"),
            ("every workload of app is available", "2 of 5 objects are workloads"),
            ("DNS resolves a Service", dns),
            ("a rebooted worker is Ready again", ""),
        ]
    );
    let junit = fs_err::read_to_string(chain.path("junit.xml")).unwrap();
    assert_eq!(junit.matches(r#"classname="cluster""#).count(), 15, "{junit}");
}

#[test]
#[ignore = "test-full"]
fn the_newest_kubernetes_on_containerd_2_makes_three_hardened_nodes_a_cluster_on_an_addons_network()
{
    let (_turn, chain) = (turn(), Chain::new("kubernetes-newest"));
    chain.fetch_with_dns();
    // Name the image by the digest of its index, as Cilium does.
    let busybox = Layout::open(&chain.upstream()).unwrap().find(&"busybox".parse().unwrap());
    let busybox = format!("{REGISTRY}/library/busybox@{}", busybox.unwrap().unwrap().digest);
    chain.write("network.yaml", include_str!("../network.yaml").replace("BUSYBOX", &busybox));
    chain.fetch(&["--image=busybox"]);

    let github = Site::start();
    let containerd = publish_containerd_2(&github, folder().path());
    chain
        .bake(&["--containerd", &containerd, "--harden"])
        .env("KBAKE_GITHUB_URL", github.url("/github"))
        .succeeds();

    let options = ["--nodes=3", "--addon=addons", "--addon=network.yaml"];
    let verdict = result(&mut chain.verify(&options), 0);
    for check in [
        ("kubeadm join succeeds on worker-2", ""),
        ("the pod network and the addons are applied", "the pod network comes from network.yaml"),
        ("a rebooted worker is Ready again", ""),
    ] {
        assert!(details(&verdict).contains(&check), "{verdict:#}");
    }
}

#[test]
#[ignore = "test-full"]
fn a_release_is_published_once_hyperkube_has_run_its_control_plane() {
    let (_turn, chain) = (turn(), Chain::new("kubernetes"));
    chain.fetch(&[
        "--image=registry.k8s.io/etcd:3.5.16-0",
        "--image=registry.k8s.io/coredns/coredns:v1.11.3",
    ]);
    let mut pause =
        chain.kbake(&["mirror", "--image=registry.k8s.io/pause:3.10", "--to-archive=preloaded"]);
    pause.arg("--from-archive").arg(chain.upstream()).succeeds();
    let mut hyperkube = chain.kbake(&["hyperkube", "--output=hyperkube.tar", "--kubernetes"]);
    hyperkube.arg(chain.kubernetes()).succeeds();
    chain.kbake(&["addons", "--output=addons"]).succeeds();
    chain.write(
        "kbake.toml",
        format!(
            "kubernetes = {:?}
             [[image]]
             size = '2GiB'
             no-source = true
             preload = 'preloaded'
             [verify]
             cluster = true
             addon = 'addons/dns.yaml'
             images = ['usb', 'hyperkube.tar']
             [upload]
             destination = 'releases'
             marker = 'stable.txt'",
            chain.kubernetes()
        ),
    );

    chain.kbake(&["release", "--plan"]).succeeds();
    let (_, said) = chain.kbake(&["release", "--only=cluster"]).exits(0);
    for program in ["apiserver", "controller-manager", "proxy", "scheduler"] {
        let line =
            format!("Taking registry.k8s.io/kube-{program}:v1.32.3 from registry.k8s.io/hyperkube");
        assert!(said.contains(&line), "{said}");
    }
    assert_eq!(shell(&chain.path("releases"), "find . -type f -printf '%f\\n'"), "cluster.json\n");

    let (table, said) = chain.kbake(&["release"]).exits(0);
    assert!(table.contains("present  cluster") && !said.contains("verifying"), "{table}{said}");
    assert_eq!(
        fs_err::read_to_string(chain.path("releases/stable.txt")).unwrap().trim(),
        "v1.32.3"
    );
    let junit =
        fs_err::read_to_string(chain.path("out/release/verdicts/image-trixie-v1.32.3-cluster.xml"));
    assert!(junit.unwrap().contains("a rebooted worker is Ready again"));
}
