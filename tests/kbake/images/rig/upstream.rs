//! A stand-in for GitHub, with the releases of a container runtime.

use std::path::Path;

use kbake_common::digest::Digest;

use super::site::Site;
use super::{debian, shell};

/// Publishes containerd, and runc with the CNI plugins, as their makers do below `/github`.
pub(crate) fn publish(
    site: &Site,
    (version, containerd): (&str, Vec<u8>),
    runc: Vec<u8>,
    plugins: Vec<u8>,
) {
    let files = [
        (
            format!("containerd/containerd/releases/download/v{version}"),
            format!("containerd-{version}-linux-amd64.tar.gz"),
            None,
            containerd,
        ),
        (
            "opencontainers/runc/releases/download/v1.4.4".into(),
            "runc.amd64".into(),
            Some("runc.sha256sum"),
            runc,
        ),
        (
            "containernetworking/plugins/releases/download/v1.8.0".into(),
            "cni-plugins-linux-amd64-v1.8.0.tgz".into(),
            Some("cni-plugins-linux-amd64-v1.8.0.tgz.sha256"),
            plugins,
        ),
    ];
    for (folder, name, checksums, content) in files {
        let checksums = checksums.map_or(format!("{name}.sha256sum"), str::to_owned);
        site.put(
            &format!("/github/{folder}/{checksums}"),
            format!("{}  {name}\n", Digest::of(&content).hex()),
        );
        site.put(&format!("/github/{folder}/{name}"), content);
    }
}

/// Publishes real programs in upstream's layout, with a containerd 2 from Debian's testing suite.
pub(crate) fn publish_containerd_2(site: &Site, folder: &Path) -> String {
    let version = debian::extract("testing", "containerd", folder);
    let version = version.split(['+', '~', '-']).next().unwrap().to_owned();
    debian::extract("bookworm", "runc", folder);
    debian::extract("bookworm", "containernetworking-plugins", folder);
    shell(
        folder,
        "tar -c -C usr bin | gzip -1 >containerd.tgz; tar -czf cni.tgz -C usr/lib/cni ./bridge ./host-local ./loopback",
    );
    let read = |name| fs_err::read(folder.join(name)).unwrap();
    publish(site, (&version, read("containerd.tgz")), read("usr/sbin/runc"), read("cni.tgz"));
    version
}
