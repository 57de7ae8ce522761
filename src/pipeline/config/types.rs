//! The tables of `kbake.toml`, as plain types. A field's comment is its description in the schema.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use kbake_bake::Request;
use kbake_common::architecture::Architecture;
use kbake_release::Destination;
use schemars::JsonSchema;
use serde::Deserialize;

use super::section::Section;
use crate::operations::hyperkube;
use crate::options::addons::EditOptions;
use crate::options::image::Contents;
use crate::options::mirror::PartOptions;
use crate::options::transfers::AccessOptions;
use crate::options::values::Parsed;
use crate::options::verify::TrialOptions;

pub(super) static TOP: Section = Section::of::<TopKeys>("", "What `kbake release` makes");

/// Besides those of the targets.
pub(super) static SECTIONS: &[Section] = &[
    Section {
        repeats: true,
        matrix: &["distro", "kubernetes", "arch"],
        with_commas: &["format"],
        conflicts: &[("no-source", "source")],
        ..Section::of::<ImageKeys>(
            "image",
            "Node images: one for each distro, version and architecture",
        )
    },
    Section {
        needs: &[("nodes", "cluster"), ("addon", "cluster"), ("images", "cluster")],
        ..Section::of::<TrialOptions>("verify", "How the images are verified")
    },
    Section {
        repeats: true,
        matrix: &["region"],
        ..Section::of::<AddonKeys>("addons", "Addon manifests and their images, for each region")
    },
    Section {
        with_commas: &["arch"],
        ..Section::of::<HyperkubeKeys>("hyperkube", "The hyperkube container image")
    },
    Section {
        required: &["destination"],
        ..Section::of::<UploadKeys>("upload", "Where the release goes")
    },
];

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct TopKeys {
    /// A version (v1.32.3), a marker (1.32, stable), a URL, a release tarball or a folder of binaries; {arch} stands for the architecture
    pub(crate) kubernetes: String,
    /// The folder for the images and for release.json
    pub(crate) output: PathBuf,
    /// Fetch an archive from here, as [NAME=]URL; with no name, the distro's main one
    pub(crate) mirror: Vec<String>,
    /// Create the ECR repositories that are missing
    pub(crate) create_repositories: bool,
    #[serde(flatten)]
    pub(crate) access: AccessOptions,
}

impl Default for TopKeys {
    fn default() -> Self {
        Self {
            kubernetes: "stable".into(),
            output: "out/release".into(),
            mirror: Vec::new(),
            create_repositories: false,
            access: AccessOptions::default(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ImageKeys {
    /// What tells this image from others of its version [default: the distro's name]
    pub(crate) name: Option<Parsed<Name>>,
    /// Boot the image, and publish it only if it passes
    pub(crate) verify: bool,
    /// Names from `kbake distros`, or recipe files
    pub(crate) distro: String,
    /// Versions, markers, URLs, tarballs or folders [default: the release's]
    pub(crate) kubernetes: Option<String>,
    #[serde(flatten)]
    contents: Contents,
}

impl Default for ImageKeys {
    fn default() -> Self {
        let distro = Request::default().distro;
        Self { name: None, verify: true, distro, kubernetes: None, contents: Contents::default() }
    }
}

impl ImageKeys {
    /// If the table names one.
    pub(crate) fn architecture(&self) -> Option<Architecture> {
        self.contents.architecture()
    }

    pub(crate) fn request(self) -> Request {
        let mut request = self.contents.added_to(Request::default());
        request.distro = self.distro;
        request
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AddonKeys {
    /// Manifests, or folders of them [default: the built-in DNS, logging and storage addons]
    pub(crate) path: Vec<PathBuf>,
    /// Copy the images that move to their new names
    pub(crate) mirror: bool,
    /// Also copy these images
    pub(crate) image: Vec<String>,
    /// Also copy the images of each version's kubeadm, as its --image-repository expects them
    pub(crate) kubeadm: bool,
    #[serde(flatten)]
    pub(crate) parts: PartOptions,
    #[serde(flatten)]
    pub(crate) edits: EditOptions,
}

impl Default for AddonKeys {
    fn default() -> Self {
        let (parts, edits) = Default::default();
        Self { path: Vec::new(), mirror: true, image: Vec::new(), kubeadm: false, parts, edits }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct HyperkubeKeys {
    /// amd64, arm64, or both for an index [default: amd64]
    pub(crate) arch: Vec<Parsed<Architecture>>,
    /// Push it to these registries, as HOST/PATH
    pub(crate) push: Vec<Parsed<Registry>>,
    /// Upload an archive of this name [default: hyperkube.tar, if it is not pushed]
    pub(crate) output: Option<Parsed<Name>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct UploadKeys {
    /// Folders, or BUCKET/PREFIX after s3://, gs://, az:// or swift://; each gets the whole release
    pub(crate) destination: Vec<Parsed<Destination>>,
    /// Also upload these files, and the contents of these folders
    pub(crate) path: Vec<PathBuf>,
    /// Write the version to these files last of all, as in stable-{minor}.txt
    pub(crate) marker: Vec<String>,
}

/// A name that is safe as a file's, and as a job's in a CI system's shell.
pub(crate) struct Name {
    pub(crate) text: String,
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric();
        ensure!(
            text.starts_with(plain) && text.chars().all(|c| plain(c) || "._-".contains(c)),
            "a name starts with a letter or digit, and has only those, dots, dashes and underscores"
        );
        Ok(Self { text: text.to_owned() })
    }
}

pub(crate) struct Registry {
    pub(crate) path: String,
}

impl FromStr for Registry {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let names = hyperkube::names(Some(text), "v0", &[Architecture::Amd64]);
        ensure!(names.is_ok(), "expected a host and a path, such as registry.example/k8s");
        Ok(Self { path: text.to_owned() })
    }
}
