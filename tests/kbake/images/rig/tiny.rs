//! A distro of a few empty packages on loopback, for everything that happens before the slow part.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::archive::{self, Signer};
use super::site::Site;
use super::{tarball, write};
use crate::support::{Run, kbake};

pub(crate) const SUITE: &str = "/debian/dists/tiny";
pub(crate) const INDEX: &str = "main/binary-amd64/Packages";

pub(crate) struct Tiny {
    pub(crate) site: Site,
    pub(crate) signer: Signer,
    /// The text that its `InRelease` signs.
    pub(crate) release: String,
    folder: TempDir,
}

impl Tiny {
    pub(crate) fn new() -> Self {
        Self::with(Signer::new("never"), &[])
    }

    /// `packages` are as [`archive::deb`] takes them.
    pub(crate) fn with(signer: Signer, packages: &[&str]) -> Self {
        let site = Site::start();
        let lines = ["base 1; Essential: yes", "containerd 1.7.24~ds1-6"].iter().chain(packages);
        // Unlike any other test's, so that no cache has them.
        let debs: Vec<_> =
            lines.map(|line| archive::deb(line, &[("key", &signer.fingerprint)])).collect();
        let index = (INDEX, archive::pool(&site, "/debian", &debs));
        let release = archive::release(&site, SUITE, "Codename: tiny\n", index);
        let tiny = Self { site, signer, release, folder: super::folder() };
        tiny.sign(&tiny.release, "");
        tiny.write("key.asc", tiny.signer.public_key());
        tiny.write("kubernetes.tar.gz", kubernetes("v1.32.3", &[]));
        tiny.recipe("");
        tiny
    }

    pub(crate) fn sign(&self, release: &str, options: &str) {
        self.site.put(
            &format!("{SUITE}/InRelease"),
            self.signer.sign(release, &format!("{options} --clearsign")),
        );
    }

    /// Writes the recipe again, with `more` after the keys of its one repository.
    pub(crate) fn recipe(&self, more: &str) {
        let recipe = format!(
            r#"
            architecture = "amd64"
            user = "admin"
            merged_usr = true
            apt_key_folder = "/etc/apt/keyrings"
            ext4_features = "extent"
            overlays = ["kbake:node"]
            hardware = {{ boot_modes = ["bios"], ena = false, nvme = false, imdsv2 = false }}
            kubernetes = {{ versions = ">=1.2, <1.40", default = "stable" }}
            runtime = {{ engine = "containerd", package = "containerd", cni_folder = "/usr/lib/cni" }}

            [repositories.main]
            url = "{}"
            suite = "tiny"
            components = ["main"]
            keys = ["key.asc"]
            {more}"#,
            self.site.url("/debian")
        );
        self.write("tiny.toml", recipe);
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        write(self.path().join(name), content)
    }

    /// `kbake image` in this folder, with this site for Kubernetes' and for GitHub.
    pub(crate) fn bake(&self, arguments: &[&str]) -> Command {
        let mut command = kbake();
        command.current_dir(self.path()).arg("image").args(arguments);
        for (flag, default) in [("--distro", "tiny.toml"), ("--kubernetes", "kubernetes.tar.gz")] {
            if !arguments.contains(&flag) {
                command.args([flag, default]);
            }
        }
        command
            .env("KBAKE_KUBERNETES_URL", self.site.url(""))
            .env("KBAKE_GITHUB_URL", self.site.url("/github"));
        command
    }

    pub(crate) fn dry_run(&self, arguments: &[&str]) -> Command {
        self.bake(&[arguments, &["--dry-run", "--json"]].concat())
    }

    /// What would be baked.
    #[track_caller]
    pub(crate) fn plan(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.dry_run(arguments).succeeds()).unwrap()
    }
}

/// A program for this machine that does nothing.
pub(crate) fn any_program() -> Vec<u8> {
    fs_err::read("/bin/true").unwrap()
}

pub(crate) fn source() -> Vec<u8> {
    tarball(&[("cmd/kubelet/kubelet.go", b"package main")])
}

/// A node tarball of today with stand-in programs. `files` come last, so replace its own.
pub(crate) fn kubernetes(version: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let (program, source) = (any_program(), source());
    let own: [(&str, &[u8]); 6] = [
        ("kubernetes/version", version.as_bytes()),
        ("kubernetes/LICENSES/LICENSE", b"Apache"),
        ("kubernetes/kubernetes-src.tar.gz", &source),
        ("kubernetes/node/bin/kubeadm", &program),
        ("kubernetes/node/bin/kubectl", &program),
        ("kubernetes/node/bin/kubelet", &program),
    ];
    tarball(&[&own, files].concat())
}
