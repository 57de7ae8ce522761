//! An overlay: a tree of files and templates, and the file that says what a tree cannot.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::reject;
use serde::Deserialize;
use walkdir::{DirEntry, WalkDir};

use super::line_ends;
use super::template::Renderer;
use crate::data::{self, parse_toml};
use crate::lock::digests::{self, OverlayContent, OverlayItem, OverlayPath};
use crate::recipe::Origin;
use crate::sandbox::{Entry, Kind};

const SETTINGS: &str = "kbake-overlay.toml";

pub(super) struct Overlay {
    items: Vec<Item>,
    settings: Settings,
    /// Of all that it does to an image, and of nothing else.
    pub(super) digest: Digest,
    pub(super) is_built_in: bool,
    /// What messages call it.
    pub(super) name: String,
}

struct Item {
    /// In the image.
    path: PathBuf,
    executable: bool,
    content: Content,
}

enum Content {
    Folder,
    Link(PathBuf),
    Text(&'static str),
    File(Digest, PathBuf),
    /// Its text, and its name for messages.
    Template(String, String),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    #[serde(rename = "format")]
    _format: data::Format,
    enable: Vec<String>,
    paths: BTreeMap<PathBuf, PathSettings>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PathSettings {
    mode: Option<Mode>,
    owner: Option<String>,
    link: Option<PathBuf>,
    folder: bool,
}

/// Text, since TOML would read a bare 644 as decimal.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Mode(u32);

impl TryFrom<String> for Mode {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mode = u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
        mode.map(Self).ok_or("a mode is octal, such as \"0600\"")
    }
}

impl Overlay {
    pub(super) fn read(origin: &Origin) -> Result<Self> {
        let (items, settings) = match origin {
            Origin::BuiltIn(folder) => built_in(folder)?,
            Origin::File(folder) => on_disk(folder)?,
        };
        let mut seen = HashSet::new();
        if let Some(item) = items.iter().find(|item| !seen.insert(&item.path)) {
            reject!("it has both {0} and {0}.j2", item.path.display(); "remove one");
        }
        let settings = parse_toml(&settings.unwrap_or_default(), &format!("{origin}/{SETTINGS}"))?;
        let is_built_in = matches!(origin, Origin::BuiltIn(_));
        let name = origin.to_string();
        Ok(Self { digest: digest(&items, &settings), items, settings, is_built_in, name })
    }

    /// A digest of each part, by which a change can be named.
    pub(super) fn listing(&self) -> BTreeMap<String, Digest> {
        let no_settings = Settings::default();
        let part = |item: &Item| {
            (item.path.display().to_string(), digest(std::slice::from_ref(item), &no_settings))
        };
        let settings = (SETTINGS.to_owned(), digest(&[], &self.settings));
        self.items.iter().map(part).chain([settings]).collect()
    }

    pub(super) fn units(&self) -> &[String] {
        &self.settings.enable
    }

    pub(super) fn settings_file(&self) -> String {
        Path::new(&self.name).join(SETTINGS).display().to_string()
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = &str> {
        let not_links = self.settings.paths.values().filter(|it| it.link.is_none());
        not_links.filter_map(|it| it.owner.as_deref())
    }

    /// The paths that its settings change, and do not make.
    pub(super) fn changed_paths(&self) -> impl Iterator<Item = PathBuf> {
        let changed = self.settings.paths.iter().filter(|(_, it)| it.link.is_none() && !it.folder);
        changed.map(|(path, _)| Path::new("/").join(path))
    }

    /// Reports the mistakes that show without the rest of the image.
    pub(super) fn check(&self, progress: &dyn Progress) -> Result<()> {
        let settings = self.settings.paths.iter().map(|(path, it)| (Path::new("/").join(path), it));
        let settings = BTreeMap::from_iter(settings);
        for Item { path, executable, content } in &self.items {
            let Content::File(_, source) = content else { continue };
            let mode = settings.get(path).and_then(|it| it.mode.as_ref());
            line_ends::check(source, mode.map_or(*executable, |it| it.0 & 0o111 != 0), progress)?;
        }
        for (path, PathSettings { mode, owner, link, folder }) in settings {
            if link.is_some() && (mode.is_some() || owner.is_some() || *folder) {
                let (file, path) = (self.settings_file(), path.display());
                progress
                    .warn(&format!("{file} makes {path} a link, so its other keys have no effect"));
            }
        }
        Ok(())
    }

    pub(super) fn render(&self, renderer: &Renderer) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for Item { path, executable, content } in &self.items {
            let entry = match content {
                Content::Folder => Entry::new(path, Kind::Folder),
                Content::Link(target) => Entry::link(path, target),
                Content::Text(text) => Entry::file(path, *text),
                Content::File(digest, source) => Entry::pinned(path, source.clone(), *digest),
                Content::Template(template, name) => {
                    let text = renderer.render(name, template).context("cannot render a template");
                    match text
                        .hint("docs/images.md lists the values that templates can use")
                        .invalid()?
                    {
                        text if text.trim().is_empty() => continue,
                        text => Entry::file(path, text),
                    }
                }
            };
            entries.push(if *executable { entry.executable() } else { entry });
        }
        for (path, PathSettings { mode, owner, link, folder }) in &self.settings.paths {
            let kind = match link {
                Some(target) => Kind::Link(target.clone()),
                None if *folder => Kind::Folder,
                None => Kind::Existing,
            };
            let (mode, owner) = (mode.as_ref().map(|mode| mode.0), owner.clone());
            entries.push(Entry { path: Path::new("/").join(path), kind, mode, owner });
        }
        Ok(entries)
    }
}

fn digest(items: &[Item], settings: &Settings) -> Digest {
    let items = items.iter().map(|item| OverlayItem {
        path: &item.path,
        executable: item.executable,
        what: match &item.content {
            Content::Folder => OverlayContent::Folder,
            Content::Link(target) => OverlayContent::Link(target),
            Content::Text(text) => OverlayContent::Text(text),
            Content::File(digest, _) => OverlayContent::File([*digest]),
            Content::Template(text, _) => OverlayContent::Template([text]),
        },
    });
    let paths = settings.paths.iter().map(|(path, it)| {
        let mode = it.mode.as_ref().map(|mode| mode.0);
        let (owner, link) = (it.owner.as_deref(), it.link.as_deref());
        (path.as_path(), OverlayPath { mode, owner, link, folder: it.folder })
    });
    digests::of_overlay(&Vec::from_iter(items), &settings.enable, &paths.collect())
}

/// Embedding keeps no modes, so a built-in file is executable if it starts as a script does.
fn built_in(folder: &str) -> Result<(Vec<Item>, Option<String>)> {
    let (mut items, mut settings) = (Vec::new(), None);
    for (name, bytes) in kbake_overlays::files(folder) {
        let text = str::from_utf8(bytes)?;
        let (path, content) = match name.strip_suffix(".j2") {
            _ if name == SETTINGS => {
                settings = Some(text.to_owned());
                continue;
            }
            Some(path) => (path, Content::Template(text.to_owned(), name.to_owned())),
            None => (name, Content::Text(text)),
        };
        items.push(Item {
            path: Path::new("/").join(path),
            executable: text.starts_with("#!"),
            content,
        });
    }
    if items.is_empty() {
        reject!("it is not built in"; "docs/recipes.md lists those that are");
    }
    Ok((items, settings))
}

fn on_disk(folder: &Path) -> Result<(Vec<Item>, Option<String>)> {
    if !fs_err::metadata(folder)?.is_dir() {
        reject!("it is not a folder"; "give a folder that is laid out like the image's root");
    }
    let left_out = |entry: &DirEntry| {
        entry.depth() == 1 && [SETTINGS, ".git"].iter().any(|name| entry.file_name() == *name)
    };
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let items = walk.filter_entry(|entry| !left_out(entry)).map(|entry| item(folder, &entry?));
    let settings = folder.join(SETTINGS);
    Ok((
        items.collect::<Result<_>>()?,
        settings.exists().then(|| data::read_text(&settings)).transpose()?,
    ))
}

fn item(folder: &Path, entry: &DirEntry) -> Result<Item> {
    let (source, metadata) = (entry.path(), entry.metadata()?);
    let mut path = Path::new("/").join(source.strip_prefix(folder)?);
    let content = if metadata.is_dir() {
        Content::Folder
    } else if metadata.is_symlink() {
        Content::Link(fs_err::read_link(source)?)
    } else if !metadata.is_file() {
        reject!("{} is a device, pipe or socket", source.display(); "an overlay holds files, folders and links");
    } else if path.extension().is_some_and(|extension| extension == "j2") {
        path.set_extension("");
        Content::Template(data::read_text(source)?, source.display().to_string())
    } else {
        Content::File(Digest::of_file(source)?.0, std::path::absolute(source)?)
    };
    if source.to_str().is_none()
        || matches!(&content, Content::Link(target) if target.to_str().is_none())
    {
        reject!("the name or target of {} is not UTF-8", source.display(); "rename it");
    }
    Ok(Item {
        path,
        executable: metadata.is_file() && metadata.permissions().mode() & 0o100 != 0,
        content,
    })
}
