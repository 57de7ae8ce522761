//! Finds the software in a finished tree, as a vulnerability scanner would.
//!
//! The lock does not do for that. It has no source packages or Go modules, and a script can install
//! or remove anything.

pub(crate) mod dpkg;
mod go;

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::go::GoProgram;

/// Go's runtime alone makes a program larger than this, so smaller files are not opened.
const SMALLEST_GO_PROGRAM: u64 = 256 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Software {
    pub(crate) packages: Vec<dpkg::Installed>,
    pub(crate) go_programs: Vec<GoProgram>,
    /// The file name and size of each executable file.
    pub(crate) executables: BTreeSet<(String, u64)>,
    /// The kernel modules that DKMS has built.
    pub(crate) dkms_modules: BTreeSet<Versioned>,
    /// The Python packages that are not the distro's own, such as those that pip installed.
    pub(crate) python_packages: BTreeSet<Versioned>,
}

/// One version of a package or module.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Versioned {
    pub(crate) name: String,
    pub(crate) version: String,
}

impl Versioned {
    pub(crate) fn new(name: &str, version: &str) -> Self {
        Self { name: name.to_owned(), version: version.to_owned() }
    }
}

impl Software {
    /// Looks at `entries`, which are all the paths of the tree at `root`. No link is followed.
    pub(crate) fn find(root: &Path, entries: &[(PathBuf, Metadata)]) -> Result<Self> {
        let mut files = Vec::new();
        for (path, metadata) in entries.iter().filter(|(_, metadata)| metadata.is_file()) {
            files.push((format!("/{}", path.strip_prefix(root)?.display()), path, metadata));
        }
        // The distro's Python packages are judged by its own tracker, which knows its backports.
        let mut distros_python = BTreeSet::new();
        for (_, path, _) in files.iter().filter(|(name, ..)| dpkg::is_file_list(name)) {
            let list = String::from_utf8_lossy(&fs_err::read(path)?).into_owned();
            let listed = list.lines().filter(|it| it.starts_with("/usr/lib/python"));
            distros_python.extend(listed.filter(|it| is_python_metadata(it)).map(str::to_owned));
        }

        let mut software = Self::default();
        for (name, path, metadata) in files.iter().filter(|(it, ..)| !distros_python.contains(it)) {
            let added = software.add_file(name, path, metadata);
            added.with_context(|| format!("cannot read {name} for the SBOM"))?;
        }
        Ok(software)
    }

    /// Adds what the file at the host's `path` shows. `name` is its path in the image.
    fn add_file(&mut self, name: &str, path: &Path, metadata: &Metadata) -> Result<()> {
        let size = metadata.len();
        if metadata.mode() & 0o111 != 0 {
            self.executables.insert((name.rsplit('/').next().unwrap_or(name).to_owned(), size));
        }
        if name == dpkg::STATUS {
            self.packages = dpkg::parse(&fs_err::read(path)?)?;
        } else if let Some(module) = dkms_module(name) {
            self.dkms_modules.insert(module);
        } else if is_python_metadata(name) {
            self.python_packages.extend(python_package(path)?);
        } else if size >= SMALLEST_GO_PROGRAM {
            self.go_programs.extend(GoProgram::read(path, name, size)?);
        }
        Ok(())
    }
}

fn is_python_metadata(path: &str) -> bool {
    [".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info"].iter().any(|end| path.ends_with(end))
}

/// DKMS keeps what it has built in `/var/lib/dkms/NAME/VERSION/KERNEL/ARCHITECTURE/module`.
fn dkms_module(path: &str) -> Option<Versioned> {
    match Vec::from_iter(path.strip_prefix("/var/lib/dkms/")?.split('/'))[..] {
        [name, version, _, _, "module", _] => Some(Versioned::new(name, version)),
        _ => None,
    }
}

fn python_package(metadata: &Path) -> Result<Option<Versioned>> {
    let lines = BufReader::new(fs_err::File::open(metadata)?).lines().map_while(Result::ok);
    let headers = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let header = |name| headers.iter().find_map(|line| line.strip_prefix(name)).map(str::trim);
    Ok(header("Name:").zip(header("Version:")).map(|(name, version)| Versioned::new(name, version)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_and_python_packages_are_found_where_their_tools_put_them() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("var/lib/dkms/zfs/2.3.2/6.12.0/x86_64/module/zfs.ko.xz", ""),
            ("var/lib/dkms/unbuilt/1/6.12.0/x86_64/log/make.log", ""),
            ("opt/venv/a-1.dist-info/METADATA", "Name: a\r\nVersion: 1\r\n\r\nName: text"),
            ("usr/lib/python3/dist-packages/b-2.egg-info/PKG-INFO", "Name: b\nVersion: 2\n"),
            ("var/lib/dpkg/info/b.list", "/usr/lib/python3/dist-packages/b-2.egg-info/PKG-INFO\n"),
            ("usr/bin/large", &"\x7fELF".repeat(1 << 18)),
        ];
        let entries = files.map(|(name, text)| {
            let path = root.path().join(name);
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(&path, text).unwrap();
            (path.clone(), path.metadata().unwrap())
        });
        let software = Software::find(root.path(), &entries).unwrap();
        assert_eq!(software.dkms_modules, [Versioned::new("zfs", "2.3.2")].into());
        assert_eq!(software.python_packages, [Versioned::new("a", "1")].into());
        assert!(software.go_programs.is_empty());
    }
}
