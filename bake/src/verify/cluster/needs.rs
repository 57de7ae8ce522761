//! Lists the container images that a cluster will ask for, by looking into the node's disk.

use std::path::Path;

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::reference::Reference;

use super::request::Addon;
use crate::cache::key;
use crate::context::Context;
use crate::formats::raw::open_root;
use crate::kubernetes::{self, is_pause};

const KUBEADM: &str = "/usr/bin/kubeadm";
const CONTAINERD_SETTINGS: &str = "/etc/containerd/config.toml";
/// The keys that set the pause image, below `plugins` in the settings of containerd 1 and
/// containerd 2.
const PAUSE_SETTINGS: [&[&str]; 2] = [
    &["io.containerd.grpc.v1.cri", "sandbox_image"],
    &["io.containerd.cri.v1.images", "pinned_images", "sandbox"],
];
/// The programs that only the first node runs, each as a static pod.
pub(super) const CONTROL_PLANE: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// A container image that the cluster will pull, and what needs it.
pub(super) struct NeededImage {
    pub(super) name: Reference,
    pub(super) user: NeededBy,
}

#[derive(Clone, PartialEq)]
pub(super) enum NeededBy {
    Kubeadm,
    Runtime,
    Addon(String),
}

impl NeededImage {
    pub(super) fn is_for_workers(&self) -> bool {
        !(self.user == NeededBy::Kubeadm && CONTROL_PLANE.contains(&program(&self.name)))
    }
}

/// The last part of an image's name, such as `etcd`.
pub(super) fn program(image: &Reference) -> &str {
    image.repository().rsplit('/').next().unwrap_or_default()
}

/// Lists the images that kubeadm, containerd and the addons need. Also returns the pause image.
pub(super) async fn list(
    context: &Context,
    image: &Image,
    disk: &Path,
    addons: &[Addon],
) -> Result<(Vec<NeededImage>, Reference)> {
    let (disk, described) = (disk.to_owned(), image.disk.clone());
    let read_disk = context.with_cache(move |cache| {
        let root = open_root(&disk, described.root.start)?;
        let kubeadm = (root.open(KUBEADM).with_context(|| format!("cannot read {KUBEADM}")))
            .hint("a cluster needs an image whose release has kubeadm")
            .invalid()?;
        let kubeadm = cache.store(key("kubeadm of a disk", &described.digest), kubeadm)?;
        // Missing or invalid settings are no error here: containerd reports them when the node
        // boots.
        Ok((kubeadm, root.read_to_string(CONTAINERD_SETTINGS).unwrap_or_default()))
    });
    let (kubeadm, settings) = read_disk.await?;

    let listed = kubernetes::listed_images(context, kubeadm, &image.kubernetes.version).await;
    let listed =
        listed.context("cannot ask the image's kubeadm which container images it needs")?;
    let pause = pause_image(&settings).or_else(|| listed.iter().find(|it| is_pause(it)).cloned());
    let pause = pause.context("neither containerd's settings nor kubeadm name a pause image")?;

    let need = |name: &Reference, user: NeededBy| NeededImage { name: name.clone(), user };
    let mut needs = Vec::from_iter(listed.iter().map(|name| need(name, NeededBy::Kubeadm)));
    if !listed.contains(&pause) {
        needs.push(need(&pause, NeededBy::Runtime));
    }
    for Addon { name, images, .. } in addons {
        needs.extend(images.iter().map(|image| need(image, NeededBy::Addon(name.clone()))));
    }
    Ok((needs, pause))
}

fn pause_image(settings: &str) -> Option<Reference> {
    let settings: toml::Table = settings.parse().ok()?;
    PAUSE_SETTINGS.iter().find_map(|keys| {
        let value = keys.iter().try_fold(settings.get("plugins")?, |table, key| table.get(key))?;
        value.as_str()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_image_is_found_in_the_settings_of_either_containerd() {
        for settings in [
            "[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'm.test/pause:1'",
            "[plugins.'io.containerd.cri.v1.images']\npinned_images.sandbox = 'm.test/pause:1'",
        ] {
            assert_eq!(pause_image(settings).unwrap().to_string(), "m.test/pause:1");
        }
        assert_eq!(pause_image("version = 2"), None);
    }
}
