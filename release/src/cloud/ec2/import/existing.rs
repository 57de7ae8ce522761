//! Decides which AMIs and snapshots of earlier runs can be reused, and which are in the way.

use anyhow::Result;
use kbake_common::fail;

use crate::cloud::ec2::api::Api;
use crate::cloud::ec2::model::{Ami, AmiSpec, BLOCKS_TAG, BootAttributes, Snapshot, UPLOAD_TAG};
use crate::cloud::label;
use crate::setting_names::NAME;

/// What a region already has for one AMI.
#[derive(Debug, Default)]
pub(super) struct Existing {
    /// The AMIs that have its name. EC2 allows several if they are copies.
    amis: Vec<Ami>,
    /// The snapshots whose tags name it and its disk.
    snapshots: Vec<Snapshot>,
    encrypts_by_default: bool,
}

impl Existing {
    /// `real_name` differs from `ami_name` only for an AMI that waits for its trial.
    pub(super) async fn look_up(
        api: &Api,
        ami_name: &str,
        real_name: &str,
        digest: &str,
    ) -> Result<Self> {
        let [name_tag, digest_tag] = [label::NAME, label::DIGEST].map(|key| format!("tag:{key}"));
        let by_name = [("name", ami_name)];
        let by_tags = [(&*name_tag, real_name), (&*digest_tag, digest)];
        let (amis, snapshots, encrypts_by_default) = tokio::try_join!(
            api.images(&by_name),
            api.snapshots(&by_tags),
            api.encrypts_by_default()
        )?;
        Ok(Self { amis, snapshots, encrypts_by_default })
    }

    pub(super) async fn look_up_for(api: &Api, wanted: &AmiSpec) -> Result<Self> {
        let tags = &wanted.snapshot_tags;
        Self::look_up(api, &wanted.name, &tags[label::NAME], &tags[label::DIGEST]).await
    }

    /// The available or pending AMI that matches `wanted`. Fails if a different AMI has the name.
    pub(super) fn ami(&self, wanted: &AmiSpec) -> Result<Option<&Ami>> {
        for ami in &self.amis {
            if let Some(difference) = self.difference(ami, wanted) {
                fail!("the name {:?} belongs to {}, which {difference}", ami.image.name, ami.image.id;
                    "give another {NAME}, or deregister that image");
            }
        }
        let usable = self.amis.iter().filter(|ami| !ami.has_failed());
        Ok(usable
            .min_by_key(|ami| (!ami.image.is_available(), ami.image.registered, &ami.image.id)))
    }

    /// The snapshot to reuse or resume: of those with the same blocks and encryption, the one that has got furthest.
    pub(super) fn snapshot(&self, wanted: &AmiSpec, upload_id: &str) -> Option<&Snapshot> {
        let usable = self.snapshots.iter().filter(|snapshot| {
            snapshot.is_from_kbake()
                && snapshot.tags.get(UPLOAD_TAG).is_some_and(|tag| tag == upload_id)
                && (snapshot.is_complete() || snapshot.is_pending())
                && self.is_encrypted_as(snapshot, wanted)
        });
        usable.max_by_key(|snapshot| (snapshot.is_complete(), snapshot.started))
    }

    pub(super) fn failed_amis(&self) -> impl Iterator<Item = &Ami> {
        self.amis.iter().filter(|ami| ami.has_failed())
    }

    /// kbake's snapshots that are not `in_use` by the available AMI `id`, and that no other working AMI may use.
    pub(super) fn spare_snapshots(&self, id: &str, in_use: &[String]) -> Vec<&Snapshot> {
        let others = self.amis.iter().filter(|ami| ami.image.id != id && !ami.has_failed());
        let lists = Vec::from_iter(others.map(|ami| &ami.image.snapshots[..]).chain([in_use]));
        let is_spare = |snapshot: &&Snapshot| {
            // An AMI that lists no snapshot yet may turn out to use any.
            let may_be_in = |list: &&[String]| list.is_empty() || list.contains(&snapshot.id);
            snapshot.is_from_kbake() && !lists.iter().any(may_be_in)
        };
        self.snapshots.iter().filter(is_spare).collect()
    }

    /// How `ami` differs from what is `wanted`, worded to follow "which".
    fn difference(&self, ami: &Ami, wanted: &AmiSpec) -> Option<String> {
        let differs = |key| ami.image.tags.get(key) != wanted.tags.get(key);
        let wants_all_blocks = wanted.tags.get(BLOCKS_TAG).is_some_and(|blocks| blocks == "all");
        // kbake 0.2.0 also allowed BIOS for a signed image, and such an AMI is still reused.
        let boot =
            BootAttributes { bios: ami.boot.bios && !wanted.secure_boot, ..ami.boot.clone() };
        let mut snapshots =
            self.snapshots.iter().filter(|snapshot| ami.image.snapshots.contains(&snapshot.id));
        let difference = match () {
            () if !ami.image.tags.contains_key(label::DIGEST) => "kbake did not make",
            () if ami.image.label().is_none() => "has the tags of a newer kbake",
            () if differs(label::DIGEST) => "has other content",
            () if ami.has_failed() => return None,
            () if !ami.image.is_available() && !ami.is_pending() => "is disabled",
            () if differs(BLOCKS_TAG) && wants_all_blocks => "lacks the free blocks",
            // A copy shows its attributes only once it is available, and is compared again then.
            () if ami.image.is_available() && boot != wanted.boot => {
                return Some(format!("has {}", boot.differences(&wanted.boot).join(", and ")));
            }
            () if snapshots.any(|snapshot| !self.is_encrypted_as(snapshot, wanted)) => {
                "differs in its encryption"
            }
            () => return None,
        };
        Some(difference.to_owned())
    }

    fn is_encrypted_as(&self, snapshot: &Snapshot, wanted: &AmiSpec) -> bool {
        match &wanted.kms_key {
            Some(key) => snapshot.kms_key.as_ref() == Some(key),
            None if wanted.encrypt => snapshot.encrypted,
            None => !snapshot.encrypted || self.encrypts_by_default,
        }
    }
}

#[cfg(test)]
mod tests {
    use kbake_common::digest::Digest;

    use super::*;
    use crate::cloud::cloud_image::{CloudImage, Readiness};

    fn snapshot(id: &str, state: &str, key: Option<&str>) -> Snapshot {
        Snapshot {
            id: id.into(),
            description: "node".into(),
            state: state.into(),
            encrypted: key.is_some(),
            kms_key: key.map(Into::into),
            tags: label::owned([
                (UPLOAD_TAG, "u"),
                (label::NAME, "node"),
                (label::DIGEST, &Digest::of("").to_string()),
                ("kbake:format", "1"),
                ("kbake:kubernetes", "v1.32.3"),
                ("kbake:distro", "trixie"),
                ("kbake:architecture", "amd64"),
                ("kbake:created", "2026-01-02T00:00:00Z"),
            ]),
            ..Snapshot::default()
        }
    }

    #[test]
    fn the_furthest_snapshot_with_the_same_blocks_and_key_is_resumed() {
        let snapshots = vec![
            snapshot("failed", "error", Some("b")),
            snapshot("done", "completed", None),
            snapshot("begun", "pending", None),
            snapshot("keyed", "pending", Some("a")),
            Snapshot {
                description: "a backup".into(),
                ..snapshot("backup", "completed", Some("b"))
            },
        ];
        let existing = Existing { snapshots, ..Existing::default() };
        let chosen = |encrypt, key: Option<&str>, upload_id| {
            let wanted = AmiSpec { encrypt, kms_key: key.map(Into::into), ..AmiSpec::default() };
            existing.snapshot(&wanted, upload_id).map(|snapshot| &*snapshot.id)
        };
        assert_eq!(chosen(false, None, "u"), Some("done"));
        assert_eq!(chosen(true, None, "u"), Some("keyed"));
        assert_eq!(chosen(true, Some("a"), "u"), Some("keyed"));
        assert_eq!(chosen(true, Some("b"), "u"), None);
        assert_eq!(chosen(false, None, "other blocks"), None);
    }

    #[test]
    fn no_snapshot_is_spare_while_an_ami_may_use_it() {
        let spare_beside = |readiness, snapshots: &[&str]| {
            let snapshots = snapshots.iter().map(|&id| id.into()).collect();
            let image = CloudImage { readiness, snapshots, ..CloudImage::default() };
            let twin = Ami { image, ..Ami::default() };
            let snapshots = vec![snapshot("a", "completed", None), snapshot("b", "pending", None)];
            let existing = Existing { amis: vec![twin], snapshots, ..Existing::default() };
            existing.spare_snapshots("ours", &["a".into()]).len()
        };
        assert_eq!(spare_beside(Readiness::Failed, &["b"]), 1);
        assert_eq!(spare_beside(Readiness::Available, &["b"]), 0);
        assert_eq!(spare_beside(Readiness::Pending, &[]), 0);
    }
}
