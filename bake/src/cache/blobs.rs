//! The cache. It holds *blobs*, which are files named by their digest, and *notes*, which are the
//! JSON results of slow work. A *draft* is a blob that is still being written.
//!
//! A blob is hashed before each use, and a damaged note is ignored. So nothing needs to be synced
//! to the disk, and any number of bakes can share the cache.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use derive_more::From;
use fs_err::File;
use kbake_common::caller;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::download::open_locked;
use kbake_common::error::Advise;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::leases::{LEASES, Lease};
use crate::unpack::tarball;

/// The name of the subfolder for this version of the cache's format.
const FORMAT: &str = "v1";
/// Each folder of entries, and its description in the output of `kbake cache`.
pub(super) const KINDS: [(&str, &str); 5] = [
    ("blobs", "packages, releases and installed trees"),
    ("images", "pulled images"),
    ("drafts", "unfinished downloads"),
    ("notes", "notes"),
    ("logs", "console logs"),
];

const UNWRITABLE: &str = "name a folder that you can write to in KBAKE_CACHE_DIR";

/// A file's content, by digest and length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, From)]
pub(crate) struct Blob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

/// The cache key for the `work` with these `inputs`. It differs between versions of kbake.
pub(crate) fn key(work: &str, inputs: &impl Serialize) -> Digest {
    fingerprint(&(env!("CARGO_PKG_VERSION"), work, inputs))
}

/// The digest of a value's JSON. Unlike a [`key`], it is the same in every version of kbake.
pub(crate) fn fingerprint(value: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(value).expect("it is plain data"))
}

/// Creates the cache's folders in `folder`, and returns the one that holds this format.
pub(super) fn create(folder: &Path) -> Result<PathBuf> {
    let root = std::path::absolute(folder.join(FORMAT))?;
    let mut names = KINDS.iter().map(|(name, _)| *name).chain([LEASES, "mount"]);
    names
        .try_for_each(|name| caller::create_folder(&root.join(name)))
        .context("cannot set up the cache")
        .hint(UNWRITABLE)?;
    // Keep other users out, since the cache holds private images, packages and installed trees.
    // Ignore a failure: the folder may be another user's, or on a file system without modes.
    let _ = fs_err::set_permissions(&root, PermissionsExt::from_mode(0o700));
    Ok(root)
}

/// An open cache. Until it is dropped, no entry that it has read or stored is pruned.
#[derive(Debug, Clone)]
pub(crate) struct Cache {
    root: PathBuf,
    lease: Arc<Lease>,
}

impl Cache {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let root = create(folder)?;
        let lease = Lease::take(&root).context("cannot use the cache").hint(UNWRITABLE)?;
        Ok(Self { lease: Arc::new(lease), root })
    }

    /// An empty folder on which each sandbox mounts its own tmpfs.
    pub(crate) fn mount_point(&self) -> PathBuf {
        self.root.join("mount")
    }

    /// The folder for an OCI layout that `key` names.
    pub(crate) fn layout_folder(&self, key: Digest) -> PathBuf {
        self.claimed("images", key)
    }

    /// An empty log for booting the disk that has `digest`.
    pub(crate) fn log(&self, digest: Digest) -> Result<File> {
        let file =
            File::create(self.root.join("logs").join(format!("{}.log", &digest.hex()[..12])))?;
        caller::hand_over(file.path())?;
        Ok(file)
    }

    /// An empty folder for the logs of a cluster that boots from the disk with `digest`.
    pub(crate) fn cluster_logs(&self, digest: Digest) -> Result<PathBuf> {
        let folder = self.root.join("logs").join(format!("{}-cluster", &digest.hex()[..12]));
        if folder.exists() {
            fs_err::remove_dir_all(&folder)?;
        }
        caller::create_folder(&folder)?;
        Ok(folder)
    }

    pub(crate) fn path(&self, blob: &Blob) -> PathBuf {
        self.root.join("blobs").join(blob.digest.hex())
    }

    /// Marks the blob as in use, so that it is not pruned.
    pub(crate) fn claim(&self, blob: &Blob) {
        self.lease.claim(&self.path(blob));
    }

    fn claimed(&self, folder: &str, name: Digest) -> PathBuf {
        let path = self.root.join(folder).join(name.hex());
        self.lease.claim(&path);
        path
    }

    /// Whether the blob is there and intact. This reads all of it.
    pub(crate) fn has(&self, blob: &Blob) -> bool {
        Digest::of_file(&self.claimed("blobs", blob.digest))
            .is_ok_and(|found| Blob::from(found) == *blob)
    }

    /// Copies a user's file into the cache.
    pub(crate) fn import(&self, path: &Path) -> Result<Blob> {
        let blob = Digest::of_file(path).invalid()?.into();
        if self.has(&blob) {
            return Ok(blob);
        }
        self.store(blob.digest, File::open(path)?)
    }

    /// Like [`Self::import`], but first checks that the file starts like a tarball.
    pub(crate) fn import_tarball(&self, path: &Path) -> Result<Blob> {
        tarball::check_start(path)?;
        self.import(path)
    }

    /// Stores the content of `reader` as a blob. `key` names the draft while it is written.
    pub(crate) fn store(&self, key: Digest, reader: impl Read) -> Result<Blob> {
        let mut reader = BufReader::with_capacity(1 << 18, reader);
        self.store_with(key, |output| Ok(io::copy(&mut reader, output).map(drop)?))
    }

    /// Stores the bytes that `write` writes as a blob. `key` names the draft while it is written.
    pub(crate) fn store_with(
        &self,
        key: Digest,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Blob> {
        let draft = self.empty_draft(key)?;
        let mut writer = Hashing::new(&draft.file);
        if let Err(error) = write(&mut writer) {
            return draft.discard().and(Err(error));
        }
        let blob = Blob { digest: writer.digest(), size: draft.file.metadata()?.len() };
        self.keep(draft, &blob)?;
        Ok(blob)
    }

    /// Opens and locks the draft for `key`. It holds whatever a killed run had written to it.
    pub(crate) fn draft(&self, key: Digest) -> Result<Draft> {
        let file = open_locked(&self.claimed("drafts", key))?;
        caller::hand_over(file.path())?;
        Ok(Draft { file })
    }

    /// Like [`Self::draft`], but empties the draft.
    pub(crate) fn empty_draft(&self, key: Digest) -> Result<Draft> {
        let draft = self.draft(key)?;
        // Truncate only if needed: ext4 flushes a truncated file to the disk when it is closed,
        // which is slow.
        if draft.file.metadata()?.len() > 0 {
            draft.file.set_len(0)?;
        }
        Ok(draft)
    }

    /// Turns a finished draft into `blob`.
    pub(crate) fn keep(&self, draft: Draft, blob: &Blob) -> Result<()> {
        // Claim first, so that a prune which is removing a damaged copy cannot remove the new one.
        self.claim(blob);
        Ok(fs_err::rename(draft.file.path(), self.path(blob))?)
    }

    /// The note that is stored under `key`, unless it is missing or damaged.
    pub(crate) fn recall<T: DeserializeOwned>(&self, key: Digest) -> Option<T> {
        let text = fs_err::read_to_string(self.claimed("notes", key)).ok()?;
        let (digest, json) = text.split_once('\n')?;
        (digest == Digest::of(json).hex()).then(|| serde_json::from_str(json).ok())?
    }

    pub(crate) fn note(&self, key: Digest, result: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(result)?;
        let mut draft = self.empty_draft(Digest::of(key.as_bytes()))?;
        write!(draft.file, "{}\n{json}", Digest::of(&json).hex())?;
        Ok(fs_err::rename(draft.file.path(), self.root.join("notes").join(key.hex()))?)
    }
}

/// A blob that is still being written. It is locked against other runs.
pub(crate) struct Draft {
    pub(crate) file: File,
}

impl Draft {
    pub(crate) fn discard(self) -> Result<()> {
        Ok(fs_err::remove_file(self.file.path())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_users_cannot_enter_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        assert_eq!(cache.root.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }

    #[test]
    fn damage_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path()).unwrap();
        let key = key("test", &());
        let blob = cache.store(key, &b"content"[..]).unwrap();
        cache.note(key, &1234).unwrap();
        assert!(cache.has(&blob));
        assert_eq!(cache.recall(key), Some(1234));

        fs_err::write(cache.path(&blob), "CONTENT").unwrap();
        let note = cache.root.join("notes").join(key.hex());
        fs_err::write(&note, fs_err::read_to_string(&note).unwrap() + "5").unwrap();
        assert!(!cache.has(&blob));
        assert_eq!(cache.recall::<u32>(key), None);
    }

    #[test]
    fn what_a_killed_run_left_is_no_part_of_a_blob() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (Cache::open(folder.path()).unwrap(), key("test", &()));
        cache.draft(key).unwrap().file.write_all(b"left").unwrap();
        assert!(cache.has(&cache.store(key, &b"content"[..]).unwrap()));
    }

    #[test]
    fn writers_of_one_draft_take_turns() {
        let folder = tempfile::tempdir().unwrap();
        let cache = &Cache::open(folder.path()).unwrap();
        std::thread::scope(|scope| {
            for byte in 0..8 {
                scope.spawn(move || {
                    let blob = cache.store(key("same", &()), io::repeat(byte).take(1 << 20));
                    assert!(cache.has(&blob.unwrap()));
                });
            }
        });
    }
}
