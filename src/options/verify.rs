//! The flags of `kbake verify`, which are also the keys of `[verify]`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use kbake_bake::{Cluster, Verification};
use kbake_common::image::Firmware;

use super::addons::TemplateOptions;
use super::duration::Time;

#[derive(Default, clap::Args)]
pub(crate) struct VerifyOptions {
    /// Boot an amd64 machine only by this firmware [default: once by each, and a cluster by BIOS]
    #[arg(long, value_enum)]
    firmware: Option<FirmwareName>,
    /// Enforce Secure Boot, as is always done for an image that was baked for it
    #[arg(long)]
    secure_boot: bool,
    #[arg(long, value_name = "TIME", help = format!(
        "Give up on a boot, or on a check of the cluster, after this long [default: {}]",
        Time::from(Verification::default().time_limit)
    ))]
    timeout: Option<Time>,
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterOptions {
    /// Form a cluster with the image's own kubeadm, and check that it works
    #[arg(long)]
    pub(crate) cluster: bool,
    #[arg(long, value_name = "COUNT", requires = "cluster", value_parser = node_count, help = format!(
        "How many nodes the cluster has, the control plane included [default: {}]",
        Cluster::default().nodes
    ))]
    pub(crate) nodes: Option<u8>,
    /// Apply these manifests, this chart or this kustomization, and wait for their workloads
    #[arg(long, value_name = "PATH", requires = "cluster")]
    pub(crate) addon: Vec<PathBuf>,
    /// Take container images from what `kbake mirror --to-archive` wrote, or from a tar of images
    #[arg(long, value_name = "ARCHIVE", requires = "cluster")]
    pub(crate) images: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) templates: TemplateOptions,
}

impl VerifyOptions {
    /// The settings for booting one node twice. The cluster's options are not read.
    pub(crate) fn boots(&self) -> Verification {
        let default = Verification::default();
        Verification {
            firmware: self.firmware.map(|name| match name {
                FirmwareName::Bios => Firmware::Bios,
                FirmwareName::Uefi => Firmware::Uefi,
            }),
            secure_boot: self.secure_boot,
            time_limit: self.timeout.as_ref().map_or(default.time_limit, |time| time.duration),
            cluster: None,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FirmwareName {
    Bios,
    Uefi,
}

fn node_count(text: &str) -> Result<u8> {
    let (least, most) = Cluster::NODES.into_inner();
    match text.parse() {
        Ok(count) if Cluster::NODES.contains(&count) => Ok(count),
        _ => bail!("expected {least} to {most}"),
    }
}
