//! `kbake mirror --kubernetes`, held against the real kubeadm.

use std::process::Command;

use kbake_common::oci::Layout;
use tempfile::TempDir;

use crate::support::{Run, folder, tools};
use crate::transfers::rig::images::image;
use crate::transfers::rig::registry::Registry;
use crate::transfers::rig::{kbake, tool};

fn kubeadm_images(flags: &[&str]) -> Vec<String> {
    let mut kubeadm = tool("kubernetes", "kubeadm");
    kubeadm.args(["config", "images", "list", "--kubernetes-version=v1.32.3"]).args(flags);
    kubeadm.succeeds().lines().map(str::to_owned).collect()
}

/// An archive with a made-up image under each name that kubeadm lists, and their digests.
fn archive() -> (TempDir, Vec<String>) {
    let folder = folder();
    let layout = Layout::create(folder.path()).unwrap();
    let add = |(seed, name): (u64, String)| {
        let image = image(&layout, "amd64", &[(seed, 100)]);
        layout.set_name(&name.parse().unwrap(), &image).unwrap();
        image.digest.to_string()
    };
    let digests = (1..).zip(kubeadm_images(&[])).map(add).collect();
    (folder, digests)
}

/// It reads from `archive` alone, and could reach no other host than loopback if it tried.
fn mirror(archive: &TempDir, registry: &Registry) -> Command {
    let mut command = kbake("mirror");
    command.env("HTTPS_PROXY", format!("http://{}", registry.host));
    command.arg("--from-archive").arg(archive.path());
    command
}

/// The digests of what kubeadm would pull with the `--image-repository` that `errors` advises.
fn pulled(registry: &Registry, errors: &str) -> Vec<String> {
    let advice = errors.split("--image-repository ").nth(1).unwrap().lines().next().unwrap();
    let names = kubeadm_images(&["--image-repository", advice]);
    names.iter().map(|name| registry.verified_digest(name.split_once('/').unwrap().1)).collect()
}

#[test]
fn kubeadm_finds_its_images_under_every_layout() {
    let (registry, (archive, digests)) = (Registry::start(), archive());
    for layout in ["path", "host", "flat"] {
        let mut command = mirror(&archive, &registry);
        command.arg("--kubernetes").arg(tools().join("kubernetes/bin"));
        command.args(["--layout", layout, "--registry", &registry.image(layout)]);
        assert_eq!(pulled(&registry, &command.exits(0).1), digests);
    }
}

#[test]
fn an_archive_remembers_which_images_are_kubeadms() {
    let (registry, (upstream, digests), carried) = (Registry::start(), archive(), folder());
    let mut pack = mirror(&upstream, &registry);
    pack.arg("--kubernetes").arg(tools().join("kubernetes/bin"));
    pack.arg("--to-archive").arg(carried.path()).succeeds();

    let (_, errors) = mirror(&carried, &registry).args(["--registry", &registry.host]).exits(0);
    assert_eq!(pulled(&registry, &errors), digests);
    assert!(errors.contains(&format!("{} copied", digests.len() + 1)), "{errors}");
    let by_own_path =
        kubeadm_images(&[]).into_iter().find(|name| name.contains("/coredns/coredns"));
    assert!(registry.has(by_own_path.unwrap().split_once('/').unwrap().1));
}
