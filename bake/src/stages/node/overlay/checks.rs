//! Mistakes in an overlay that can be found before anything is installed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::progress::Progress;
use kbake_common::reject;

use super::items::{Content, Item};
use super::{Overlay, line_ends};
use crate::identity;

/// The sandbox and the node both mount other file systems on these, so the disk has nothing in them.
const MOUNT_POINTS: [&str; 4] = ["/dev", "/proc", "/run", "/tmp"];

/// Users put files here that only a script of the bake should see, but an overlay's files stay.
const TEMPORARY_FOLDER: &str = "/var/tmp";

impl Overlay {
    /// Fails if a file would be lost or would not work, and warns of settings with no effect.
    pub(in crate::stages::node) fn check(&self, progress: &dyn Progress) -> Result<()> {
        let stated = self.settings.by_absolute_path();
        for item in &self.items {
            self.check_no_identity(item)?;
            self.check_no_acl(item)?;
            if item.has_data()
                && item.path.starts_with(TEMPORARY_FOLDER)
                && !stated.contains_key(&item.path)
            {
                let path = item.path.display().to_string();
                reject!(
                    "the overlay {} has {path}, which looks temporary but would stay in the image", self.name;
                    "move it to /tmp if only a script of the bake needs it; to keep it in the image, add `{path:?} = {{}}` under [paths] in {}",
                    self.settings_file()
                );
            }
            if let Content::File(_, source) = &item.content {
                let mode = stated.get(&item.path).and_then(|settings| settings.mode());
                let is_executable = mode.map_or(item.is_executable(), |mode| mode & 0o111 != 0);
                line_ends::check(source, is_executable, progress)?;
                check_no_capability(source)?;
            }
        }
        let file = self.settings_file();
        for (path, settings) in stated.iter().filter(|(_, settings)| settings.link.is_some()) {
            if settings.mode().is_some() || settings.owner.is_some() || settings.folder {
                let path = path.display();
                progress
                    .warn(&format!("{file} makes {path} a link, so its other keys have no effect"));
            }
        }
        let is_in_mount = |item: &&Item| MOUNT_POINTS.iter().any(|it| item.path.starts_with(it));
        // The bake's scripts can still read such a file, so it is not refused.
        if let Some(item) = self.items.iter().filter(is_in_mount).find(|item| item.has_data()) {
            progress.warn(&format!(
                "{} of the overlay {} is there only during the bake, because {} are not stored on the disk",
                item.path.display(),
                self.name,
                MOUNT_POINTS.join(", ")
            ));
        }
        for path in &self.left_out {
            progress.warn(&format!(
                "{}{} is left out of the image, because it may hold secrets; to include it, add `{:?} = {{}}` under [paths] in {file}",
                self.name.trim_end_matches('/'),
                path.display(),
                path.display().to_string(),
            ));
        }
        Ok(())
    }

    /// `private` says that the host's permissions are not meant for the image, so neither are its ACLs.
    fn check_no_acl(&self, item: &Item) -> Result<()> {
        let source = self.source_of(item);
        let acls = ["system.posix_acl_access", "system.posix_acl_default"];
        if self.settings.private.is_none() && acls.iter().any(|name| has_xattr(&source, name)) {
            reject!(
                "{} has an ACL, which an overlay cannot carry", source.display();
                "if the node needs it, run `setfacl` in a script; then remove it with `setfacl -b`, or add `private = false` at the top of {}",
                self.settings_file()
            );
        }
        Ok(())
    }

    fn source_of(&self, item: &Item) -> PathBuf {
        match &item.content {
            Content::Template { name, .. } => name.into(),
            _ => Path::new(&self.name).join(item.path.strip_prefix("/").unwrap_or(&item.path)),
        }
    }

    fn check_no_identity(&self, item: &Item) -> Result<()> {
        let (overlay, path) = (&self.name, item.path.display());
        if item.has_data() && identity::is_identity_file(&item.path) {
            reject!(
                "the overlay {overlay} has {path}, which must be different on every node";
                "remove it from the overlay; each node makes its own, or takes one from cloud-init's user data"
            );
        }
        Ok(())
    }
}

fn has_xattr(file: &Path, name: &str) -> bool {
    rustix::fs::lgetxattr(file, name, &mut [0u8; 0][..]).is_ok()
}

/// Only a file's content and mode are copied, and a program may not work without its capabilities.
fn check_no_capability(file: &Path) -> Result<()> {
    if has_xattr(file, "security.capability") {
        reject!(
            "{} has file capabilities, which an overlay cannot carry", file.display();
            "remove them with `setcap -r`, and run `setcap` in a script of the bake"
        );
    }
    Ok(())
}
