//! Looks into a baked disk with the host's own tools.

use std::path::{Path, PathBuf};

use kbake_common::image::Image;

use super::shell;

/// A folder that `kbake image` wrote.
pub(crate) struct Baked {
    pub(crate) folder: PathBuf,
    pub(crate) image: Image,
}

impl Baked {
    pub(crate) fn open(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), image: Image::load(folder).unwrap() }
    }

    /// Fills `folder` with links to the image's files, and returns it. `verify` records a failure
    /// beside the image, so a test that makes it fail must not give it a folder that others share.
    pub(crate) fn linked_into(&self, folder: &Path) -> PathBuf {
        fs_err::create_dir_all(folder).unwrap();
        shell(folder, &format!("ln -sf '{}'/* .", self.folder.display()));
        folder.to_owned()
    }

    /// The root file system, as e2fsprogs name it.
    pub(crate) fn root(&self) -> String {
        format!("'disk.raw?offset={}'", self.image.disk.root.start)
    }

    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        shell(&self.folder, script)
    }

    pub(crate) fn debugfs(&self, request: &str) -> String {
        self.shell(&format!("debugfs -R '{request}' {}", self.root()))
    }

    /// A file's text, which is empty if there is no such file.
    pub(crate) fn read(&self, path: &str) -> String {
        self.debugfs(&format!("cat {path}"))
    }

    /// `TYPE MODE USER:GROUP`, or `None` if there is no such file.
    pub(crate) fn stat(&self, path: &str) -> Option<String> {
        let text = self.debugfs(&format!("stat {path}"));
        let field = |name| text.split_whitespace().skip_while(|&word| word != name).nth(1);
        Some(format!(
            "{} {} {}:{}",
            field("Type:")?,
            field("Mode:")?,
            field("User:")?,
            field("Group:")?
        ))
    }
}
