//! In the place of `bake`'s module of this name.

#[path = "../../../bake/src/fetch/checksum.rs"]
mod checksum;
#[path = "../../../bake/src/fetch/credentials.rs"]
mod credentials;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::digest::Digest;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::surroundings::{folder, write};

pub(crate) fn checksums(bytes: &[u8]) {
    if let Some(checksum) = checksum::Checksum::parse(bytes, "runc") {
        assert_eq!(checksum.of_same_kind(&b""[..]).unwrap().hex.len(), checksum.hex.len());
    }
}

/// A login must never go to a host that its file does not name. Nothing is sent.
pub(crate) fn logins(text: &str) {
    write("auth.conf", text);
    let credentials = credentials::Credentials::load(folder(), None);
    if credentials.find(&"https://a.example/debian/pool".parse().unwrap()).is_some() {
        assert!(text.replace(['\t', '\r'], "").to_lowercase().contains("a.example"));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

/// Holds one file.
pub(crate) struct Cache;

impl Cache {
    pub(crate) const FILE: &str = "package.deb";

    pub(crate) fn import(&self, _: &Path) -> Result<Blob> {
        Ok(Blob { digest: Digest::of(""), size: 0 })
    }

    pub(crate) fn path(&self, _: &Blob) -> PathBuf {
        folder().join(Self::FILE)
    }
}

pub(crate) fn parse_url(text: &str) -> Result<Url> {
    Ok(text.parse()?)
}

pub(crate) fn apt_files(folder: &Path, name: &str, extensions: &[&str]) -> Vec<(PathBuf, String)> {
    let names = extensions.iter().map(|it| format!("host.{it}")).chain([name.to_owned()]);
    let read = |path| crate::data::read_text(Path::new(&path)).ok().map(|text| (path, text));
    names.map(|name| folder.join(name)).filter_map(read).collect()
}
