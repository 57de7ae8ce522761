//! Finds and reads `clouds.yaml` and `secure.yaml`, as the OpenStack client does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use kbake_common::error::Advise;
use kbake_common::{reject, small_file, text};
use serde::Deserialize;

use super::cloud::Cloud;
use crate::environment::variable;

#[derive(Deserialize)]
struct File {
    clouds: Option<BTreeMap<String, Cloud>>,
}

/// The clouds of the first `clouds.yaml`, with what the first `secure.yaml` adds to them.
pub(super) fn load() -> Result<BTreeMap<String, Cloud>> {
    let mut clouds = BTreeMap::<String, Cloud>::new();
    for (name, source) in [("clouds", "OS_CLIENT_CONFIG_FILE"), ("secure", "OS_CLIENT_SECURE_FILE")]
    {
        let Some(path) = variable(&[source]).map(PathBuf::from).or_else(|| find(name)) else {
            continue;
        };
        for (name, cloud) in read(&path).invalid()? {
            clouds.entry(name).or_default().merge(cloud);
        }
    }
    Ok(clouds)
}

fn find(name: &str) -> Option<PathBuf> {
    let in_home = std::env::home_dir().map(|home| home.join(".config"));
    let users = variable(&["XDG_CONFIG_HOME"]).map(PathBuf::from).into_iter().chain(in_home);
    let sites = variable(&["XDG_CONFIG_DIRS"]).unwrap_or("/etc/xdg".into());
    let folders = users.chain(std::env::split_paths(&sites)).chain(["/etc".into()]);
    let folders = folders.map(|folder| folder.join("openstack"));
    let in_folder =
        |folder: PathBuf| ["yaml", "yml", "json"].map(|it| folder.join(format!("{name}.{it}")));
    [PathBuf::new()].into_iter().chain(folders).flat_map(in_folder).find(|path| path.is_file())
}

fn read(path: &Path) -> Result<BTreeMap<String, Cloud>> {
    let bytes = small_file::read(path)?;
    let Some(text) = text::decode(&bytes) else {
        reject!("{} is not UTF-8 text", path.display(); "save it as UTF-8");
    };
    parse(&text).with_context(|| format!("cannot read {}", path.display()))
}

fn parse(text: &str) -> Result<BTreeMap<String, Cloud>> {
    // The parser's own message can quote a line, which may hold a password.
    let file: Option<File> = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|at| format!(" at {}:{}", at.line(), at.column()));
        anyhow!("the file is not valid YAML, or does not map names to clouds{}", place.unwrap_or_default())
            .hint("indent with spaces, give each key once, and put a password with special characters in quotes")
    })?;
    Ok(file.and_then(|file| file.clouds).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_as_they_were_typed_and_other_tools_keys_are_passed_over() {
        let text = "cache: {a: 1}\r\nclouds:\r\n  one: &one\r\n    identity_api_version: 3\r\n    regions: [a, b]\r\n    \
            auth: {password: 0123, username: no, tenant_name: 1e3}\r\n  two:\r\n    <<: *one\r\n    region_name: b\r\n";
        let two = parse(text).unwrap().remove("two").unwrap().flatten();
        let values = ["password", "username", "project_name", "region_name"].map(|key| &*two[key]);
        assert_eq!(values, ["0123", "no", "1e3", "b"]);
        assert!(parse("# nothing yet\n").unwrap().is_empty());
    }

    #[test]
    fn a_fault_is_placed_and_never_quoted() {
        let error = parse("clouds:\n  one:\n    auth: hunter2\n").unwrap_err();
        assert!(
            error.to_string().contains(" at 3:") && !format!("{error:?}").contains("hunter2"),
            "{error}"
        );
    }
}
