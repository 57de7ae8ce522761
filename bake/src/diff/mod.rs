//! What differs between two images, read from their disks without mounting them.

mod files;
mod packages;
mod pins;
mod xattrs;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::image::Image;
use kbake_common::progress::Silent;
use kbake_common::size::Size;
use serde::Serialize;

pub use self::files::{File, Kind};
use self::pins::Pins;
use crate::debian::Version;
use crate::formats::RawDisk;
use crate::formats::raw::open_root;
use crate::hyperkube::HyperkubeLock;
use crate::lock::Lock;

/// All that differs. Each list is in the order of its names.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// What `image.json` says: the distro, Kubernetes, the kernel and so on.
    pub facts: Vec<Change<String>>,
    /// The versions of the packages that dpkg has installed.
    pub packages: Vec<Change<String>>,
    /// The files of the root file system, if they were compared.
    pub files: Option<Vec<Change<File>>>,
}

/// One thing that is not the same in both images.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change<T> {
    /// A fact's or package's name, or a file's path.
    pub name: String,
    /// `added` or `removed`. Else `changed` for a fact; `upgraded` or `downgraded` for a package;
    /// and for a file `type`, or any of `content`, `target`, `mode`, `owner` and `xattrs`.
    pub how: Vec<&'static str>,
    /// In the first image.
    pub before: Option<T>,
    /// In the second.
    pub after: Option<T>,
}

impl Difference {
    /// Compares the images in two folders. Comparing their files reads all that is on both disks.
    pub fn between(first: &Path, second: &Path, with_files: bool) -> Result<Self> {
        let images = (Image::load(first)?, Image::load(second)?);
        let (before, after) = std::thread::scope(|scope| {
            let other = scope.spawn(|| Contents::read(second, &images.1, with_files));
            (Contents::read(first, &images.0, with_files), other.join())
        });
        let after = after.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let (before, after) = (before?, after?);
        Ok(Self {
            facts: changes(facts(&images.0), facts(&images.1), compare_facts),
            packages: changes(before.packages, after.packages, compare_versions),
            files: with_files.then(|| changes(before.files, after.files, File::differences)),
        })
    }

    /// Compares what two locks pin.
    pub fn of_locks(first: &Lock, second: &Lock) -> Self {
        Self::of_pins([first, second].map(Pins::of_node))
    }

    /// The same for hyperkube's locks.
    pub fn of_hyperkubes(first: &HyperkubeLock, second: &HyperkubeLock) -> Self {
        Self::of_pins([first, second].map(Pins::of_hyperkube))
    }

    fn of_pins([before, after]: [Pins; 2]) -> Self {
        Self {
            facts: changes(before.facts, after.facts, compare_facts),
            packages: changes(before.packages, after.packages, compare_versions),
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
    packages: BTreeMap<String, String>,
    files: BTreeMap<String, File>,
}

impl Contents {
    fn read(folder: &Path, image: &Image, with_files: bool) -> Result<Self> {
        let raw = RawDisk::open(folder, image, &Silent)?;
        let disk = raw.path();
        let read = || {
            let root = open_root(disk, image.disk.root.start)?;
            let packages = packages::installed(&root, image.architecture)?;
            let files = match with_files {
                true => files::list(&root, xattrs::list(disk, image.disk.root.start)?)?,
                false => BTreeMap::new(),
            };
            anyhow::Ok(Self { packages, files })
        };
        read()
            .with_context(|| format!("cannot read the root file system of {}", disk.display()))
            .hint("fetch it again if `sha256sum` of it does not give the digest in image.json")
            .invalid()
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
    let preloaded = image.preloaded_images.iter();
    let preloaded = preloaded.map(|name| (format!("preload {name}"), name.clone()));
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(preloaded).collect()
}

fn compare_facts<T: PartialEq>(old: &T, new: &T) -> Vec<&'static str> {
    Vec::from_iter((old != new).then_some("changed"))
}

fn compare_versions<T: AsRef<str>>(old: &T, new: &T) -> Vec<&'static str> {
    let order = Version::from(old.as_ref()).cmp(&Version::from(new.as_ref()));
    let how = if order.is_lt() { "upgraded" } else { "downgraded" };
    Vec::from_iter(order.is_ne().then_some(how))
}

/// `compare` names the ways in which two things of one name differ.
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
