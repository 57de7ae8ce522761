//! Where each archive is fetched from. A mirror is transport only, and reaches no output.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use deb822_fast::borrowed::iter_paragraphs_borrowed;
use kbake_common::reject;
use serde::Deserialize;
use url::Url;

use crate::fetch::{apt_files, parse_url};
use crate::recipe::{Recipe, Repository};
use crate::settings::Settings;

/// An archive that kbake knows by name: an entry of overlays/data/archives.toml.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Archive {
    pub(crate) url: Url,
    /// The site that keeps its past, in a folder of the archive's name.
    pub(crate) snapshots: Option<Url>,
    /// What marks one of the host's apt sources as a mirror of it.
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
    /// `choices` come after those of `KBAKE_MIRROR`.
    pub(crate) fn new(settings: &Settings, choices: &[String], recipe: &Recipe) -> Result<Self> {
        Self::with(&[&settings.mirrors, choices].concat(), recipe, &settings.apt_folder)
    }

    /// `choices` are `NAME=URL`, or a bare URL for the recipe's main archive. The last one wins.
    fn with(choices: &[String], recipe: &Recipe, apt_folder: &Path) -> Result<Self> {
        let known = known_archives();
        let mut names: Vec<_> = known.keys().map(String::as_str).collect();
        names.extend(recipe.repositories.iter().map(|repository| &*repository.archive));
        names.sort_unstable();
        names.dedup();

        let mut chosen = BTreeMap::new();
        for choice in choices {
            let named = choice.split_once('=').filter(|(name, _)| !name.contains(':'));
            let (name, url) = named.unwrap_or((&recipe.main_archive, choice));
            if !names.contains(&name) {
                reject!("--mirror names an unknown archive, {name:?}"; "use one of {}", names.join(", "));
            }
            chosen.insert(name.to_owned(), parse_url(url).context("--mirror is wrong")?);
        }

        let sources = host_sources(apt_folder);
        let on_host = |(name, archive): (String, Archive)| {
            let marks = archive.host?;
            let mirrors = sources.iter().filter(|source| source.has(&marks));
            // A vendor's repository can look like Debian's; only the keyring rules that out.
            Some((name, mirrors.min_by_key(|source| source.signed_by.is_none())?.url.clone()))
        };
        Ok(Self { chosen, host: known.into_iter().filter_map(on_host).collect() })
    }

    /// The URL of each archive that `recipe` uses.
    pub(crate) fn urls(&self, recipe: &Recipe) -> BTreeMap<String, Url> {
        recipe.repositories.iter().map(|it| (it.archive.clone(), self.url(it).clone())).collect()
    }

    pub(crate) fn url<'a>(&'a self, repository: &'a Repository) -> &'a Url {
        // The host's mirror has dropped a suite that is archived.
        let host = self.host.get(&repository.archive).filter(|_| !repository.archived);
        self.chosen.get(&repository.archive).or(host).unwrap_or(&repository.url)
    }
}

/// One suite of one of the host's apt sources.
struct Source {
    url: Url,
    suite: String,
    components: Vec<String>,
    signed_by: Option<String>,
}

impl Source {
    fn has(&self, marks: &Marks) -> bool {
        marks.suites.contains(&self.suite)
            && self.components.contains(&marks.component)
            && self.signed_by.as_ref().is_none_or(|keyring| keyring.contains(&marks.keyring))
    }
}

/// What cannot be read is passed over, since the public default still works.
fn host_sources(apt_folder: &Path) -> Vec<Source> {
    let mut sources = Vec::new();
    for (path, text) in apt_files(apt_folder, "sources.list", &["list", "sources"]) {
        if path.extension().is_some_and(|extension| extension == "sources") {
            sources.extend(parse_deb822(&text));
        } else {
            sources.extend(text.lines().filter_map(parse_line));
        }
    }
    sources
}

fn parse_line(line: &str) -> Option<Source> {
    let line = line.split('#').next()?.trim().strip_prefix("deb")?;
    let line = line.strip_prefix([' ', '\t'])?.trim_start();
    let (options, rest) =
        line.strip_prefix('[').map_or(Some(("", line)), |it| it.split_once(']'))?;
    let signed_by = options.split_whitespace().find_map(|it| it.strip_prefix("signed-by="));
    let mut words = rest.split_whitespace();
    Some(Source {
        url: source_url(words.next()?)?,
        suite: words.next()?.to_owned(),
        components: words.map(str::to_owned).collect(),
        signed_by: signed_by.map(str::to_owned),
    })
}

fn parse_deb822(text: &str) -> Vec<Source> {
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    let mut sources = Vec::new();
    for paragraph in iter_paragraphs_borrowed(&lines.join("\n")).flatten() {
        let field = |name| paragraph.get_field(name).map(|field| field.join());
        let words = |name| -> Vec<_> {
            field(name).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
        };
        let enabled = words("Enabled") != ["no"] && words("Types").iter().any(|it| it == "deb");
        if let Some(url) = words("URIs").iter().find_map(|uri| source_url(uri)).filter(|_| enabled)
        {
            sources.extend(words("Suites").into_iter().map(|suite| Source {
                url: url.clone(),
                suite,
                components: words("Components"),
                signed_by: field("Signed-By"),
            }));
        }
    }
    sources
}

/// Debian's cloud images name a file that lists the mirrors.
fn source_url(uri: &str) -> Option<Url> {
    let Some(path) = uri.strip_prefix("mirror+file:") else {
        return parse_url(uri).ok();
    };
    let list = fs_err::read_to_string(path).ok()?;
    list.lines().find_map(|line| parse_url(line.split_whitespace().next()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The URLs for trixie's main and security suites, given the host's apt files.
    fn urls(files: &[(&str, &str)], choices: &[&str]) -> [String; 2] {
        let folder = tempfile::tempdir().unwrap();
        fs_err::create_dir(folder.path().join("sources.list.d")).unwrap();
        for (name, text) in files {
            let text = text.replace("FOLDER", folder.path().to_str().unwrap());
            fs_err::write(folder.path().join(name), text).unwrap();
        }
        let recipe = Recipe::load("trixie").unwrap();
        let choices: Vec<_> = choices.iter().map(|&choice| choice.to_owned()).collect();
        let mirrors = Mirrors::with(&choices, &recipe, folder.path()).unwrap();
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
