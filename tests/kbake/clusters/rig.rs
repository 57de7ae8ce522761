//! The steps from a Kubernetes release to a cluster, as a user without internet access takes them.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Run, folder, kbake, tools, write};

/// The registry that the addons' images are renamed to. It is never contacted.
pub(crate) const REGISTRY: &str = "mirror.example/k8s";

/// A working folder, in which `usb` is the archive of images and `node` the baked image.
pub(crate) struct Chain {
    folder: TempDir,
    /// The list in tests/needs that has its Kubernetes.
    release: &'static str,
}

impl Chain {
    pub(crate) fn new(release: &'static str) -> Self {
        Self { folder: folder(), release }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(self.path(name), content);
    }

    pub(crate) fn kbake(&self, arguments: &[&str]) -> Command {
        let mut command = kbake();
        command.current_dir(&self.folder).args(arguments).env_remove("KUBE_ADDON_REGISTRY");
        command
    }

    /// The value of `--kubernetes`.
    pub(crate) fn kubernetes(&self) -> PathBuf {
        tools().join(self.release).join("bin")
    }

    /// What `tests/pack-images` built. It stands in for the public registries.
    pub(crate) fn upstream(&self) -> PathBuf {
        tools().join(format!("images-{}", self.release))
    }

    /// Fetches the images that `selection` names into `usb`.
    pub(crate) fn fetch(&self, selection: &[&str]) {
        let mut mirror = self.kbake(&["mirror", "--to-archive=usb"]);
        mirror.arg("--from-archive").arg(self.upstream()).args(selection).succeeds();
    }

    /// Fetches kubeadm's images, and those of the built-in DNS, which it renders into `addons`.
    pub(crate) fn fetch_with_dns(&self) {
        self.kbake(&["addons", "--set=grains.cloud=aws", "--output=public"]).succeeds();
        // Leave out the logging addon, since the tests have no fluentd to build its image from.
        fs_err::remove_file(self.path("public/logging.yaml")).unwrap();
        self.fetch(&["public", "--kubernetes", self.kubernetes().to_str().unwrap()]);
        self.kbake(&["addons", "public", "--registry", REGISTRY, "--output=addons"]).succeeds();
    }

    /// Bakes `node`.
    pub(crate) fn bake(&self, options: &[&str]) -> Command {
        let mut command = self.kbake(&["image", "--no-source", "--output=node", "--kubernetes"]);
        command.arg(self.kubernetes()).args(options);
        command
    }

    pub(crate) fn verify(&self, options: &[&str]) -> Command {
        self.verify_image(Path::new("node"), options)
    }

    pub(crate) fn verify_image(&self, image: &Path, options: &[&str]) -> Command {
        let mut command = self.kbake(&["verify", "--cluster", "--images=usb"]);
        command.arg(image).args(options);
        command
    }
}
