//! Chooses the URL from which each archive is downloaded. A mirror's URL never appears in an
//! output.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::reject;
use serde::Deserialize;
use url::Url;

use super::Repository;
use crate::host::{AptSource, Environment, apt_sources};
use crate::setting_names::MIRROR;
use crate::urls::parse_url;

/// An archive that kbake knows by name: an entry of overlays/data/archives.toml.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Archive {
    pub(crate) url: Url,
    /// The snapshot service that keeps old packages, in a folder with the archive's name.
    pub(crate) snapshots: Option<Url>,
    /// How to recognise a mirror of this archive among the host's apt sources.
    host: Option<Marks>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Marks {
    suites: Vec<String>,
    component: String,
    keyring: String,
}

pub(crate) fn known_archives() -> BTreeMap<String, Archive> {
    crate::data::table("archives.toml")
}

/// The URL to use for each archive.
#[derive(Debug, Clone)]
pub(crate) struct Mirrors {
    chosen: BTreeMap<String, Url>,
    host: BTreeMap<String, Url>,
}

impl Mirrors {
    /// Reads the mirrors in `KBAKE_MIRROR`, and then `choices`, which override them.
    pub(crate) fn new(
        environment: &Environment,
        choices: &[String],
        repositories: &[Repository],
    ) -> Result<Self> {
        let choices = [&environment.mirrors, choices].concat();
        Self::with(&choices, repositories, &environment.apt_folder)
    }

    /// `choices` are `NAME=URL`, or a bare URL for the first repository's archive. The last one wins.
    pub(super) fn with(
        choices: &[String],
        repositories: &[Repository],
        apt_folder: &Path,
    ) -> Result<Self> {
        let known = known_archives();
        let mut names: Vec<_> = known.keys().map(String::as_str).collect();
        names.extend(repositories.iter().map(|repository| &*repository.archive));
        names.sort_unstable();
        names.dedup();

        let mut chosen = BTreeMap::new();
        for choice in choices {
            let named = choice.split_once('=').filter(|(name, _)| !name.contains(':'));
            let (name, url) = named.unwrap_or((&repositories[0].archive, choice));
            if !names.contains(&name) {
                reject!("{MIRROR} names an unknown archive, {name:?}"; "use one of {}", names.join(", "));
            }
            let url = parse_url(url).with_context(|| format!("{MIRROR} is wrong"))?;
            chosen.insert(name.to_owned(), url);
        }

        let sources = apt_sources(apt_folder);
        let on_host = |(name, archive): (String, Archive)| {
            let marks = archive.host?;
            let mirrors = sources.iter().filter(|source| marks.fit(source));
            // Prefer a source with `signed-by`: a vendor's repository can have the same suite as
            // Debian's.
            Some((name, mirrors.min_by_key(|source| source.signed_by.is_none())?.url.clone()))
        };
        Ok(Self { chosen, host: known.into_iter().filter_map(on_host).collect() })
    }

    /// The URL of each archive that `repositories` use.
    pub(crate) fn urls(&self, repositories: &[Repository]) -> BTreeMap<String, Url> {
        repositories.iter().map(|it| (it.archive.clone(), self.url(it).clone())).collect()
    }

    /// The URL of each archive that kbake knows by name, for a caller that has no recipe.
    pub(crate) fn known_urls(&self) -> BTreeMap<String, Url> {
        let known = known_archives().into_iter().map(|(name, archive)| (name, archive.url));
        known.chain(self.host.clone()).chain(self.chosen.clone()).collect()
    }

    pub(crate) fn url<'a>(&'a self, repository: &'a Repository) -> &'a Url {
        // The host's mirror is not used for an archived suite, which ordinary mirrors no longer
        // carry.
        let host = self.host.get(&repository.archive).filter(|_| !repository.archived);
        self.chosen.get(&repository.archive).or(host).unwrap_or(&repository.url)
    }
}

impl Marks {
    fn fit(&self, source: &AptSource) -> bool {
        self.suites.contains(&source.suite)
            && source.components.contains(&self.component)
            && source.signed_by.as_ref().is_none_or(|keyring| keyring.contains(&self.keyring))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::Recipe;

    /// The URLs for trixie's main and security suites, given the host's apt files.
    fn urls(files: &[(&str, &str)], choices: &[&str]) -> [String; 2] {
        let folder = tempfile::tempdir().unwrap();
        fs_err::create_dir(folder.path().join("sources.list.d")).unwrap();
        for (name, text) in files {
            let text = text.replace("FOLDER", folder.path().to_str().unwrap());
            fs_err::write(folder.path().join(name), text).unwrap();
        }
        let recipe = Recipe::load("trixie", Default::default()).unwrap();
        let choices: Vec<_> = choices.iter().map(|&choice| choice.to_owned()).collect();
        let mirrors = Mirrors::with(&choices, &recipe.repositories, folder.path()).unwrap();
        ["main", "security"].map(|name| {
            let repository = recipe.repositories.iter().find(|it| it.name == name).unwrap();
            mirrors.url(repository).to_string()
        })
    }

    #[test]
    fn a_choice_beats_the_host_which_beats_the_default() {
        let list = "# deb http://off.example bookworm main\n\
                    deb-src http://source.example bookworm main\n\
                    deb [arch=amd64 signed-by=/keys/vendor.gpg] http://vendor.example bookworm main\n\
                    deb\thttp://host.example/debian bookworm main contrib\n";
        let files = [("sources.list", list)];
        let security = "http://ftp.debian.org/debian-security";
        assert_eq!(urls(&[], &[]), ["http://ftp.debian.org/debian", security]);
        assert_eq!(urls(&files, &[]), ["http://host.example/debian", security]);
        assert_eq!(
            urls(&files, &["http://a.example/d?k=v", "debian-security=http://b.example/s"]),
            ["http://a.example/d?k=v", "http://b.example/s"]
        );
    }

    #[test]
    fn deb822_sources_and_mirror_lists_are_read() {
        let sources = "Types: deb\nEnabled: no\nURIs: http://off.example\nSuites: trixie\nComponents: main\n\n\
                       Types: deb deb-src\n# A comment\nURIs: mirror+file://FOLDER/mirrors\n\
                       Suites: trixie trixie-updates\nComponents: main\n\
                       Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n\n\
                       Types: deb\nURIs: http://s.example/s\nSuites: trixie-security\nComponents: main\n";
        let files = [
            ("sources.list.d/a-vendor.list", "deb http://vendor.example trixie main"),
            ("sources.list.d/debian.sources", sources),
            ("mirrors", "# nearest first\nhttps://listed.example/debian\tpriority:1\n"),
        ];
        assert_eq!(urls(&files, &[]), ["https://listed.example/debian", "http://s.example/s"]);
    }
}
