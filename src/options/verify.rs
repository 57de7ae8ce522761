//! How an image is verified.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail};
use kbake_bake::{Cluster, Trial};
use kbake_common::image::Firmware;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::duration::Time;
use super::values::Parsed;

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct TrialOptions {
    /// How an amd64 machine boots, unless it has Secure Boot
    #[arg(long, value_enum, default_value_t)]
    firmware: FirmwareName,
    /// Enforce Secure Boot, as is always done for an image that was baked for it
    #[arg(long)]
    secure_boot: bool,
    /// Give up on a boot, or on a check of the cluster, after this long [default: 15m]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Parsed<Time>>,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) cluster: ClusterOptions,
}

#[derive(Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case")]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterOptions {
    /// Form a cluster with the image's own kubeadm, and check that it works
    #[arg(long)]
    pub(crate) cluster: bool,
    /// How many nodes the cluster has, the control plane included [default: 2]
    #[arg(long, value_name = "COUNT", requires = "cluster")]
    pub(crate) nodes: Option<Parsed<Nodes>>,
    /// Apply these manifests, as `kbake addons` wrote them, and wait for their workloads
    #[arg(long, value_name = "PATH", requires = "cluster")]
    pub(crate) addon: Vec<PathBuf>,
    /// Take container images from what `kbake mirror --to-archive` wrote, or from a tar of images
    #[arg(long, value_name = "ARCHIVE", requires = "cluster")]
    pub(crate) images: Vec<PathBuf>,
}

impl TrialOptions {
    /// The trial without its cluster.
    pub(crate) fn boots(&self) -> Trial {
        let mut trial = Trial::default();
        trial.firmware = match self.firmware {
            FirmwareName::Bios => Firmware::Bios,
            FirmwareName::Uefi => Firmware::Uefi,
        };
        trial.secure_boot = self.secure_boot;
        trial.time_limit = self.timeout.as_ref().map_or(trial.time_limit, |time| time.duration);
        trial
    }
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum FirmwareName {
    #[default]
    Bios,
    Uefi,
}

#[derive(Clone)]
pub(crate) struct Nodes {
    pub(crate) count: u8,
}

impl FromStr for Nodes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (least, most) = Cluster::NODES.into_inner();
        match text.parse() {
            Ok(count) if Cluster::NODES.contains(&count) => Ok(Self { count }),
            _ => bail!("expected {least} to {most}"),
        }
    }
}
