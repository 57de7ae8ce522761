//! Tests against a real MinIO and a real docker-registry.

mod archive;
mod bad_network;
#[cfg(feature = "aws")]
mod ecr;
mod habits;
mod kubeadm;
mod logins;
mod mirror;
mod ownership;
mod platforms;
mod referrers;
#[cfg(feature = "aws")]
mod s3;
#[cfg(feature = "aws")]
mod s3_credentials;
#[cfg(feature = "aws")]
mod s3_encryption;
#[cfg(feature = "aws")]
mod s3_faults;
#[cfg(feature = "aws")]
mod s3_races;
#[cfg(feature = "aws")]
mod sts;

use std::process::Command;

use serde_json::Value;

use super::rig::kbake;
use crate::support::process::kill_when;

/// `kbake mirror` of `images`, which are under the host `from`, to the registry `to`.
fn mirror(from: &str, images: &[&str], to: &str) -> Command {
    let mut command = kbake("mirror");
    command
        .args(["--registry", to])
        .args(images.iter().map(|name| format!("--image={from}/{name}")));
    command
}

/// The state of each item in a result that was printed with `--json`.
fn states(stdout: &str, list: &str) -> Vec<String> {
    let result: Value = serde_json::from_str(stdout).unwrap();
    let items = result[list].as_array().unwrap().iter();
    items.map(|item| item["state"].as_str().unwrap().to_owned()).collect()
}
