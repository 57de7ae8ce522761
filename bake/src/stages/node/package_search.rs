//! Searches packages, without installing them, for the units, accounts and paths that overlays
//! name.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use kbake_common::size::MIB;
use kbake_common::task::{blocking, cores};
use serde::{Deserialize, Serialize};

use crate::cache::key;
use crate::debian::{Pinned, Selection};
use crate::stages::fetch::PackageFetcher;
use crate::unpack::{deb, tarball};

/// The scripts that run when a package is installed.
const SCRIPTS: [&str; 2] = ["preinst", "postinst"];
/// The folders of the declarative lists from which an install creates users and files.
const LISTS: [&str; 3] = ["sysusers.d", "tmpfiles.d", "base-passwd"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Clue {
    /// A file or folder has this name, or a script or list has this word.
    Name(String),
    /// There is a file with this path, which has no slash in front.
    File(String),
}

/// Returns the `clues` that are found in none of `packages`.
pub(super) async fn absent(
    fetcher: &PackageFetcher<'_>,
    packages: &Selection,
    mut clues: BTreeSet<Clue>,
) -> Result<BTreeSet<Clue>> {
    if clues.is_empty() {
        return Ok(clues);
    }
    let (context, key) = (fetcher.context, key("absent from packages", &(packages, &clues)));
    if let Some(absent) = context.cache().recall(key) {
        return Ok(absent);
    }
    let _task = context.progress.task("Looking for what the overlays name", None);
    // Start with the small packages, as the search usually ends before the large ones are read.
    let mut smallest_first = Vec::from_iter(packages.packages().cloned());
    smallest_first.sort_by_key(|package| package.blob.size);
    let wanted = clues.clone();
    let searches = smallest_first.into_iter().map(|it| search(fetcher, it, wanted.clone()));
    let mut searches = stream::iter(Vec::from_iter(searches)).buffer_unordered(4 * cores());
    while !clues.is_empty()
        && let Some(unseen) = searches.try_next().await?
    {
        clues.retain(|clue| unseen.contains(clue));
    }
    context.cache().note(key, &clues)?;
    Ok(clues)
}

/// Returns the `clues` that are not found in `package`.
async fn search(
    fetcher: &PackageFetcher<'_>,
    package: Pinned,
    mut clues: BTreeSet<Clue>,
) -> Result<BTreeSet<Clue>> {
    fetcher.fetch(&package, None).await?;
    let path = fetcher.context.cache().path(&package.blob);
    blocking(move || {
        for member in ["control.tar", "data.tar"] {
            deb::with_member(fs_err::File::open(&path)?, member, |tar| {
                remove_found(tar, &mut clues)
            })?;
        }
        Ok(clues)
    })
    .await
}

fn remove_found(tar: &mut dyn Read, clues: &mut BTreeSet<Clue>) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let names = tarball::names(&path);
        let mut text = Vec::new();
        if is_script_or_list(&path) {
            entry.take(MIB).read_to_end(&mut text)?;
        }
        let text = String::from_utf8_lossy(&text);
        clues.retain(|clue| match clue {
            Clue::Name(name) => !names.contains(&name.as_str()) && !has_word(&text, name),
            Clue::File(file) => names.join("/") != *file,
        });
    }
    Ok(())
}

fn is_script_or_list(path: &Path) -> bool {
    match tarball::names(path)[..] {
        [name] => SCRIPTS.contains(&name),
        [.., folder, _] => LISTS.contains(&folder),
        [] => false,
    }
}

fn has_word(text: &str, word: &str) -> bool {
    let mut code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let stands_apart = |line: &str, at: usize| {
        let neighbours = [line[..at].chars().next_back(), line[at + word.len()..].chars().next()];
        !neighbours.into_iter().flatten().any(char::is_alphanumeric)
    };
    code.any(|line| line.match_indices(word).any(|(at, _)| stands_apart(line, at)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_counts_in_code_and_not_in_a_comment_or_a_longer_word() {
        let script = "# for the admin\nadduser --system \"${USER:-_chrony}\"";
        assert!(has_word(script, "_chrony"));
        assert!(!has_word(script, "admin") && !has_word(script, "_chron"));
    }
}
