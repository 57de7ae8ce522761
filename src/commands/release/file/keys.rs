//! The keys of `kbake.toml` that are not a command's own flags, beside those that are.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgAction;
use kbake_bake::{Request, Source};
use kbake_common::image::Architecture;
use kbake_common::size::Size;
use kbake_release::Destination;

use crate::commands::addons::EditOptions;
use crate::commands::hyperkube;
use crate::commands::image::Format;
use crate::commands::upload::AccessOptions;

#[derive(clap::Args)]
pub(in crate::commands::release) struct TopKeys {
    /// A version (v1.32.3), a marker (1.32, stable), a URL, a release tarball or a folder of binaries
    #[arg(long, default_value = "stable")]
    pub(in crate::commands::release) kubernetes: String,
    /// The folder for the images and for release.json
    #[arg(long, default_value = "out/release")]
    pub(in crate::commands::release) output: PathBuf,
    /// Fetch an archive from here, as [NAME=]URL; with no name, the distro's main one
    #[arg(long)]
    pub(in crate::commands::release) mirror: Vec<String>,
    /// Create the ECR repositories that are missing
    #[arg(long)]
    pub(in crate::commands::release) create_repositories: bool,
    #[command(flatten)]
    pub(in crate::commands::release) access: AccessOptions,
}

#[derive(clap::Args)]
pub(in crate::commands::release) struct ImageKeys {
    /// What tells this image from others of its version [default: the distro's name]
    #[arg(long, value_parser = plain_name)]
    pub(in crate::commands::release) name: Option<String>,
    /// Boot the image, and publish it only if it passes
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(in crate::commands::release) verify: bool,
    /// Names from `kbake distros`, or recipe files
    #[arg(long, default_value = "trixie")]
    pub(in crate::commands::release) distro: String,
    /// Versions, markers, URLs, tarballs or folders [default: the release's]
    #[arg(long)]
    pub(in crate::commands::release) kubernetes: Option<String>,
    /// Kubernetes' source, where the release has none
    #[arg(long)]
    source: Option<PathBuf>,
    /// Bake without Kubernetes' source
    #[arg(long, conflicts_with = "source")]
    no_source: bool,
    /// The disk's size; the root grows to fill a larger volume
    #[arg(long, default_value = "8GiB")]
    size: Size,
    /// The disks to write; the raw one is always written
    #[arg(long, value_enum, value_delimiter = ',')]
    format: Vec<Format>,
    /// Also install these packages, as NAME[=VERSION]
    #[arg(long)]
    package: Vec<String>,
    /// Also install these package files, with what they depend on
    #[arg(long)]
    deb: Vec<PathBuf>,
    /// Trust these CA certificates
    #[arg(long)]
    ca_cert: Vec<PathBuf>,
    /// Copy these trees in; *.j2 files are rendered
    #[arg(long)]
    overlay: Vec<PathBuf>,
    /// Run these scripts in the image, as root and with no network
    #[arg(long)]
    run: Vec<PathBuf>,
    /// Which containerd: distro, a version or a tarball
    #[arg(long)]
    containerd: Option<String>,
    /// Import these images or archives at boot; `kubeadm` stands for all that kubeadm lists
    #[arg(long)]
    preload: Vec<String>,
    /// The sandbox image [default: the one that this kubeadm names]
    #[arg(long)]
    pause_image: Option<String>,
    /// Have the node pull a host's images from elsewhere, as HOST=URL
    #[arg(long)]
    registry_mirror: Vec<String>,
    /// The program that gives kubelet registry logins, such as ecr-credential-provider
    #[arg(long)]
    credential_provider: Option<PathBuf>,
}

impl ImageKeys {
    pub(in crate::commands::release) fn request(self) -> Request {
        let mut request = Request::default();
        request.distro = self.distro;
        request.source = match self.source {
            Some(path) => Source::Tarball(path),
            None if self.no_source => Source::None,
            None => Source::Release,
        };
        request.size = self.size;
        request.qcow2 = self.format.iter().any(|format| matches!(format, Format::Qcow2));
        request.packages = self.package;
        request.debs = self.deb;
        request.ca_certificates = self.ca_cert;
        request.overlays = self.overlay;
        request.scripts = self.run;
        request.containerd = self.containerd;
        request.preload = self.preload;
        request.pause_image = self.pause_image;
        request.registry_mirrors = self.registry_mirror;
        request.credential_provider = self.credential_provider;
        request
    }
}

#[derive(clap::Args)]
pub(in crate::commands::release) struct AddonKeys {
    /// Manifests, or folders of them [default: the built-in DNS, logging and storage addons]
    #[arg(long)]
    pub(in crate::commands::release) path: Vec<PathBuf>,
    /// Copy the images that move to their new names
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(in crate::commands::release) mirror: bool,
    /// Also copy these images
    #[arg(long)]
    pub(in crate::commands::release) image: Vec<String>,
    /// Also copy the images of the release's kubeadm, as its --image-repository expects them
    #[arg(long)]
    pub(in crate::commands::release) kubeadm: bool,
    #[command(flatten)]
    pub(in crate::commands::release) edits: EditOptions,
}

#[derive(clap::Args)]
pub(in crate::commands::release) struct HyperkubeKeys {
    /// Push it to these registries, as HOST/PATH
    #[arg(long, value_parser = registry)]
    pub(in crate::commands::release) push: Vec<String>,
    /// Upload an archive of this name [default: hyperkube.tar, if it is not pushed]
    #[arg(long, value_parser = plain_name)]
    pub(in crate::commands::release) output: Option<String>,
}

#[derive(clap::Args)]
pub(in crate::commands::release) struct UploadKeys {
    /// Folders, or s3://BUCKET/PREFIX; each gets the whole release
    #[arg(long, required = true)]
    pub(in crate::commands::release) destination: Vec<Destination>,
    /// Also upload these files, and the contents of these folders
    #[arg(long)]
    pub(in crate::commands::release) path: Vec<PathBuf>,
    /// Write the version to these files last of all, as in stable-{minor}.txt
    #[arg(long)]
    pub(in crate::commands::release) marker: Vec<String>,
}

#[cfg(feature = "aws")]
#[derive(clap::Args)]
pub(in crate::commands::release) struct AmiKeys {
    #[command(flatten)]
    pub(in crate::commands::release) options: crate::commands::ami::PublishOptions,
    /// Have at most this many requests to EC2 and EBS under way at once
    #[arg(long, default_value = "64")]
    pub(in crate::commands::release) jobs: std::num::NonZeroUsize,
    /// Try a request again when nothing has moved for this long
    #[arg(long, default_value = "30s", value_parser = crate::commands::duration::parse_time)]
    pub(in crate::commands::release) timeout: std::time::Duration,
}

/// A name that is safe as a file's, and as a job's in a CI system's shell.
pub(in crate::commands::release) fn plain_name(text: &str) -> Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    ensure!(
        text.starts_with(plain) && text.chars().all(|c| plain(c) || "._-".contains(c)),
        "a name starts with a letter or digit, and has only those, dots, dashes and underscores"
    );
    Ok(text.to_owned())
}

fn registry(text: &str) -> Result<String> {
    let names = hyperkube::names(Some(text), "v0", Architecture::Amd64);
    ensure!(names.is_ok(), "expected a host and a path, such as registry.example/k8s");
    Ok(text.to_owned())
}
