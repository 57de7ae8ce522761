//! Lists, reads and deletes the files of a folder. No symbolic link to a folder is followed.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kbake_common::retry::Fault;
use kbake_common::task::blocking;
use walkdir::{DirEntry, WalkDir};

use super::{Folder, open};
use crate::net::Stream;
use crate::store::{Browse, Download, StoredFile};

#[async_trait]
impl Browse for Folder {
    async fn list(&self, prefix: &str) -> Result<Vec<StoredFile>> {
        let (root, prefix) = (self.0.clone(), prefix.to_owned());
        blocking(move || list(&root, &prefix)).await
    }

    async fn download(&self, key: &str, download: &Download<'_>) -> Result<bool> {
        let Some(file) = open(&self.0.join(key))? else { return Ok(false) };
        let size = file.metadata()?.len();
        let bytes = Stream::of_file(Arc::new(file.into_file()), 0, size);
        download.receive(bytes).await.map_err(Fault::into_error)?;
        Ok(true)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        match fs_err::remove_file(self.0.join(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
        // As in a bucket, a folder goes with its last file. Removing one that has others fails.
        let folders = Path::new(key).ancestors().skip(1);
        for folder in folders.filter(|folder| *folder != Path::new("")) {
            if fs_err::remove_dir(self.0.join(folder)).is_err() {
                break;
            }
        }
        Ok(())
    }
}

fn list(root: &Path, prefix: &str) -> Result<Vec<StoredFile>> {
    let (folder, start_of_name) = prefix.rsplit_once('/').unwrap_or(("", prefix));
    let has_prefix = |entry: &DirEntry| {
        entry.depth() != 1
            || entry.file_name().as_encoded_bytes().starts_with(start_of_name.as_bytes())
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(root.join(folder)).into_iter().filter_entry(has_prefix) {
        let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            // The folder does not exist, or another job has just renamed or removed the file.
            Err(error) if error.io_error().is_some_and(|it| it.kind() == ErrorKind::NotFound) => {
                continue;
            }
            found => found?,
        };
        if !metadata.is_dir() {
            files.push(StoredFile {
                key: entry.path().strip_prefix(root)?.to_string_lossy().into_owned(),
                size: metadata.len(),
                written: metadata.modified()?.try_into().ok(),
            });
        }
    }
    Ok(files)
}
