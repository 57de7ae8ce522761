//! The downloads of a default jessie bake, each of which its makers may have withdrawn.

use std::process::Command;

use super::rig::archive;
use super::rig::tarball;
use super::rig::tiny::{Tiny, any_program, kubernetes};
use crate::manual::doctor::assert_finds;
use crate::support::{Run, kbake};

const DOCKER: &str = "docker-ce=17.03.2~ce-0~debian-jessie";
const DOCKER_FILE: &str = "/docker/pool/docker-ce_17.03.2~ce-0~debian-jessie.deb";
const TARBALL: &str = "/release/v1.11.10/kubernetes-node-linux-amd64.tar.gz";
const PLUGINS: &str = "/github/containernetworking/plugins/releases/download/v0.9.1/cni-plugins-linux-amd64-v0.9.1.tgz";
const CRICTL: &str =
    "/github/kubernetes-sigs/cri-tools/releases/download/v1.11.1/crictl-v1.11.1-linux-amd64.tar.gz";

/// A distro with jessie's Kubernetes and Docker, whose site has every download.
fn old_distro() -> Tiny {
    let tiny = Tiny::new();
    // The signer's fingerprint keeps the package out of the cache that the tests share.
    let docker = archive::deb(&DOCKER.replace('=', " "), &[("key", &tiny.signer.fingerprint)]);
    let index = ("stable/binary-amd64/Packages", archive::pool(&tiny.site, "/docker", &[docker]));
    let release = archive::release(&tiny.site, "/docker/dists/old", "Codename: old\n", index);
    tiny.site.put("/docker/dists/old/InRelease", tiny.signer.sign(&release, "--clearsign"));

    let unique = tiny.signer.fingerprint.as_bytes();
    let release = kubernetes("v1.11.10", &[("kubernetes/unique", unique)]);
    tiny.site.put_with_checksum(TARBALL, ".sha256", release);
    let plugins = tarball(&[("./loopback", &any_program()), ("./unique", unique)]);
    tiny.site.put_with_checksum(PLUGINS, ".sha256", plugins);
    tiny.site.put_with_checksum(CRICTL, ".sha256", tarball(&[("crictl", &any_program())]));

    let recipe = format!(
        "extends = 'tiny.toml'
         kubernetes.default = 'v1.11.10'
         runtime = {{ engine = 'docker', package = '{DOCKER}', repository = 'docker' }}
         repositories.docker = {{ url = '{}', suite = 'old', components = ['stable'], keys = ['key.asc'] }}",
        tiny.site.url("/docker")
    );
    tiny.write("old.toml", recipe);
    tiny
}

fn plan(tiny: &Tiny, flags: &[&str]) -> Command {
    tiny.dry_run(&[&["--distro", "old.toml", "--kubernetes", "v1.11.10"], flags].concat())
}

fn doctor(tiny: &Tiny) -> Command {
    let mut command = kbake();
    command.current_dir(tiny.path()).args(["doctor", "--distro=old.toml"]);
    command.env("KBAKE_KUBERNETES_URL", tiny.site.url(""));
    command.env("KBAKE_GITHUB_URL", tiny.site.url("/github"));
    command
}

#[test]
fn doctor_and_the_plan_ask_for_each_download_and_name_the_flag_that_supplies_it() {
    let tiny = old_distro();
    for (path, check, flag) in [
        (TARBALL, "Kubernetes v1.11.10", "--kubernetes"),
        (DOCKER_FILE, DOCKER, "--deb"),
        (PLUGINS, "cni-plugins 0.9.1", "--deb"),
    ] {
        let file = tiny.site.take(path);
        assert_finds(&mut doctor(&tiny), check, "failed", &["no longer has it", flag]);
        plan(&tiny, &[]).fails(1, &[flag]);
        tiny.site.put(path, file);
        assert_finds(&mut doctor(&tiny), check, "ok", &[]);
    }
    assert!(plan(&tiny, &[]).succeeds().contains("docker 17.03.2"));
}

#[test]
fn packages_take_the_place_of_the_downloads_from_github() {
    let tiny = old_distro();
    tiny.site.take(CRICTL);
    assert_finds(&mut doctor(&tiny), "crictl 1.11.1", "failed", &["cri-tools with --deb"]);

    tiny.write("cni.deb", archive::deb("kubernetes-cni 0.7.5", &[]));
    tiny.write("crictl.deb", archive::deb("cri-tools 1.11.1", &[]));
    let requests = tiny.site.requests("/github").len();
    plan(&tiny, &["--deb=cni.deb", "--deb=crictl.deb"]).succeeds();
    assert_eq!(tiny.site.requests("/github").len(), requests);
}

#[test]
fn doctor_asks_for_the_pause_image_where_a_bake_would_pull_it() {
    let tiny = old_distro();
    let mut command = doctor(&tiny);
    // The site is the proxy for every HTTPS host, and refuses each tunnel.
    command.env_remove("KBAKE_KUBERNETES_URL").env_remove("NO_PROXY").env_remove("no_proxy");
    command.env("HTTPS_PROXY", tiny.site.url("")).env("https_proxy", tiny.site.url(""));
    assert_finds(&mut command, "k8s.gcr.io/pause:3.1", "warning", &["--preload", "--pause-image"]);
    assert_ne!(tiny.site.requests("k8s.gcr.io:443").len(), 0);
}
