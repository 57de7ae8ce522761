//! The paths that the user names. One that lies inside another keeps its place in that folder.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf, absolute};

/// A file or folder that the user named.
pub(super) struct Argument {
    /// Its path, which starts with `root`.
    pub(super) path: PathBuf,
    /// The outermost argument that holds it, or else its own path. Keys are relative to this.
    pub(super) root: PathBuf,
}

pub(super) struct Arguments {
    pub(super) all: Vec<Argument>,
    /// The paths with their links resolved.
    pub(super) real_paths: Vec<PathBuf>,
    /// The root and the path of each argument that lies inside another.
    inner: HashSet<(PathBuf, PathBuf)>,
}

impl Arguments {
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        let folders: Vec<_> = paths.iter().filter(|path| path.is_dir()).collect();
        let place = |path: &PathBuf| {
            let holders = folders.iter().filter_map(|&root| Some((root, path_below(root, path)?)));
            match holders.max_by_key(|(_, relative)| relative.iter().count()) {
                Some((root, relative)) => {
                    Argument { path: root.join(relative), root: root.clone() }
                }
                None => Argument { path: path.clone(), root: path.clone() },
            }
        };
        let all: Vec<_> = paths.iter().map(place).collect();
        let inner = all.iter().filter(|argument| argument.path != argument.root);
        let inner = inner.map(|argument| (argument.root.clone(), argument.path.clone())).collect();
        let real_paths = paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
        Self { all, real_paths, inner }
    }

    /// Whether the user also named `path`, which lies inside the argument `root`.
    pub(super) fn names_inside(&self, root: &Path, path: &Path) -> bool {
        self.inner.contains(&(root.to_owned(), path.to_owned()))
    }
}

/// `path` relative to `folder`, if it lies inside it. A link lies where it is, not where it leads.
fn path_below(folder: &Path, path: &Path) -> Option<PathBuf> {
    let below = |folder: PathBuf, path: PathBuf| {
        let relative = path.strip_prefix(folder).ok()?;
        let only_descends = relative.components().all(|part| matches!(part, Component::Normal(_)));
        (only_descends && relative.file_name().is_some()).then(|| relative.to_owned())
    };
    let path = absolute(path).ok()?;
    below(absolute(folder).ok()?, path.clone()).or_else(|| {
        let real_place = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        below(folder.canonicalize().ok()?, real_place)
    })
}
