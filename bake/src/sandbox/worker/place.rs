//! Puts entries into a tree.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::reject;
use rustix::fs::{AtFlags, FileType, Stat};

use super::tree::Tree;
use crate::host::SparseWriter;
use crate::sandbox::entry::Content;
use crate::sandbox::{Entry, Kind};

pub(super) fn all(tree: &Tree, entries: &[Entry]) -> Result<()> {
    entries.iter().try_for_each(|entry| {
        one(tree, entry)
            .with_context(|| format!("cannot put {} into the image", entry.path.display()))
    })
}

fn one(tree: &Tree, Entry { path, kind, mode, owner }: &Entry) -> Result<()> {
    let mut mode = *mode;
    let file = match kind {
        Kind::PrivateFolder => {
            mode = tree.open_file(path).is_err().then_some(0o700);
            File::from(tree.create_folders(path)?)
        }
        Kind::Folder => File::from(tree.create_folders(path)?),
        Kind::Existing => tree.open_file(path)?,
        Kind::Link(target) => {
            let (parent, name) = tree.make_room_for(path)?;
            return Ok(rustix::fs::symlinkat(target, parent, name)?);
        }
        Kind::File(content) => {
            let replaced = private_file_at(tree, path)?;
            let mut file = tree.create_file(path)?;
            match content {
                Content::Pinned(..) => content.write_to(&mut SparseWriter::new(&file))?,
                // Without a writer in between, the kernel copies kbake's large programs by itself.
                _ => content.write_to(&mut file)?,
            }
            if let Some(old) = replaced {
                std::os::unix::fs::fchown(&file, Some(old.st_uid), Some(old.st_gid))?;
                let is_executable = mode.is_some_and(|mode| mode & 0o100 != 0);
                let readers_may_run = if is_executable { (old.st_mode & 0o440) >> 2 } else { 0 };
                mode = Some(old.st_mode & 0o660 | readers_may_run);
            }
            file
        }
    };
    // The owner comes first, as changing it clears the set-id bits.
    if let Some(owner) = owner {
        let (user, group) = owner.split_once(':').map_or((&**owner, None), |(u, g)| (u, Some(g)));
        let group = group.map(|group| id(tree, "/etc/group", group)).transpose()?;
        std::os::unix::fs::fchown(&file, Some(id(tree, "/etc/passwd", user)?), group)?;
    }
    if let Some(mode) = mode {
        rustix::fs::fchmod(&file, mode.into())?;
    }
    Ok(())
}

/// The attributes of the file at `path`, if there is one and other users cannot read it.
fn private_file_at(tree: &Tree, path: &Path) -> Result<Option<Stat>> {
    let (parent, name) = tree.parent(path)?;
    let file = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    Ok(file.filter(|it| FileType::from_raw_mode(it.st_mode).is_file() && it.st_mode & 0o004 == 0))
}

/// Looks `name` up in the tree's own passwd or group file.
fn id(tree: &Tree, file: &str, name: &str) -> Result<u32> {
    if let Ok(number) = name.parse::<u16>() {
        return Ok(number.into());
    }
    let text = io::read_to_string(tree.open_file(Path::new(file))?)?;
    let line = text.lines().find(|line| line.split(':').next() == Some(name));
    match line.and_then(|line| line.split(':').nth(2)?.parse().ok()) {
        Some(id) => Ok(id),
        None => reject!(
            "the image's {file} has no {name}";
            "give a number below 65535, or use chown in a script; the login user is made at boot"
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn no_path_or_link_leads_out_of_the_tree() {
        let folder = tempfile::tempdir().unwrap();
        let (root, outside) = (folder.path().join("root"), folder.path().join("outside"));
        let inside = root.join(outside.strip_prefix("/").unwrap());
        for path in [&outside, &inside, &root.join("outside")] {
            fs_err::create_dir_all(path).unwrap();
        }
        fs_err::write(outside.join("victim"), "safe").unwrap();
        symlink(&outside, root.join("absolute")).unwrap();
        symlink("../outside", root.join("relative")).unwrap();
        symlink(outside.join("victim"), root.join("last")).unwrap();

        let paths = ["absolute/a", "relative/b", "../outside/c", "last"];
        all(&Tree::open(&root).unwrap(), &paths.map(|path| Entry::file(path, "new"))).unwrap();

        assert_eq!(fs_err::read_dir(&outside).unwrap().count(), 1);
        assert_eq!(fs_err::read_to_string(outside.join("victim")).unwrap(), "safe");
        for path in
            [inside.join("a"), root.join("outside/b"), root.join("outside/c"), root.join("last")]
        {
            assert_eq!(fs_err::read_to_string(path).unwrap(), "new");
        }
    }

    #[test]
    fn a_replaced_file_is_no_more_open_and_only_a_new_folder_becomes_private() {
        let root = tempfile::tempdir().unwrap();
        let tree = Tree::open(root.path()).unwrap();
        let file = |path, mode| Entry { mode: Some(mode), ..Entry::file(path, "") };
        let old = [file("/etc/sudoers", 0o440), file("/etc/hook", 0o640), file("/etc/motd", 0o644)];
        all(&tree, &old).unwrap();
        rustix::fs::chmod(root.path().join("etc"), 0o755.into()).unwrap();

        let new = [file("/etc/sudoers", 0o644), file("/etc/hook", 0o755), file("/etc/motd", 0o600)];
        all(&tree, &new).unwrap();
        all(&tree, &["/etc", "/etc/keys"].map(|it| Entry::new(it, Kind::PrivateFolder))).unwrap();

        let modes = ["etc/sudoers", "etc/hook", "etc/motd", "etc", "etc/keys"]
            .map(|path| root.path().join(path).metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(modes, [0o440, 0o750, 0o600, 0o755, 0o700]);
    }

    #[test]
    fn a_folder_that_exists_keeps_its_mode_and_its_links() {
        let root = tempfile::tempdir().unwrap();
        let real = root.path().join("usr/lib");
        fs_err::create_dir_all(&real).unwrap();
        rustix::fs::chmod(&real, 0o700.into()).unwrap();
        symlink("usr/lib", root.path().join("lib")).unwrap();

        let entries = [Entry::new("/lib", Kind::Folder), Entry::file("/lib/file", "")];
        all(&Tree::open(root.path()).unwrap(), &entries).unwrap();

        assert!(root.path().join("lib").is_symlink() && real.join("file").is_file());
        assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}
