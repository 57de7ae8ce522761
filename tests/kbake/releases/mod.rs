//! `kbake init` and `kbake release`.

mod bakes;
pub(crate) mod builds;
mod changes;
mod file;
mod fixes;
mod local;
mod plans;
mod released;
#[cfg(feature = "aws")]
mod servers;
mod signatures;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{folder, result, write};
use crate::transfers::rig::kbake;

/// A folder with a `kbake.toml`.
struct Project(TempDir);

impl Project {
    fn new(file: &str) -> Self {
        let project = Self(folder());
        project.write("kbake.toml", file);
        project
    }

    /// Another machine, which has only `names` of this one's files.
    fn copy(&self, names: &[&str]) -> Self {
        let copy = Self(folder());
        names.iter().for_each(|name| copy.write(name, self.read(name)));
        copy
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(self.path(name), content);
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs_err::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    fn edit(&self, old: &str, new: &str) {
        let text = self.read("kbake.toml");
        assert!(text.contains(old), "no {old} in {text}");
        self.write("kbake.toml", text.replace(old, new));
    }

    fn release(&self, arguments: &[&str]) -> Command {
        let mut command = kbake("release");
        command.current_dir(self.0.path()).args(arguments);
        command
    }

    #[track_caller]
    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    fn build(&self) -> String {
        text(&self.json("release.lock")["build"]).to_owned()
    }
}

/// Each job of a run, as `ID STATE`.
#[track_caller]
fn states(command: &mut Command, status: i32) -> Vec<String> {
    let result = result(command, status);
    list(&result["jobs"])
        .map(|job| format!("{} {}", text(&job["id"]), text(&job["state"])))
        .collect()
}

#[track_caller]
fn ids(plan: &Value) -> Vec<&str> {
    list(&plan["jobs"]).map(|job| text(&job["id"])).collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

/// Every file below `folder`, with its inode, which any write of kbake's changes.
fn tree(folder: &Path) -> BTreeMap<String, u64> {
    use walkdir::DirEntryExt;
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    let name = |path: &Path| path.strip_prefix(folder).unwrap().display().to_string();
    files.filter(|it| it.file_type().is_file()).map(|it| (name(it.path()), it.ino())).collect()
}

fn pod(image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: app}}\nspec:\n  containers:\n  - name: app\n    image: {image}\n"
    )
}

#[cfg(feature = "aws")]
fn docs(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)
}
