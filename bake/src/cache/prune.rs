//! Shows what the cache holds, and removes what has gone unused.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kbake_common::size::Size;
use serde::Serialize;
use walkdir::WalkDir;

use super::blobs::{self, KINDS};
use super::leases::PruneLock;

/// Which entries to remove. Those that a running kbake may be using always stay.
#[derive(Debug, Clone, Default)]
pub struct Pruning {
    /// Remove the entries that have not been used for this long.
    pub older_than: Option<Duration>,
    /// Remove the least recently used entries until the cache is no larger than this.
    pub max_size: Option<Size>,
    /// Count the entries that would be removed, and remove nothing.
    pub dry_run: bool,
}

/// What the cache holds.
#[derive(Debug, Clone, Serialize)]
pub struct Inventory {
    /// The cache's folder.
    pub folder: PathBuf,
    /// The entries that remain, by kind.
    pub kinds: Vec<Tally>,
    /// What was removed.
    pub removed: Tally,
    /// The entries that matched the rules, but were kept because a running kbake may be using them.
    pub in_use: Tally,
}

/// The count and size of a group of entries.
#[derive(Debug, Clone, Serialize)]
pub struct Tally {
    /// The group's name.
    pub name: &'static str,
    /// The number of entries.
    pub entries: usize,
    /// The disk space that they take.
    pub bytes: u64,
}

struct Entry {
    kind: &'static str,
    path: PathBuf,
    used: SystemTime,
    bytes: u64,
}

/// Prunes the user's cache. With the default `rules`, it only lists the cache and removes nothing.
pub fn prune_cache(rules: &Pruning) -> Result<Inventory> {
    prune(kbake_common::caller::cache_folder()?, rules)
}

fn prune(folder: PathBuf, rules: &Pruning) -> Result<Inventory> {
    let root = blobs::create(&folder)?;
    let prune_lock = PruneLock::begin(&root)?;
    let mut entries = entries(&root)?;
    entries.sort_by_key(|entry| entry.used);

    let mut total: u64 = entries.iter().map(|entry| entry.bytes).sum();
    let (mut kept, mut removed, mut in_use) = (Vec::new(), Vec::new(), Vec::new());
    for entry in &entries {
        let age = entry.used.elapsed().unwrap_or_default();
        let unwanted = rules.older_than.is_some_and(|limit| age >= limit)
            || rules.max_size.is_some_and(|Size(limit)| total > limit);
        if !unwanted {
            kept.push(entry);
        } else if prune_lock.oldest_run.is_some_and(|start| entry.used >= start) {
            kept.push(entry);
            in_use.push(entry);
        } else {
            if !rules.dry_run {
                entry.remove()?;
            }
            total -= entry.bytes;
            removed.push(entry);
        }
    }
    let of_kind = |(_, kind)| Tally::of(kind, kept.iter().copied().filter(|it| it.kind == kind));
    Ok(Inventory {
        folder,
        kinds: KINDS.map(of_kind).into(),
        removed: Tally::of("removed", removed.into_iter()),
        in_use: Tally::of("in use", in_use.into_iter()),
    })
}

fn entries(root: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (folder, kind) in KINDS {
        for entry in fs_err::read_dir(root.join(folder))? {
            let path = entry?.path();
            // Ignore files that vanish: a running kbake can rename an unfinished download at any
            // time.
            let files: Vec<_> =
                WalkDir::new(&path).into_iter().filter_map(|it| it.ok()?.metadata().ok()).collect();
            let Some(used) = files.iter().filter_map(|it| it.modified().ok()).max() else {
                continue;
            };
            let bytes = files.iter().map(|file| file.blocks() * 512).sum();
            entries.push(Entry { kind, path, used, bytes });
        }
    }
    Ok(entries)
}

impl Entry {
    fn remove(&self) -> Result<()> {
        let remove = if self.path.is_dir() { fs_err::remove_dir_all } else { fs_err::remove_file };
        Ok(remove(&self.path)?)
    }
}

impl Tally {
    fn of<'a>(name: &'static str, entries: impl Iterator<Item = &'a Entry>) -> Self {
        let sizes: Vec<_> = entries.map(|entry| entry.bytes).collect();
        Self { name, entries: sizes.len(), bytes: sizes.iter().sum() }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Read};

    use super::super::{Blob, Cache, key};
    use super::*;

    const DAY: Duration = Duration::from_hours(24);
    const SIZE: u64 = 1 << 16;

    /// A cache with blobs that were last used 3, 2 and 1 days ago, and their paths.
    fn filled() -> (tempfile::TempDir, [(Blob, PathBuf); 3]) {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let blobs = [3, 2, 1].map(|days| {
            let blob = cache.store(key("test", &days), io::repeat(days).take(SIZE)).unwrap();
            let file = std::fs::File::open(cache.path(&blob)).unwrap();
            file.set_modified(SystemTime::now() - DAY * days.into()).unwrap();
            (blob, cache.path(&blob))
        });
        (folder, blobs)
    }

    #[test]
    fn the_least_recently_used_go_first() {
        let rules = |older_than, max_size, dry_run| Pruning { older_than, max_size, dry_run };
        let cases = [
            (rules(None, None, false), 0, [true, true, true]),
            (rules(Some(DAY * 2), None, false), 2, [false, false, true]),
            (rules(None, Some(Size(2 * SIZE)), false), 1, [false, true, true]),
            (rules(Some(Duration::ZERO), None, true), 3, [true, true, true]),
        ];
        for (rules, removed, left) in cases {
            let (folder, blobs) = filled();
            assert_eq!(prune(folder.path().into(), &rules).unwrap().removed.entries, removed);
            assert_eq!(blobs.map(|(_, path)| path.exists()), left, "{rules:?}");
        }
    }

    #[test]
    fn what_a_run_has_used_stays_until_it_ends() {
        let (folder, blobs) = filled();
        let all = Pruning { older_than: Some(Duration::ZERO), ..Pruning::default() };
        let running = Cache::open(folder.path()).unwrap();
        assert!(running.has(&blobs[0].0));

        assert_eq!(prune(folder.path().into(), &all).unwrap().in_use.entries, 1);
        assert_eq!(blobs.each_ref().map(|(_, path)| path.exists()), [true, false, false]);
        drop(running);
        prune(folder.path().into(), &all).unwrap();
        assert!(!blobs[0].1.exists());
    }
}
