//! Records which blocks of a snapshot are uploaded, so that a killed upload can resume. EBS cannot list them.
//!
//! The file has a line with its format, and then `INDEX DIGEST` for each block that EBS has accepted.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::{atomic, caller, fail};

use crate::cloud::ec2::values::Region;

const HEADER: &str = "kbake upload journal, format ";
const FORMAT: u32 = 1;

pub(in crate::cloud::ec2) struct Journal {
    file: fs_err::File,
    /// The digest of each block that earlier runs uploaded, by its index.
    earlier: HashMap<u32, Digest>,
}

impl Journal {
    /// Returns the folder of all journals, and creates it if needed.
    pub(crate) fn folder() -> Result<PathBuf> {
        let folder = caller::cache_folder()?.join("journals");
        caller::create_folder(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(folder)
    }

    pub(super) fn open(region: &Region, snapshot: &str) -> Result<Self> {
        let path = path(region, snapshot)?;
        let text = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            bytes => String::from_utf8_lossy(&bytes?).into_owned(),
        };
        let earlier = parse(&text).with_context(|| format!("cannot use {}", path.display()))?;
        // The file is rewritten, so that the next line is not appended to one that a kill cut short.
        let lines: String = earlier.iter().map(|(&index, &digest)| line(index, digest)).collect();
        atomic::write(&path, format!("{HEADER}{FORMAT}\n{lines}"))?;
        Ok(Self { file: fs_err::OpenOptions::new().append(true).open(path)?, earlier })
    }

    /// Whether an earlier run uploaded this block with the same content.
    pub(super) fn has(&self, index: u32, digest: Digest) -> bool {
        self.earlier.get(&index) == Some(&digest)
    }

    /// Records an uploaded block. Errors are ignored, because a lost line only makes a rerun send the block again.
    pub(super) fn note(&self, index: u32, digest: Digest) {
        let _ = self.file.file().write_all(line(index, digest).as_bytes());
    }

    /// Removes the journal of a snapshot that is complete or deleted, if this machine has one.
    pub(super) fn discard(region: &Region, snapshot: &str) {
        let _ = path(region, snapshot).map(fs_err::remove_file);
    }
}

fn path(region: &Region, snapshot: &str) -> Result<PathBuf> {
    let snapshot = snapshot.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    Ok(Journal::folder()?.join(format!("{region}-{snapshot}")))
}

fn line(index: u32, digest: Digest) -> String {
    format!("{index} {digest}\n")
}

fn parse(text: &str) -> Result<HashMap<u32, Digest>> {
    let mut lines = text.lines();
    let entry = |line: &str| {
        let (index, digest) = line.split_once(' ')?;
        Some((index.parse().ok()?, digest.parse().ok()?))
    };
    match lines.next().and_then(|line| line.strip_prefix(HEADER)?.parse().ok()) {
        Some(FORMAT) => Ok(lines.filter_map(entry).collect()),
        Some(format) if format > FORMAT => {
            fail!("it has format {format}, which is newer than this kbake";
                "upgrade kbake, or remove the file to send every block again")
        }
        _ => Ok(HashMap::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_cut_anywhere_claims_only_whole_lines() {
        let (first, second) = (Digest::of("a"), Digest::of("b"));
        let text = format!("{HEADER}{FORMAT}\n{}{}", line(7, first), line(70, second));
        for end in 0..text.len() - 1 {
            assert!(parse(&text[..end]).unwrap().into_iter().all(|entry| entry == (7, first)));
        }
        assert_eq!(parse(&text).unwrap().len(), 2);
        assert!(parse(&format!("{HEADER}2\n")).is_err());
    }
}
