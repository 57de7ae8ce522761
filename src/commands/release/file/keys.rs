//! The keys of `kbake.toml` that are not a command's own flags, beside those that are.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgAction;
use kbake_bake::Request;
use kbake_common::image::Architecture;
use kbake_release::Destination;

use crate::commands::addons::EditOptions;
use crate::commands::hyperkube;
use crate::commands::image::Contents;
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
    #[command(flatten)]
    contents: Contents,
}

impl ImageKeys {
    pub(in crate::commands::release) fn request(self) -> Request {
        let mut request = self.contents.added_to(Request::default());
        request.distro = self.distro;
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
    #[command(flatten)]
    pub(in crate::commands::release) limits: crate::commands::ami::Limits,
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
