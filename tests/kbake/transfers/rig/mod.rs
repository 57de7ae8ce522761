//! Real servers on loopback, a proxy that makes their network bad, and things to send to them.

pub(crate) mod images;
#[cfg_attr(not(feature = "aws"), allow(dead_code))]
pub(crate) mod minio;
pub(crate) mod proxy;
pub(crate) mod registry;

use std::process::Command;

use crate::support::{isolate, scratch, tools};

pub(crate) const MIB: usize = 1 << 20;

/// Bytes that do not compress, and are the same for the same `seed`.
pub(crate) fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut bytes = Vec::with_capacity(size + 8);
    while bytes.len() < size {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(size);
    bytes
}

/// Cuts a command off from the caller's profiles, logins and proxies.
pub(crate) fn without_settings(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        let is_clouds = ["AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_", "OS_"]
            .iter()
            .any(|it| upper.starts_with(it));
        if is_clouds || upper.ends_with("_PROXY") || upper == "KUBE_ADDON_REGISTRY" {
            command.env_remove(name);
        }
    }
    for name in ["REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"] {
        command.env_remove(name);
    }
    isolate(command).env("HOME", scratch().join("no-home")).env_remove("DOCKER_CONFIG")
}

/// kbake with no settings but those that a test gives it.
pub(crate) fn kbake(subcommand: &str) -> Command {
    let mut command = crate::support::kbake();
    without_settings(&mut command).arg(subcommand);
    command
}

/// A program that the list `tests/needs/LIST.txt` takes from conda-forge.
pub(crate) fn tool(list: &str, name: &str) -> Command {
    let mut command = Command::new(tools().join(list).join("bin").join(name));
    without_settings(&mut command);
    command
}
