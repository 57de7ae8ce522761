//! The least that the included parsers need of the rest of `bake`, and a folder for their input.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;

pub(crate) fn folder() -> &'static Path {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
    FOLDER.path()
}

pub(crate) fn write(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder().join(name);
    // ext4 flushes a file that is overwritten.
    _ = fs_err::remove_file(&path);
    fs_err::write(&path, content).unwrap();
    path
}

/// The decompressors are other projects' work, and would stop mutations from reaching the tar.
pub(crate) mod compression {
    pub(crate) fn decompress<R>(reader: R) -> std::io::Result<R> {
        Ok(reader)
    }
}

pub(crate) mod data {
    pub(crate) use fs_err::read_to_string as read_text;

    pub(crate) fn table<T: Default>(_: &str) -> T {
        T::default()
    }
}

pub(crate) mod recipe {
    #[derive(Default)]
    pub(crate) struct Recipe {
        pub(crate) main_archive: String,
        pub(crate) repositories: Vec<Repository>,
    }

    pub(crate) struct Repository {
        pub(crate) archive: String,
        pub(crate) archived: bool,
        pub(crate) url: url::Url,
    }
}

pub(crate) mod settings {
    pub(crate) struct Settings {
        pub(crate) apt_folder: std::path::PathBuf,
        pub(crate) mirrors: Vec<String>,
    }
}
