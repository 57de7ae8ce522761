//! The cache: blobs named by their digest, and notes that remember the result of slow work.
//!
//! Nothing in it is trusted: a blob is hashed before each use, and a note that does not parse is
//! ignored. So nothing needs to be synced, and any number of bakes can share it.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use fs_err::File;
use kbake_common::caller;
use kbake_common::digest::{Digest, Hashing};
use kbake_common::download::open_locked;
use kbake_common::error::Advise;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::leases::{LEASES, Lease};
use crate::unpack::tarball;

/// The cache's format version, and the folder that holds it.
const FORMAT: &str = "v1";
/// Each folder of entries, and what a user is told that it holds.
pub(super) const KINDS: [(&str, &str); 5] = [
    ("blobs", "packages, releases and installed trees"),
    ("images", "pulled images"),
    ("drafts", "unfinished downloads"),
    ("notes", "notes"),
    ("logs", "console logs"),
];

const UNWRITABLE: &str = "name a folder that you can write to in KBAKE_CACHE_DIR";

/// A file's content, by digest and length.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

impl From<(Digest, u64)> for Blob {
    fn from((digest, size): (Digest, u64)) -> Self {
        Self { digest, size }
    }
}

/// Names a piece of work by all that its result depends on.
pub(crate) fn key(work: &str, inputs: &impl Serialize) -> Digest {
    fingerprint(&(env!("CARGO_PKG_VERSION"), work, inputs))
}

/// The digest of a value, which unlike a key is the same for every version of kbake.
pub(crate) fn fingerprint(value: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(value).expect("it is plain data"))
}

/// Makes what is missing of the cache in `folder`, and returns the folder of this format.
pub(super) fn create(folder: &Path) -> Result<PathBuf> {
    let root = std::path::absolute(folder.join(FORMAT))?;
    let mut names = KINDS.iter().map(|(name, _)| *name).chain([LEASES, "mount"]);
    names
        .try_for_each(|name| caller::create_folder(&root.join(name)))
        .context("cannot set up the cache")
        .hint(UNWRITABLE)?;
    // It holds private images, packages and installed trees. Only its owner can change the mode,
    // and a file system such as FAT has none.
    let _ = fs_err::set_permissions(&root, PermissionsExt::from_mode(0o700));
    Ok(root)
}

/// While one is open, nothing that it has found or stored is pruned.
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

    /// A folder that stays empty, for each sandbox to mount its own memory on.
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

    /// An empty folder for the logs of a cluster of that disk.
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

    /// Counts the blob as used just now.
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

    /// Copies a user's file in.
    pub(crate) fn import(&self, path: &Path) -> Result<Blob> {
        let blob = Digest::of_file(path).invalid()?.into();
        if self.has(&blob) {
            return Ok(blob);
        }
        self.store(blob.digest, File::open(path)?)
    }

    /// The same for a file that must be a tarball.
    pub(crate) fn import_tarball(&self, path: &Path) -> Result<Blob> {
        tarball::check_start(path)?;
        self.import(path)
    }

    /// Keeps all that `reader` yields. `key` names the draft.
    pub(crate) fn store(&self, key: Digest, reader: impl Read) -> Result<Blob> {
        let mut reader = BufReader::with_capacity(1 << 18, reader);
        self.store_with(key, |output| Ok(io::copy(&mut reader, output).map(drop)?))
    }

    /// Keeps all that `write` writes.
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

    /// Opens the draft for `key` as a killed run left it, once no other run is writing it.
    pub(crate) fn draft(&self, key: Digest) -> Result<Draft> {
        let file = open_locked(&self.claimed("drafts", key))?;
        caller::hand_over(file.path())?;
        Ok(Draft { file })
    }

    /// The same, without what a killed run left.
    pub(crate) fn empty_draft(&self, key: Digest) -> Result<Draft> {
        let draft = self.draft(key)?;
        // ext4 writes out a file that was truncated, even an empty one, as soon as it is closed.
        if draft.file.metadata()?.len() > 0 {
            draft.file.set_len(0)?;
        }
        Ok(draft)
    }

    /// Turns a finished draft into `blob`.
    pub(crate) fn keep(&self, draft: Draft, blob: &Blob) -> Result<()> {
        // A pruning that has already chosen a damaged copy must not take the new one.
        self.claim(blob);
        Ok(fs_err::rename(draft.file.path(), self.path(blob))?)
    }

    /// The result that was noted under `key`.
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

/// A file on its way into the cache, locked against other runs.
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
