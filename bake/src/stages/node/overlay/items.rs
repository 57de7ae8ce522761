//! Reads the files, folders, links and templates of an overlay, built in or on the host.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::error::{Advise, find};
use kbake_common::reject;
use walkdir::{DirEntry, WalkDir};

use super::settings;
use crate::data;
use crate::host::LONG_PATH_HINT;

pub(super) struct Item {
    /// The absolute path that it gets in the image.
    pub(super) path: PathBuf,
    /// Its permission bits on the host.
    pub(super) host_mode: u32,
    pub(super) content: Content,
}

pub(super) enum Content {
    Folder,
    Link(PathBuf),
    /// A file that is built into kbake.
    Text(&'static str),
    /// A file of the host: its digest and its path there.
    File(Digest, PathBuf),
    Template {
        text: String,
        name: String,
    },
}

impl Item {
    pub(super) fn is_executable(&self) -> bool {
        !matches!(self.content, Content::Folder | Content::Link(_)) && self.host_mode & 0o100 != 0
    }

    /// Whether it is a file or template that is not empty.
    pub(super) fn has_data(&self) -> bool {
        match &self.content {
            Content::Folder | Content::Link(_) => false,
            Content::Text(text) => !text.is_empty(),
            Content::File(digest, _) => *digest != Digest::of(""),
            Content::Template { text, .. } => !text.trim().is_empty(),
        }
    }
}

/// Embedded files have no modes, so a built-in file is executable if it starts with `#!`.
pub(super) fn built_in(folder: &str) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for (name, bytes) in kbake_overlays::files(folder) {
        let text = str::from_utf8(bytes)?;
        let (path, content) = match name.strip_suffix(".j2") {
            _ if name == settings::FILE => continue,
            Some(path) => (path, Content::Template { text: text.into(), name: name.into() }),
            None => (name, Content::Text(text)),
        };
        let host_mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        items.push(Item { path: Path::new("/").join(path), host_mode, content });
    }
    if items.is_empty() {
        reject!("kbake has no built-in overlay of that name"; "docs/recipes.md lists them");
    }
    Ok(items)
}

/// The items below `folder`, parents first. `include` is asked about each path in the image, and a
/// folder that it refuses is not entered.
pub(super) fn on_host(folder: &Path, mut include: impl FnMut(&Path) -> bool) -> Result<Vec<Item>> {
    let path_in_image = |entry: &DirEntry| {
        Path::new("/").join(entry.path().strip_prefix(folder).expect("the walk starts there"))
    };
    let is_part_of_overlay = |entry: &DirEntry| {
        let is_about_overlay =
            [settings::FILE, ".git"].iter().any(|name| entry.file_name() == *name);
        !(entry.depth() == 1 && is_about_overlay) && include(&path_in_image(entry))
    };
    let mut items = Vec::new();
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(is_part_of_overlay) {
        let item = entry.map_err(Into::into).and_then(|it| read_item(&it, path_in_image(&it)));
        items.push(item.map_err(explain_long_path)?);
    }
    Ok(items)
}

fn explain_long_path(error: anyhow::Error) -> anyhow::Error {
    let is_too_long =
        find::<io::Error>(&error).is_some_and(|it| it.kind() == io::ErrorKind::InvalidFilename);
    if is_too_long { error.hint(LONG_PATH_HINT) } else { error }
}

fn read_item(entry: &DirEntry, mut path: PathBuf) -> Result<Item> {
    let (source, metadata) = (entry.path(), entry.metadata()?);
    let content = if metadata.is_dir() {
        Content::Folder
    } else if metadata.is_symlink() {
        Content::Link(fs_err::read_link(source)?)
    } else if !metadata.is_file() {
        reject!("{} is a device, pipe or socket", source.display(); "an overlay holds files, folders and links");
    } else if path.extension().is_some_and(|extension| extension == "j2") {
        path.set_extension("");
        Content::Template { text: data::read_text(source)?, name: source.display().to_string() }
    } else {
        Content::File(Digest::of_file(source)?.0, std::path::absolute(source)?)
    };
    if source.to_str().is_none()
        || matches!(&content, Content::Link(target) if target.to_str().is_none())
    {
        reject!("the name or target of {} is not UTF-8", source.display(); "rename it");
    }
    Ok(Item { path, host_mode: metadata.permissions().mode() & 0o777, content })
}
