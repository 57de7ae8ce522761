//! Clusters of real nodes.

mod chains;
mod faults;
mod guests;

use serde_json::Value;

/// The detail of each check of the cluster, by its name.
fn details(verdict: &Value) -> Vec<(&str, &str)> {
    let checks = verdict["checks"].as_array().unwrap().iter().filter(|it| it["stage"] == "cluster");
    checks.map(|it| (it["name"].as_str().unwrap(), it["detail"].as_str().unwrap())).collect()
}
