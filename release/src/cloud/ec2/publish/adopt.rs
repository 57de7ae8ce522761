//! Decides what an earlier run has left that this one can use, and what is in its way.

use anyhow::Result;
use kbake_common::fail;

use crate::cloud::ec2::model::{Ami, ImageSpec, Snapshot};
use crate::cloud::label::{self, Tags};
use crate::setting_names::NAME;

/// What a region has under an image's name.
#[derive(Debug, Default)]
pub(super) struct Existing {
    pub(super) images: Vec<Ami>,
    /// Those that kbake made for that name, from the same disk.
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) encrypts_by_default: bool,
}

impl Existing {
    /// The image that is, or will be, what `wanted` describes. Any other of its name is an error.
    pub(super) fn image(&self, wanted: &ImageSpec) -> Result<Option<&Ami>> {
        for ami in &self.images {
            if let Some(difference) = self.difference(ami, wanted) {
                fail!("the name {:?} belongs to {}, which {difference}", ami.name, ami.id;
                    "give another {NAME}, or deregister that image");
            }
        }
        let sound = self.images.iter().filter(|ami| !ami.has_failed());
        Ok(sound.min_by_key(|ami| (!ami.is_available(), ami.registered, &ami.id)))
    }

    /// The snapshot of the same `upload` that has got furthest.
    pub(super) fn snapshot(&self, wanted: &ImageSpec, upload: &str) -> Option<&Snapshot> {
        let usable = self.snapshots.iter().filter(|it| {
            it.tags.get(label::UPLOAD).is_some_and(|tag| tag == upload)
                && (it.is_complete() || it.is_pending())
                && self.is_encrypted_as(it, wanted)
        });
        usable.max_by_key(|it| (it.is_complete(), it.started))
    }

    pub(super) fn failed_images(&self) -> impl Iterator<Item = &Ami> {
        self.images.iter().filter(|ami| ami.has_failed())
    }

    /// The snapshots that no sound image has, once `ami` is available.
    pub(super) fn strays<'a>(&'a self, ami: &'a Ami) -> impl Iterator<Item = &'a Snapshot> {
        let others = || self.images.iter().filter(|it| it.id != ami.id && !it.has_failed());
        self.snapshots.iter().filter(move |snapshot| {
            let may_own = |it: &Ami| it.snapshots.is_empty() || it.snapshots.contains(&snapshot.id);
            !may_own(ami) && !others().any(may_own)
        })
    }

    fn difference(&self, ami: &Ami, wanted: &ImageSpec) -> Option<&'static str> {
        let differs = |key| ami.tags.get(key) != wanted.tags.get(key);
        let mut snapshots = self.snapshots.iter().filter(|it| ami.snapshots.contains(&it.id));
        Some(match () {
            () if !ami.tags.contains_key(label::DIGEST) => "kbake did not make",
            () if ami.label().is_none() => "has the tags of a newer kbake",
            () if differs(label::DIGEST) => "has other content",
            () if ami.has_failed() => return None,
            () if !ami.is_available() && !ami.is_pending() => "is disabled",
            () if differs(label::BLOCKS) && has_all_blocks(&wanted.tags) => "lacks the free blocks",
            // A copy shows its attributes only when it is done, and is looked at again then.
            () if ami.is_available() && ami.traits != wanted.traits => {
                "has another architecture, boot mode, ENA or IMDS setting"
            }
            () if snapshots.any(|it| !self.is_encrypted_as(it, wanted)) => {
                "differs in its encryption"
            }
            () => return None,
        })
    }

    fn is_encrypted_as(&self, snapshot: &Snapshot, wanted: &ImageSpec) -> bool {
        match &wanted.kms_key {
            Some(key) => snapshot.kms_key.as_ref() == Some(key),
            None if wanted.encrypt => snapshot.encrypted,
            None => !snapshot.encrypted || self.encrypts_by_default,
        }
    }
}

fn has_all_blocks(tags: &Tags) -> bool {
    tags.get(label::BLOCKS).is_some_and(|blocks| blocks == "all")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(id: &str, state: &str, key: Option<&str>) -> Snapshot {
        let (tags, kms_key) = ([(label::UPLOAD.into(), "u".into())].into(), key.map(Into::into));
        let (id, state, encrypted) = (id.into(), state.into(), key.is_some());
        Snapshot { id, state, encrypted, kms_key, tags, ..Snapshot::default() }
    }

    #[test]
    fn the_furthest_snapshot_with_the_same_blocks_and_key_is_resumed() {
        let snapshots = vec![
            snapshot("failed", "error", Some("b")),
            snapshot("done", "completed", None),
            snapshot("begun", "pending", None),
            snapshot("keyed", "pending", Some("a")),
        ];
        let existing = Existing { snapshots, ..Existing::default() };
        let chosen = |encrypt, key: Option<&str>, upload| {
            let wanted =
                ImageSpec { encrypt, kms_key: key.map(Into::into), ..ImageSpec::default() };
            existing.snapshot(&wanted, upload).map(|it| &*it.id)
        };
        assert_eq!(chosen(false, None, "u"), Some("done"));
        assert_eq!(chosen(true, None, "u"), Some("keyed"));
        assert_eq!(chosen(true, Some("a"), "u"), Some("keyed"));
        assert_eq!(chosen(true, Some("b"), "u"), None);
        assert_eq!(chosen(false, None, "other blocks"), None);
    }

    #[test]
    fn no_snapshot_is_a_stray_while_an_image_may_own_it() {
        let ami = |id: &str, state: &str, snapshots: &[&str]| Ami {
            id: id.into(),
            state: state.into(),
            snapshots: snapshots.iter().map(|&it| it.into()).collect(),
            ..Ami::default()
        };
        let ours = ami("ours", "available", &["a"]);
        let strays = |other| {
            let snapshots = vec![snapshot("a", "completed", None), snapshot("b", "pending", None)];
            Existing { images: vec![other], snapshots, ..Existing::default() }.strays(&ours).count()
        };
        assert_eq!(strays(ami("twin", "failed", &["b"])), 1);
        assert_eq!(strays(ami("twin", "available", &["b"])), 0);
        assert_eq!(strays(ami("twin", "pending", &[])), 0);
    }
}
