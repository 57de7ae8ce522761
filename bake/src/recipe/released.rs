//! The built-in recipes, keys, overlays and scripts as earlier versions of kbake had them.
//!
//! A lock has one digest for a recipe together with all that it extends. To tell a user's edit from
//! a change in a built-in base, the user's recipe is laid over the base that the lock's kbake had.
//!
//! `overlays/data/released/VERSION` holds the recipes and keys that differ from the next version's,
//! and in `digests.toml` the digest of each overlay and script.

use std::collections::BTreeMap;

use kbake_common::digest::Digest;

use super::Origin;
use crate::data;

/// The oldest comes first.
const VERSIONS: [&str; 2] = ["0.1.0", "0.2.0"];

/// An earlier version of kbake.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Released(&'static str);

impl Released {
    pub(crate) fn find(version: &str) -> Option<Self> {
        VERSIONS.into_iter().find(|known| *known == version).map(Self)
    }

    /// This version's digest of each built-in one of `overlays` and `scripts`, with the number of
    /// the user's own that come before it.
    pub(crate) fn built_in_digests(
        self,
        overlays: &[Origin],
        scripts: &[Origin],
    ) -> Option<Vec<(usize, Digest)>> {
        let known: BTreeMap<String, Digest> =
            data::table(&format!("released/{}/digests.toml", self.0));
        let mut digests = Vec::new();
        for origins in [overlays, scripts] {
            let mut own_so_far = 0;
            for origin in origins {
                match origin {
                    Origin::BuiltIn(path) => digests.push((own_so_far, *known.get(path)?)),
                    Origin::File(_) => own_so_far += 1,
                }
            }
        }
        Some(digests)
    }
}

impl Origin {
    /// Where to read a built-in file as an earlier kbake had it. With `None`, it is today's file.
    pub(super) fn as_of(&self, released: Option<Released>) -> Self {
        let (Self::BuiltIn(path), Some(Released(first))) = (self, released) else {
            return self.clone();
        };
        (VERSIONS.into_iter().skip_while(|&version| version != first))
            .map(|version| format!("released/{version}/{path}"))
            .find(|copy| kbake_overlays::file(copy).is_some())
            .map_or_else(|| self.clone(), Self::BuiltIn)
    }
}
