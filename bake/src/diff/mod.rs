//! Compares two images by reading their disks, or by reading their locks.

mod files;
mod fixes;
mod packages;
mod pins;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Silent;
use kbake_common::size::Size;
use serde::Serialize;

pub use self::files::{File, Kind};
pub use self::fixes::Changelogs;
use self::packages::Packages;
use self::pins::Pins;
use crate::changelogs::Fixes;
use crate::debian::Version;
use crate::formats::RawDisk;
use crate::formats::raw::open_root;
use crate::hyperkube::HyperkubeLock;
use crate::lock::Lock;

/// The differences between two images. Each list is sorted by name.
#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    /// The facts in `image.json`: the distro, Kubernetes, the kernel and so on.
    pub facts: Vec<Change<String>>,
    /// The versions of the packages that dpkg has installed.
    pub packages: Vec<Change<String>>,
    /// The CVEs that the upgrades among those fix. For two locks, [`Changelogs`] finds them.
    pub fixed: Vec<Fixes>,
    /// The files of the root file system, if they were compared.
    pub files: Option<Vec<Change<File>>>,
}

/// One thing that is not the same in both images.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Change<T> {
    /// A fact's or package's name, or a file's path.
    pub name: String,
    /// How it differs. Anything can be `added` or `removed`. A fact can be `changed`, and a package
    /// `upgraded` or `downgraded`. For a file, this is `type`, or any of `content`, `target`,
    /// `mode`, `owner` and `xattrs`.
    pub how: Vec<&'static str>,
    /// Its value in the first image.
    pub before: Option<T>,
    /// Its value in the second image.
    pub after: Option<T>,
}

impl Difference {
    /// Compares the images in two folders. `with_files` also compares, and so reads, every file.
    pub fn between(first: &Path, second: &Path, with_files: bool) -> Result<Self> {
        let images = (Image::load(first)?, Image::load(second)?);
        let (before, after) = std::thread::scope(|scope| {
            let other = scope.spawn(|| Contents::read(second, &images.1, with_files));
            (Contents::read(first, &images.0, with_files), other.join())
        });
        let after = after.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let (before, after) = (before?, after?);
        let root = open_root(after.disk.path(), images.1.disk.root.start)?;
        let (old_versions, new_versions) = (before.packages.versions(), after.packages.versions());
        Ok(Self {
            facts: changes(facts(&images.0), facts(&images.1), compare_facts),
            packages: changes(old_versions, new_versions, compare_versions),
            fixed: after.packages.fixes_since(&before.packages, &root),
            files: with_files.then(|| changes(before.files, after.files, File::differences)),
        })
    }

    /// Compares what two locks pin.
    pub fn of_locks(first: &Lock, second: &Lock) -> Self {
        Self::of_pins([first, second].map(Pins::of_node))
    }

    /// Compares what two locks of hyperkube images pin.
    pub fn of_hyperkubes(first: &HyperkubeLock, second: &HyperkubeLock) -> Self {
        Self::of_pins([first, second].map(Pins::of_hyperkube))
    }

    fn of_pins([before, after]: [Pins; 2]) -> Self {
        Self {
            facts: changes(before.facts, after.facts, compare_facts),
            packages: changes(before.packages, after.packages, compare_versions),
            fixed: Vec::new(),
            files: None,
        }
    }

    /// Whether nothing that was compared differs.
    pub fn is_empty(&self) -> bool {
        self.facts.is_empty() && self.packages.is_empty() && self.files.iter().all(Vec::is_empty)
    }
}

/// What one disk holds.
struct Contents {
    disk: RawDisk,
    packages: Packages,
    files: BTreeMap<String, File>,
}

impl Contents {
    fn read(folder: &Path, image: &Image, with_files: bool) -> Result<Self> {
        let raw = RawDisk::open(folder, image, &Silent)?;
        let disk = raw.path();
        let read = || {
            let size = fs_err::metadata(disk)?.len();
            ensure!(size >= image.disk.size, "the disk has been cut short, to {}", Size(size));
            let root = open_root(disk, image.disk.root.start)?;
            let packages = Packages::read(&root, image.architecture)?;
            let files = if with_files { files::list(&root)? } else { BTreeMap::new() };
            anyhow::Ok((packages, files))
        };
        let (packages, files) = read()
            .with_context(|| format!("cannot read the root file system of {}", disk.display()))
            .hint("fetch it again if `sha256sum` of it does not give the digest in image.json")
            .invalid()?;
        Ok(Self { disk: raw, packages, files })
    }
}

fn facts(image: &Image) -> BTreeMap<String, String> {
    let facts = [
        ("architecture", image.architecture.to_string()),
        ("distro", image.distro.clone()),
        ("kernel", image.kernel.clone()),
        ("kubernetes", image.kubernetes.version.clone()),
        ("runtime", format!("{} {}", image.runtime.name, image.runtime.version)),
        ("size", Size(image.disk.size).to_string()),
        ("user", image.user.clone()),
    ];
    let facts = facts.into_iter().chain(image.custom_name().map(|name| ("name", name.to_owned())));
    let preloaded = image.preloaded_images.iter();
    let preloaded = preloaded.map(|name| (format!("preload {name}"), name.clone()));
    facts.map(|(name, value)| (name.to_owned(), value)).chain(preloaded).collect()
}

fn compare_facts<T: PartialEq>(old: &T, new: &T) -> Vec<&'static str> {
    Vec::from_iter((old != new).then_some("changed"))
}

fn compare_versions<T: AsRef<str>>(old: &T, new: &T) -> Vec<&'static str> {
    let order = Version::from(old.as_ref()).cmp(&Version::from(new.as_ref()));
    let how = if order.is_lt() { "upgraded" } else { "downgraded" };
    Vec::from_iter(order.is_ne().then_some(how))
}

/// The entries that differ between two maps. `compare` names how two entries of one name differ.
fn changes<T>(
    mut first: BTreeMap<String, T>,
    mut second: BTreeMap<String, T>,
    compare: impl Fn(&T, &T) -> Vec<&'static str>,
) -> Vec<Change<T>> {
    let names: BTreeSet<_> = first.keys().chain(second.keys()).cloned().collect();
    let change = |name| {
        let (before, after) = (first.remove(&name), second.remove(&name));
        let how = match (&before, &after) {
            (Some(before), Some(after)) => compare(before, after),
            (None, _) => vec!["added"],
            (_, None) => vec!["removed"],
        };
        Change { name, how, before, after }
    };
    names.into_iter().map(change).filter(|change| !change.how.is_empty()).collect()
}
