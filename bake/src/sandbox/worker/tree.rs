//! A folder treated as a root: no link or `..` in a path can lead out of it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

pub(super) struct Tree(OwnedFd);

impl Tree {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self(File::open(path)?.into()))
    }

    /// Opens `path` as if the tree were `/`.
    fn resolve(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let (path, flags) = (Path::new("/").join(path), flags | OFlags::CLOEXEC);
        let rules = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        loop {
            // A rename anywhere on the machine can make the kernel ask for another try.
            match fs::openat2(&self.0, &path, flags, Mode::empty(), rules) {
                Err(Errno::AGAIN) => {}
                result => return result,
            }
        }
    }

    /// Opens a file or folder to read it, or to change its attributes.
    pub(super) fn open_file(&self, path: &Path) -> Result<File> {
        let fd = self.resolve(path, OFlags::RDONLY | OFlags::NONBLOCK);
        Ok(fd.with_context(|| format!("cannot open {} in the image", path.display()))?.into())
    }

    /// Opens a folder, following links, and creates it and its parents if they are missing.
    pub(super) fn create_folders(&self, path: &Path) -> Result<OwnedFd> {
        let open = || self.resolve(path, OFlags::RDONLY | OFlags::DIRECTORY);
        match open() {
            Err(Errno::NOENT) => {}
            Err(Errno::NOSYS) => {
                return Err(io::Error::from(Errno::NOSYS)).hint("a bake needs Linux 5.6 or later");
            }
            opened => return opened.with_context(|| format!("{} is not a folder", path.display())),
        }
        let (parent, name) = self.parent(path)?;
        match fs::mkdirat(&parent, name, 0o755.into()) {
            // `EXIST` means that another call has just created it, or that it is a dangling link.
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        open()
            .with_context(|| format!("{} is a link that does not lead to a folder", path.display()))
    }

    /// Opens the parent folder of `path`, creating it if need be, and returns it with the last
    /// name.
    pub(super) fn parent<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let name = path.file_name().with_context(|| format!("{} has no name", path.display()))?;
        Ok((self.create_folders(path.parent().unwrap_or(Path::new("")))?, name))
    }

    /// Like `parent`, and removes a file or link of that name, so that nothing is written through it.
    pub(super) fn make_room_for<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = self.parent(path)?;
        match fs::unlinkat(&parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok((parent, name)),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn create_file(&self, path: &Path) -> Result<File> {
        let (parent, name) = self.make_room_for(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(parent, name, flags, 0o644.into())?.into())
    }
}
