//! An apt repository of a recipe, and the keys that sign it.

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
    /// Whether the key ships with kbake. The distro's keyring package then has it too, and updates
    /// it.
    pub(crate) built_in: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct FetchedKey {
    /// The key file's URL, either absolute or relative to the archive.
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

    /// Whether it is a third party's, and not the distro's.
    pub(crate) fn is_vendors(&self) -> bool {
        self.name != "main" && self.has_own_key()
    }

    /// Whether the repository has a key that the distro lacks, which must be added to the image for
    /// apt.
    pub(crate) fn has_own_key(&self) -> bool {
        self.fetched_key.is_some() || self.keys.iter().any(|key| !key.built_in)
    }
}
