//! The tables of `kbake.toml`, as clap types. A field's comment is its description in the schema.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ArgAction;
use kbake_bake::Request;
use kbake_common::architecture::Architecture;
use kbake_release::Destination;
use kbake_release::signing::KeyLocation;

use super::section::Section;
use crate::operations::hyperkube;
use crate::options::addons::EditOptions;
use crate::options::encryption::EncryptionOptions;
use crate::options::image::{Contents, OverlayValues};
use crate::options::mirror::PartOptions;
use crate::options::transfers::AccessOptions;
use crate::options::verify::VerifyOptions;

pub(super) static TOP: Section = Section::of::<TopKeys>("", "What `kbake release` makes");

/// Every kind of table except the top level and the clouds' tables.
pub(super) static SECTIONS: &[Section] = &[
    Section {
        repeats: true,
        matrix: &["distro", "kubernetes", "arch"],
        ..Section::of::<ImageKeys>(
            "image",
            "Node images: one for each distro, version and architecture",
        )
    },
    Section::of::<VerifyOptions>("verify", "How the images are verified"),
    Section {
        repeats: true,
        matrix: &["region"],
        ..Section::of::<AddonKeys>("addons", "Addon manifests and their images, for each region")
    },
    Section::of::<HyperkubeKeys>("hyperkube", "The hyperkube container image"),
    Section::of::<UploadKeys>("upload", "Where the release goes"),
];

#[derive(clap::Args)]
pub(crate) struct TopKeys {
    /// A version (v1.32.3), a marker (1.32, stable), a URL, a release tarball or a folder of binaries; {arch} stands for the architecture
    #[arg(long, default_value = "stable")]
    pub(crate) kubernetes: String,
    /// The folder for the images and for release.json
    #[arg(long, default_value = "out/release")]
    pub(crate) output: PathBuf,
    /// Mirrors of apt archives, as [NAME=]URL; without NAME, of the distro's main archive
    #[arg(long)]
    pub(crate) mirror: Vec<String>,
    /// Create the ECR repositories that are missing
    #[arg(long)]
    pub(crate) create_repositories: bool,
    /// Sign the release with this key: a PEM file, cosign's encrypted key, or awskms:///ARN
    #[arg(long)]
    pub(crate) sign_key: Option<KeyLocation>,
    /// For `kbake builds promote`: require a signature by this public key, in PEM form
    #[arg(long)]
    pub(crate) key: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) access: AccessOptions,
}

#[derive(clap::Args)]
pub(crate) struct ImageKeys {
    /// The image's name, which must differ from those of other images of the same version [default:
    /// the distro's name]
    #[arg(long, value_parser = parse_name)]
    pub(crate) name: Option<String>,
    /// Boot the image, and publish it only if it passes
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(crate) verify: bool,
    /// Names from `kbake distros`, or recipe files
    #[arg(long, default_value_t = Request::default().distro)]
    pub(crate) distro: String,
    /// Versions, markers, URLs, tarballs or folders [default: the release's]
    #[arg(long)]
    pub(crate) kubernetes: Option<String>,
    #[command(flatten)]
    pub(super) contents: Contents,
    #[command(flatten)]
    pub(crate) values: OverlayValues,
}

impl ImageKeys {
    pub(crate) fn request(self) -> Request {
        let mut request = self.contents.added_to(Request::default());
        request.distro = self.distro;
        request.name = self.name;
        request
    }
}

#[derive(clap::Args)]
pub(crate) struct AddonKeys {
    /// Manifests, folders of them, charts or kustomizations [default: the built-in DNS, logging and storage addons]
    #[arg(long)]
    pub(crate) path: Vec<PathBuf>,
    /// Copy each container image that is renamed to its new name
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(crate) mirror: bool,
    /// Also copy these images
    #[arg(long)]
    pub(crate) image: Vec<String>,
    /// Also copy the images of each version's kubeadm, as its --image-repository expects them
    #[arg(long)]
    pub(crate) kubeadm: bool,
    #[command(flatten)]
    pub(crate) parts: PartOptions,
    #[command(flatten)]
    pub(crate) edits: EditOptions,
}

#[derive(clap::Args)]
pub(crate) struct HyperkubeKeys {
    /// amd64, arm64, or both for an index [default: amd64]
    #[arg(long, value_delimiter = ',')]
    pub(crate) arch: Vec<Architecture>,
    /// Push it to these registries, as HOST/PATH
    #[arg(long, value_parser = parse_registry)]
    pub(crate) push: Vec<String>,
    /// Upload an archive of this name [default: hyperkube.tar, if it is not pushed]
    #[arg(long, value_parser = parse_name)]
    pub(crate) output: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct UploadKeys {
    /// Folders, or BUCKET/PREFIX after s3://, gs://, az:// or swift://; each gets the whole release
    #[arg(long, required = true)]
    pub(crate) destination: Vec<Destination>,
    /// Also upload these files, and the contents of these folders
    #[arg(long)]
    pub(crate) path: Vec<PathBuf>,
    /// Write the version to these files last of all, as in stable-{minor}.txt
    #[arg(long)]
    pub(crate) marker: Vec<String>,
    #[command(flatten)]
    pub(crate) encryption: EncryptionOptions,
}

/// A name that is safe in a file's name, and in a job's id that a CI system passes to a shell.
pub(crate) fn parse_name(text: &str) -> Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    ensure!(
        text.starts_with(plain) && text.chars().all(|c| plain(c) || "._-".contains(c)),
        "a name starts with a letter or digit, and has only those, dots, dashes and underscores"
    );
    Ok(text.to_owned())
}

/// A place in a registry to push images to, as `HOST/PATH`.
fn parse_registry(text: &str) -> Result<String> {
    let names = hyperkube::names(Some(text), "v0", &[Architecture::Amd64]);
    ensure!(names.is_ok(), "expected a host and a path, such as registry.example/k8s");
    Ok(text.to_owned())
}
