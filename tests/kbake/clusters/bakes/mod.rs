//! Clusters of real nodes.

mod chains;
mod faults;
mod guests;

use std::process::Command;

use serde_json::Value;

use super::rig::Chain;

/// Passes the two plain boots at once. The nodes get the real QEMU, and are listed.
const QEMU: &str = r#"#!/bin/bash
report=${*: -1}
if [[ $report == file:* ]]; then echo end >"${report#file:}"; exit; fi
if [[ $* == *hubport* ]]; then echo "$*" >>options; echo $$ >>nodes; fi
exec /usr/bin/qemu-system-x86_64 "$@"
"#;

/// Spares `verify` the minutes of the boots that come before a cluster.
fn without_boots(chain: &Chain, mut verify: Command) -> Command {
    chain.write("bin/qemu-system-x86_64", QEMU);
    verify.env("PATH", format!("{}:/usr/bin:/bin", chain.path("bin").display()));
    verify
}

/// The detail of each check of the cluster, by its name.
fn details(verdict: &Value) -> Vec<(&str, &str)> {
    let checks = verdict["checks"].as_array().unwrap().iter().filter(|it| it["stage"] == "cluster");
    checks.map(|it| (it["name"].as_str().unwrap(), it["detail"].as_str().unwrap())).collect()
}
