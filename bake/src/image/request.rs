//! The settings and input files of a bake, as the caller gives them.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::image::Features;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_common::size::GIB;
use smart_default::SmartDefault;

use crate::formats::Format;
use crate::kubernetes::SourceCode;
use crate::lock::{DiskSize, Lock, Requested, TARBALL};
use crate::recipe::Variant;
use crate::setting_names::FORMAT;
use crate::stages::node::OwnValues;

/// The inputs of one image.
#[derive(Debug, Clone, SmartDefault)]
pub struct Request {
    /// The image's name. The default is the distro's.
    pub name: Option<String>,
    /// A built-in recipe's name, or a recipe file.
    #[default("trixie".into())]
    pub distro: String,
    /// The default is the recipe's architecture.
    pub architecture: Option<Architecture>,
    /// Secure Boot, hardening and the providers.
    pub features: Features,
    /// A version, marker, URL, tarball or folder. The default is the lock's version, or else the
    /// recipe's.
    pub kubernetes: Option<String>,
    /// Where Kubernetes' source comes from.
    #[default(SourceCode::Release)]
    pub source: SourceCode,
    /// The output folder. The default is `out/NAME-VERSION-ARCH`.
    pub output: Option<PathBuf>,
    /// Extra packages, each as `NAME` or `NAME=VERSION`.
    pub packages: Vec<String>,
    /// Extra packages as `.deb` files.
    pub debs: Vec<PathBuf>,
    /// Folders to copy into the image. A later one's files replace an earlier one's.
    pub overlays: Vec<PathBuf>,
    /// Scripts to run in the image, in order.
    pub scripts: Vec<PathBuf>,
    /// Values for the overlays' templates.
    pub values: OwnValues,
    /// Files that only the scripts can read, each as `ID=FILE`.
    pub secrets: Vec<String>,
    /// Files of answers to packages' questions.
    pub debconf: Vec<PathBuf>,
    /// The private key that signs the kernel modules which the distro does not ship.
    pub module_key: Option<PathBuf>,
    /// That key's certificate, unless it is in the key's file.
    pub module_certificate: Option<PathBuf>,
    /// Whether to open a shell in the tree, on this process's standard streams, if a script fails.
    pub shell_on_failure: bool,
    /// Certificates for the image to trust.
    pub ca_certificates: Vec<PathBuf>,
    /// Container images: references, archives, or `kubeadm`.
    pub preload: Vec<String>,
    /// Pairs of a preloaded image and an additional name that it gets on the node.
    pub preload_aliases: Vec<(Reference, Reference)>,
    /// The pods' sandbox image. The default is the one that kubeadm lists.
    pub pause_image: Option<String>,
    /// The node's mirrors of container registries, each as `HOST=URL`.
    pub registry_mirrors: Vec<String>,
    /// A program that gives kubelet registry logins.
    pub credential_provider: Option<PathBuf>,
    /// `distro`, a version or a tarball. The default is the distro's, if it supports this
    /// Kubernetes.
    pub containerd: Option<String>,
    /// Mirrors from which to download the package archives, each as `[NAME=]URL`.
    pub mirrors: Vec<String>,
    /// The size of the disk.
    #[default(DiskSize::Bytes(8 * GIB))]
    pub size: DiskSize,
    /// The formats to publish. The default is the raw disk, which is written in any case.
    pub formats: Vec<Format>,
    /// A lock that pins the bake. The rest of the request must match it; see [`Lock::request`].
    pub lock: Option<Lock>,
    /// Whether to choose the packages again from today's archives, and take the rest from the lock.
    pub update_packages: bool,
    /// Whether to download nothing, and use only the cache.
    pub offline: bool,
    /// Whether the plan will not be run, in which case the output folder is not created or locked.
    pub dry_run: bool,
}

impl Request {
    pub(super) fn variant(&self) -> Variant {
        Variant { architecture: self.architecture, features: self.features, released: None }
    }

    /// Whether other users of the host cannot read one of the packages, scripts, answers or archives.
    pub(super) fn has_private_file(&self) -> bool {
        let archives = self.preload.iter().map(Path::new);
        let files = self.debs.iter().chain(&self.scripts).chain(&self.credential_provider);
        (files.chain(&self.debconf).map(PathBuf::as_path).chain(archives))
            .any(|file| file.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 == 0))
    }

    /// The requested formats, sorted and without duplicates, so that their order changes no output.
    pub(super) fn formats(&self) -> Result<Vec<Format>> {
        let mut formats = BTreeSet::from_iter(self.formats.iter().copied());
        if formats.contains(&Format::Qcow2) && formats.contains(&Format::Qcow2Compressed) {
            reject!("`qcow2` and `qcow2-compressed` are both written to {}", Format::Qcow2;
                "leave one of them out of {FORMAT}");
        }
        if formats.is_empty() {
            formats.insert(Format::Raw);
        }
        Ok(formats.into_iter().collect())
    }
}

impl Lock {
    /// A request that bakes this lock's image again. A lock has no paths, so the caller must add
    /// the overlays, scripts and other files.
    pub fn request(self) -> Request {
        let Requested { distro, architecture, features, size, containerd, extra_packages, .. } =
            self.asked.clone();
        Request {
            name: self.asked.name.clone(),
            size,
            distro,
            architecture: Some(architecture),
            features,
            source: if self.kubernetes.source.is_some() {
                SourceCode::Release
            } else {
                SourceCode::None
            },
            containerd: containerd.filter(|choice| choice != TARBALL),
            packages: extra_packages.into_iter().collect(),
            preload: self.pulled.keys().map(Reference::to_string).collect(),
            lock: Some(self),
            ..Request::default()
        }
    }
}
