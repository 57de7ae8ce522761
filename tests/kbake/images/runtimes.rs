//! The choice of a container runtime, against a stand-in with GitHub's layout.

use kbake_common::digest::Digest;

use super::rig::tiny::{Tiny, any_program, kubernetes};
use super::rig::upstream::publish;
use super::rig::{archive, program, tarball};
use crate::support::Run;

fn publish_stand_ins(tiny: &Tiny, version: &str) {
    let containerd = tarball(&[
        ("bin/containerd", &any_program()),
        ("unique", tiny.signer.fingerprint.as_bytes()),
    ]);
    publish(
        &tiny.site,
        (version, containerd),
        any_program(),
        tarball(&[("./loopback", &any_program())]),
    );
}

#[test]
fn the_distros_containerd_is_used_only_while_it_suits_kubernetes() {
    let tiny = Tiny::new();
    assert_eq!(tiny.plan(&[])["runtime"], "containerd 1.7.24");
    assert_eq!(tiny.site.requests("github").len(), 0);

    tiny.write("kubernetes.tar.gz", kubernetes("v1.36.0", &[]));
    tiny.dry_run(&[])
        .fails(1, &["cannot get", "from upstream", "KBAKE_GITHUB_URL", "--containerd"]);
    publish_stand_ins(&tiny, "2.3.7");
    let plan = tiny.plan(&[]);
    assert_eq!(
        (&plan["runtime"], plan["packages"].get("containerd")),
        (&"containerd 2.3.7".into(), None)
    );

    let (_, stderr) = tiny.dry_run(&["--containerd", "distro"]).exits(0);
    assert!(
        stderr.contains("warning: containerd 1.7.24 is not supported with Kubernetes v1.36.0"),
        "{stderr}"
    );
}

#[test]
fn containerd_can_be_named_or_given() {
    let tiny = Tiny::new();
    publish_stand_ins(&tiny, "2.1.5");
    let path = "/github/containerd/containerd/releases/download/v2.1.5/containerd-2.1.5-linux-amd64.tar.gz";
    let good = tiny.site.take(path);
    tiny.site.put(path, "tampered");
    tiny.dry_run(&["--containerd", "2.1.5"]).fails(1, &["its hash is"]);
    tiny.site.put(path, good);
    assert_eq!(tiny.plan(&["--containerd", "v2.1.5"])["runtime"], "containerd 2.1.5");

    let own = program(r#"puts("containerd github.com/containerd/containerd/v2 v2.0.7 0123abc");"#);
    tiny.write("own.tar.gz", tarball(&[("bin/containerd", &own)]));
    assert_eq!(tiny.plan(&["--containerd", "own.tar.gz"])["runtime"], "containerd 2.0.7");
    tiny.dry_run(&["--containerd", "2.1"]).fails(2, &["a whole version"]);
}

fn crictl(version: &str) -> String {
    let folder = "/github/kubernetes-sigs/cri-tools/releases/download";
    format!("{folder}/v{version}/crictl-v{version}-linux-amd64.tar.gz")
}

fn publish_crictl(tiny: &Tiny, version: &str) {
    tiny.site.put_with_checksum(
        &crictl(version),
        ".sha256",
        tarball(&[("crictl", &any_program())]),
    );
}

#[test]
fn an_older_kubeadm_gets_its_crictl() {
    let tiny = Tiny::new();
    tiny.write("kubernetes.tar.gz", kubernetes("v1.31.4", &[]));
    tiny.dry_run(&[]).fails(1, &["cannot get crictl 1.31.0"]);
    tiny.dry_run(&["--containerd=distro"]).fails(0, &["needs crictl; add it with"]);
    publish_crictl(&tiny, "1.31.0");
    tiny.dry_run(&[]).succeeds();
}

#[test]
fn crictl_comes_along_with_upstreams_runtime_if_it_can_be_had() {
    let (tiny, upstream) = (Tiny::new(), ["--containerd=2.3.7"]);
    publish_stand_ins(&tiny, "2.3.7");
    tiny.dry_run(&upstream).fails(0, &["warning: the node will have no crictl"]);
    publish_crictl(&tiny, "1.32.0");
    assert_eq!(tiny.dry_run(&upstream).exits(0).1.matches("warning").count(), 0);
}

#[test]
fn a_runtime_past_its_end_and_a_kubernetes_past_the_rules_are_warned_of() {
    let tiny = Tiny::new();
    let ended = "warning: containerd 1.7.24 has had no upstream fixes since 2026-09-30";
    let said = tiny.dry_run(&[]).fails(0, &[ended, "the distro may still fix"]);
    assert!(!said.contains("newer than"), "{said}");

    publish_stand_ins(&tiny, "2.3.7");
    publish_crictl(&tiny, "1.37.0");
    tiny.write("kubernetes.tar.gz", kubernetes("v1.39.0", &[]));
    let said = tiny.dry_run(&[]).fails(0, &["v1.39.0 is newer than this kbake's rules", "of 1.37"]);
    assert!(!said.contains("no crictl"), "{said}");
}

#[test]
fn on_docker_1_11_gets_its_crictl_by_a_built_in_checksum_and_the_plugins_of_its_time() {
    let tiny = Tiny::new();
    tiny.write(
        "docker.toml",
        "extends = 'tiny.toml'\nruntime = { engine = 'docker', package = 'docker.io' }",
    );
    let recipe = fs_err::read_to_string(tiny.path().join("tiny.toml")).unwrap();
    tiny.write("tiny.toml", recipe.replace(r#", cni_folder = "/usr/lib/cni""#, ""));
    tiny.write("docker.deb", archive::deb("docker.io 1.6.2", &[]));
    let own = ["--distro", "docker.toml", "--deb", "docker.deb"];

    tiny.write("kubernetes.tar.gz", kubernetes("v1.10.13", &[]));
    let said = tiny.dry_run(&own).fails(1, &["cannot get cni-plugins 0.9.1", "KBAKE_GITHUB_URL"]);
    assert!(!said.contains("--containerd"), "{said}");
    let plugins = "/github/containernetworking/plugins/releases/download/v0.9.1/cni-plugins-linux-amd64-v0.9.1.tgz";
    tiny.site.put_with_checksum(plugins, ".sha256", tarball(&[("./flannel", &any_program())]));
    tiny.dry_run(&own).succeeds();
    assert_eq!(tiny.site.requests("crictl").len(), 0);
    tiny.dry_run(&own)
        .arg("--registry-mirror=docker.io=https://mirror.example")
        .fails(2, &["Docker 1.6.2 cannot be given a registry mirror"]);

    tiny.write("kubernetes.tar.gz", kubernetes("v1.11.10", &[]));
    tiny.site.put(&crictl("1.11.1"), tarball(&[("crictl", &any_program())]));
    tiny.dry_run(&own).fails(1, &["cannot get crictl 1.11.1", "its hash is", "ccf83574"]);
}

#[test]
fn a_deb_takes_the_place_of_a_docker_repository_that_is_gone() {
    let tiny = Tiny::new();
    let recipe = format!(
        "extends = 'tiny.toml'
         runtime = {{ engine = 'docker', package = 'docker-ce', repository = 'docker', replaced_by = ['docker-engine'] }}
         repositories.docker = {{ url = '{}', suite = 'jessie', components = ['stable'], keys = ['key.asc'] }}",
        tiny.site.url("/gone")
    );
    tiny.write("docker.toml", recipe);
    tiny.write("docker.deb", archive::deb("docker-engine 1.11.2-0~jessie", &[]));
    let own = ["--distro", "docker.toml", "--deb", "docker.deb"];
    tiny.dry_run(&own).fails(2, &["Kubernetes v1.32.3 cannot use Docker"]);

    tiny.write("kubernetes.tar.gz", kubernetes("v1.3.10", &[]));
    tiny.dry_run(&own[..2])
        .fails(1, &["the repository docker", "docker-ce", "as a file with --deb"]);
    assert_eq!(tiny.plan(&own)["runtime"], "docker 1.11.2");
    let by_digest = format!("--preload=example.com/app@{}", Digest::of(""));
    tiny.dry_run(&[&own[..], &[&by_digest]].concat())
        .fails(2, &["Docker cannot load", "NAME:TAG@DIGEST"]);
}
