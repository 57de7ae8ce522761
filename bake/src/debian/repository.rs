//! Where a distro has its packages, and the keys that vouch for them.

use serde::Serialize;
use url::Url;

/// One suite of one archive.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Repository {
    pub(crate) name: String,
    pub(crate) archive: String,
    /// The archive's public address, which is what the image's apt gets.
    #[serde(skip)]
    pub(crate) url: Url,
    pub(crate) suite: String,
    pub(crate) components: Vec<String>,
    pub(crate) keys: Vec<Key>,
    pub(crate) fetched_key: Option<FetchedKey>,
    pub(crate) archived: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Key {
    #[serde(skip)]
    pub(crate) name: String,
    #[serde(with = "hex")]
    pub(crate) bytes: Vec<u8>,
    /// Such a key is in the distro's own keyring package, which keeps it up to date.
    pub(crate) built_in: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct FetchedKey {
    /// Absolute, or relative to the archive.
    #[serde(skip)]
    pub(crate) url: String,
    pub(crate) fingerprint: String,
}

impl Repository {
    pub(crate) fn is_flat(&self) -> bool {
        self.components.is_empty()
    }

    /// The folder of the `Release`, relative to the archive.
    pub(crate) fn folder(&self) -> String {
        if self.is_flat() { self.suite.clone() } else { format!("dists/{}", self.suite) }
    }

    /// Whether the image's apt must be given the key.
    pub(crate) fn has_own_key(&self) -> bool {
        self.fetched_key.is_some() || self.keys.iter().any(|key| !key.built_in)
    }
}
