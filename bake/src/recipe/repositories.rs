//! A repository as a recipe's file gives it, checked and with its keys read.

use std::collections::BTreeMap;

use anyhow::Result;
use kbake_common::reject;

use super::Origin;
use super::checks::{required, restricted, word};
use super::file::RepositoryFile;
use crate::debian::mirrors::known_archives;
use crate::debian::{FetchedKey, Key, Repository};
use crate::urls::parse_url;

pub(super) fn complete(
    name: String,
    file: RepositoryFile,
    archives: &BTreeMap<String, String>,
) -> Result<Repository> {
    let name = word("name", name)?;
    let (archive, url) = match (file.archive, file.url) {
        (Some(_), Some(_)) => reject!("it has both `archive` and `url`"; "keep one"),
        (None, url) => (name.clone(), required("url", url)?),
        (Some(archive), None) => {
            let known = known_archives().remove(&archive).map(|known| known.url.into());
            let Some(url) = archives.get(&archive).cloned().or(known) else {
                reject!("there is no archive {archive:?}"; "give its URL under [archives]");
            };
            (archive, url)
        }
    };
    let fetched_key = match (file.key_url, file.fingerprint) {
        (Some(url), Some(fingerprint)) => Some(FetchedKey { url, fingerprint }),
        (None, None) => None,
        _ => reject!("`key_url` and `fingerprint` go together"; "give both, or `keys`"),
    };
    let keys = file.keys.unwrap_or_default();
    if keys.is_empty() && fetched_key.is_none() {
        reject!("it has no key"; "give `keys`, or `key_url` with `fingerprint`");
    }
    let key = |origin: Origin| {
        let built_in = matches!(origin, Origin::BuiltIn(_));
        anyhow::Ok(Key { name: origin.to_string(), bytes: origin.read()?, built_in })
    };
    let components = file.components.unwrap_or_default();
    let suite = match file.suite {
        suite if !components.is_empty() => required("suite", suite)?,
        Some(suite) if !suite.ends_with('/') => reject!(
            "it has no components";
            "add `components = [\"main\"]`, or end a flat repository's suite with a slash"
        ),
        suite => suite.unwrap_or("./".into()),
    };
    let components = components.into_iter().map(|it| restricted("component", it, "+-./_"));
    Ok(Repository {
        name,
        archive,
        url: parse_url(&url)?,
        suite: restricted("suite", suite, "+-./:_~")?,
        components: components.collect::<Result<_>>()?,
        keys: keys.into_iter().map(key).collect::<Result<_>>()?,
        fetched_key,
        archived: file.archived.unwrap_or(false),
    })
}
