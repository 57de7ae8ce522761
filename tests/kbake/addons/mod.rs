//! `kbake addons`, as a user runs it.

mod bakes;
mod charts;
mod corpus;
mod files;
mod gitops;
mod helm;
mod kustomizations;
mod left_alone;
mod output_folder;
mod servers;
mod stops;
mod templates;

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{kbake, tools};

const POD: &str = "kind: Pod\nspec:\n  containers:\n  - image: quay.io/a/b:1 # é\n";
const MOVED: &str = "kind: Pod\nspec:\n  containers:\n  - image: r.io/a/b:1 # é\n";
const GUARANTEED: &str = "--drop-cpu-limits --memory-limit 200Mi --requests-match-limits";

/// The command, run in `folder` with arguments that hold no spaces.
fn addons(folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = kbake();
    command.current_dir(folder).env_remove("KUBE_ADDON_REGISTRY");
    command.arg("addons").args(arguments.split_whitespace());
    command
}

/// Gives `command` only the programs of these lists of `tests/needs`, and `home` for their settings.
pub(crate) fn with_tools<'c>(
    command: &'c mut Command,
    lists: &[&str],
    home: &Path,
) -> &'c mut Command {
    let folders = lists.iter().map(|list| tools().join(list).join("bin"));
    for name in ["KUBECONFIG", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
        command.env_remove(name);
    }
    command.env("PATH", std::env::join_paths(folders).unwrap()).env("HOME", home)
}

/// The values of `image` in `manifests`, in order of name.
fn images_in(manifests: &str) -> Vec<&str> {
    let values =
        manifests.split("image: ").skip(1).filter_map(|rest| rest.split([',', '}', '\n']).next());
    let mut images = Vec::from_iter(values);
    images.sort();
    images
}

fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn read(folder: impl AsRef<Path>, name: &str) -> String {
    fs::read_to_string(folder.as_ref().join(name)).unwrap()
}

/// The relative paths of the files below `folder`, in order, without the record of `--output`.
fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries =
        walkdir::WalkDir::new(&folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let files =
        entries.filter(|entry| !entry.file_type().is_dir() && entry.file_name() != ".kbake-addons");
    files.map(|file| file.path().strip_prefix(&folder).unwrap().display().to_string()).collect()
}
