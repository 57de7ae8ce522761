//! An overlay: a tree of files and templates for the image, with its `kbake-overlay.toml`.

mod checks;
mod items;
mod line_ends;
mod privacy;
mod settings;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::privacy::is_local_only;
use kbake_common::reject;

use self::items::{Content, Item};
use self::settings::Settings;
use super::template::{Renderer, variables_in};
use crate::cache::Cache;
use crate::data::{self, parse_toml};
use crate::lock::digests::{self, OverlayContent, OverlayItem, OverlayPath};
use crate::recipe::Origin;
use crate::sandbox::{Entry, Kind};
use crate::setting_names::SET;

pub(super) struct Overlay {
    items: Vec<Item>,
    settings: Settings,
    /// The paths of the items that only root may read.
    private: BTreeSet<PathBuf>,
    /// The `.env`, `.git` and similar paths that were not read.
    left_out: Vec<PathBuf>,
    /// The digest that a lock records. It changes only if the overlay's effect on an image does.
    pub(super) digest: Digest,
    pub(super) is_built_in: bool,
    /// What messages call it. For an overlay on the host, this is its path.
    pub(super) name: String,
}

impl Overlay {
    pub(super) fn read(origin: &Origin, cache: &Cache) -> Result<Self> {
        let overlay = match origin {
            Origin::BuiltIn(folder) => Self::built_in(folder, origin.to_string())?,
            Origin::File(folder) => Self::on_host(folder, cache)?,
        };
        let mut seen = HashSet::new();
        if let Some(item) = overlay.items.iter().find(|item| !seen.insert(&item.path)) {
            reject!("it has both {0} and {0}.j2", item.path.display(); "remove one");
        }
        Ok(overlay)
    }

    fn built_in(folder: &str, name: String) -> Result<Self> {
        let items = items::built_in(folder)?;
        let text =
            kbake_overlays::file(&format!("{folder}/{}", settings::FILE)).unwrap_or_default();
        let settings = parse_toml(str::from_utf8(text)?, &name)?;
        Ok(Self {
            digest: plain_digest(&items, &settings),
            items,
            settings,
            private: BTreeSet::new(),
            left_out: Vec::new(),
            is_built_in: true,
            name,
        })
    }

    fn on_host(folder: &Path, cache: &Cache) -> Result<Self> {
        let metadata = fs_err::metadata(folder)?;
        if !metadata.is_dir() {
            reject!("it is not a folder"; "give a folder that is laid out like the image's root");
        }
        let file = folder.join(settings::FILE);
        let text = if file.exists() { data::read_text(&file)? } else { String::new() };
        let settings: Settings = parse_toml(&text, &file.display().to_string())?;

        let stated = settings.by_absolute_path();
        let mut left_out = Vec::new();
        let items = items::on_host(folder, |path| {
            // A template is written on purpose for the image, whatever its name.
            let is_template = path.extension().is_some_and(|extension| extension == "j2");
            let is_left_out = path.file_name().is_some_and(is_local_only)
                && !is_template
                && !stated.contains_key(path);
            left_out.extend(is_left_out.then(|| path.to_owned()));
            !is_left_out
        })?;

        let top_mode = metadata.permissions().mode();
        let private = match privacy::private_paths(&items, &settings, top_mode, privacy::umask()?) {
            Ok(private) => private,
            Err(Item { path, host_mode, .. }) => reject!(
                "other users cannot read its {} (mode {host_mode:04o}), which may be meant as a secret or may be due to a umask", path.display();
                "say which in {}: make its first line `private = false` for modes that all can read, or `private = true` for root only; \
                 one path can differ, with `{:?} = {{ mode = \"{host_mode:04o}\" }}` under [paths]",
                file.display(), path.display().to_string()
            ),
        };
        let paths = Vec::from_iter(items.iter().map(|item| item.path.as_path()));
        let digest =
            digests::of_user_overlay(cache, plain_digest(&items, &settings), &paths, &private)?;
        let name = folder.display().to_string();
        Ok(Self { items, settings, private, left_out, digest, is_built_in: false, name })
    }

    /// The digest that kbake 0.1 and 0.2 recorded for it. They also took in `.env` and the like.
    pub(super) fn digest_before_0_3(&self) -> Result<Digest> {
        if self.left_out.is_empty() {
            return Ok(plain_digest(&self.items, &self.settings));
        }
        Ok(plain_digest(&items::on_host(Path::new(&self.name), |_| true)?, &self.settings))
    }

    /// A digest for each path and for the settings file, so that a message can say what changed.
    pub(super) fn listing(&self) -> BTreeMap<String, Digest> {
        let no_settings = Settings::default();
        let of_item = |item: &Item| {
            let content = plain_digest(std::slice::from_ref(item), &no_settings);
            let is_private = self.private.contains(&item.path);
            (item.path.display().to_string(), Digest::of(format!("{content} {is_private}")))
        };
        let settings = (settings::FILE.to_owned(), plain_digest(&[], &self.settings));
        self.items.iter().map(of_item).chain([settings]).collect()
    }

    /// The dotted names of the values that its templates read.
    pub(super) fn variables(&self) -> impl Iterator<Item = String> {
        self.items.iter().flat_map(|item| match &item.content {
            Content::Template { text, .. } => variables_in(text),
            _ => BTreeSet::new(),
        })
    }

    pub(super) fn units(&self) -> &[String] {
        &self.settings.enable
    }

    pub(super) fn settings_file(&self) -> String {
        Path::new(&self.name).join(settings::FILE).display().to_string()
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = &str> {
        let not_links = self.settings.paths.values().filter(|settings| settings.link.is_none());
        not_links.filter_map(|settings| settings.owner.as_deref())
    }

    /// The paths under `[paths]` that must exist already, as the settings do not create them.
    pub(super) fn changed_paths(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.settings.by_absolute_path().into_iter();
        paths.filter(|(_, it)| it.link.is_none() && !it.folder).map(|(path, _)| path)
    }

    /// The entries to put into the image: the items, and then the changes under `[paths]`.
    pub(super) fn render(&self, renderer: &Renderer) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for item in &self.items {
            let (path, is_private) = (&item.path, self.private.contains(&item.path));
            let mut entry = match &item.content {
                Content::Folder if is_private => Entry::new(path, Kind::PrivateFolder),
                Content::Folder => Entry::new(path, Kind::Folder),
                Content::Link(target) => Entry::link(path, target),
                Content::Text(text) => Entry::file(path, *text),
                Content::File(digest, source) => Entry::pinned(path, source.clone(), *digest),
                Content::Template { text, name } => {
                    let text = (renderer.render(name, text))
                        .context("cannot render a template")
                        .hint(format!("docs/images.md lists the values that templates can use, and {SET} adds your own"))
                        .invalid()?;
                    if text.trim().is_empty() {
                        continue;
                    }
                    Entry::file(path, text)
                }
            };
            if let Kind::File(_) = entry.kind {
                let open_mode = if item.is_executable() { 0o755 } else { 0o644 };
                entry.mode = Some(if is_private { open_mode & 0o700 } else { open_mode });
            }
            entries.push(entry);
        }
        for (path, settings) in &self.settings.paths {
            let kind = match &settings.link {
                Some(target) => Kind::Link(target.clone()),
                None if settings.folder => Kind::Folder,
                None => Kind::Existing,
            };
            let (mode, owner) = (settings.mode(), settings.owner.clone());
            entries.push(Entry { path: Path::new("/").join(path), kind, mode, owner });
        }
        Ok(entries)
    }
}

/// A fast digest of the content and settings. For a user's overlay it must never be published.
fn plain_digest(items: &[Item], settings: &Settings) -> Digest {
    let items = items.iter().map(|item| OverlayItem {
        path: &item.path,
        executable: item.is_executable(),
        what: match &item.content {
            Content::Folder => OverlayContent::Folder,
            Content::Link(target) => OverlayContent::Link(target),
            Content::Text(text) => OverlayContent::Text(text),
            Content::File(digest, _) => OverlayContent::File([*digest]),
            Content::Template { text, .. } => OverlayContent::Template([text]),
        },
    });
    let paths = settings.paths.iter().map(|(path, it)| {
        let (owner, link) = (it.owner.as_deref(), it.link.as_deref());
        (path.as_path(), OverlayPath { mode: it.mode(), owner, link, folder: it.folder })
    });
    digests::of_overlay(&Vec::from_iter(items), &settings.enable, &paths.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_in_var_tmp_is_refused_unless_it_is_empty_or_named() {
        let [folder, cache] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let cache = Cache::open(cache.path()).unwrap();
        fs_err::create_dir_all(folder.path().join("var/tmp")).unwrap();
        let check = |token: &str, paths: &str| {
            fs_err::write(folder.path().join("var/tmp/token"), token).unwrap();
            let text = format!("private = false\n[paths]\n{paths}");
            fs_err::write(folder.path().join(settings::FILE), text).unwrap();
            Overlay::on_host(folder.path(), &cache).unwrap().check(&kbake_common::progress::Silent)
        };
        let error = check("secret", "").unwrap_err();
        assert!(
            format!("{error:#}").contains("/var/tmp/token, which looks temporary"),
            "{error:#}"
        );
        check("", "").unwrap();
        check("secret", "'/var/tmp/token' = {}").unwrap();
    }

    #[test]
    fn the_lock_notices_a_change_to_a_private_file_and_none_to_a_file_that_is_left_out() {
        let [folder, cache] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let cache = Cache::open(cache.path()).unwrap();
        let digests_after = |name: &str, text: &str, mode: u32| {
            let file = folder.path().join(name);
            fs_err::write(&file, text).unwrap();
            fs_err::set_permissions(file, PermissionsExt::from_mode(mode)).unwrap();
            let overlay = Overlay::on_host(folder.path(), &cache).unwrap();
            (overlay.digest, overlay.digest_before_0_3().unwrap())
        };
        fs_err::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
        let (open, old) = digests_after("token", "a", 0o644);
        let (private, old_private) = digests_after("token", "a", 0o620);
        let (changed, old_changed) = digests_after("token", "b", 0o620);
        let (with_env, old_with_env) = digests_after(".env", "c", 0o644);

        assert_eq!(
            BTreeSet::from([open, private, changed, old, old_changed, old_with_env]).len(),
            6
        );
        assert_eq!((with_env, old_private), (changed, old));
    }
}
