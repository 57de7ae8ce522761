//! `kbake addons`, as a user runs it.

mod corpus;
mod files;
mod helm;
mod left_alone;
mod output_folder;
mod servers;
mod stops;
mod templates;

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::kbake;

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
