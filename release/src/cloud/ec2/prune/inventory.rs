//! What one region has, in the terms by which pruning decides.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Pruned;
use crate::cloud::Prune;
use crate::cloud::ec2::model::{Ami, Snapshot};
use crate::cloud::label::{self, Label};
use crate::cloud::prune_rules::{Candidate, Decision, Usage};

/// All that bears on the decision.
#[derive(Default)]
pub(super) struct Inventory {
    /// Every image of the account, kbake's or not.
    pub(super) images: Vec<Ami>,
    pub(super) snapshots: Vec<Snapshot>,
    /// For each image or snapshot that something names, one such thing.
    pub(super) users: BTreeMap<String, String>,
    /// The images and snapshots that others may use.
    pub(super) shared: BTreeSet<String>,
}

/// A verdict on each of kbake's images, and on each of its snapshots that has no image.
pub(super) fn plan(inventory: &Inventory, rules: &Prune, now: Timestamp) -> Vec<Pruned> {
    let candidates = inventory.images.iter().filter_map(|ami| inventory.candidate(ami));
    let mut verdicts = Vec::new();
    for (ami, Decision { fate, reason }) in rules.decide(candidates.collect(), now) {
        let (name, snapshots) = (ami.name.clone(), inventory.own_snapshots(ami));
        verdicts.push(Pruned {
            ami: Some(ami.id.clone()),
            name,
            snapshots,
            fate,
            reason,
            error: None,
        });
    }
    for snapshot in inventory.snapshots.iter().filter(|it| inventory.is_loose(it)) {
        let snapshots = vec![snapshot.id.clone()];
        let usage = inventory.usage(&snapshots);
        let Decision { fate, reason } = rules.decide_upload(snapshot.started, usage, now);
        let name = snapshot.tags.get(label::NAME).cloned().unwrap_or_default();
        verdicts.push(Pruned { ami: None, name, snapshots, fate, reason, error: None });
    }
    verdicts
}

impl Inventory {
    /// `None` for an image that is not kbake's.
    fn candidate<'a>(&self, ami: &'a Ami) -> Option<Candidate<'a, Ami>> {
        let mut usage = self.usage(&[std::slice::from_ref(&ami.id), &ami.snapshots].concat());
        if ami.protected || ami.is_pending() {
            usage.hold = Some(if ami.protected { "protected" } else { "pending" }.to_owned());
        }
        if ami.public {
            usage.sharing = Some("public");
        }
        Some(Candidate {
            image: ami,
            id: &ami.id,
            label: ami.label()?,
            registered: ami.registered,
            is_available: ami.is_available(),
            usage,
        })
    }

    /// Of the image and the snapshots that have these ids.
    fn usage(&self, ids: &[String]) -> Usage {
        let user = ids.iter().find_map(|id| self.users.get(id));
        let is_shared = ids.iter().any(|id| self.shared.contains(id));
        Usage {
            hold: user.map(|user| format!("named by {user}")),
            sharing: is_shared.then_some("shared"),
        }
    }

    /// Those of an image's snapshots that are kbake's, and no other image's.
    fn own_snapshots(&self, ami: &Ami) -> Vec<String> {
        let ours = self.snapshots.iter().filter(|it| Label::read(&it.tags).is_some());
        let is_sole = |id: &String| {
            self.images.iter().all(|it| it.snapshots.contains(id) == (it.id == ami.id))
        };
        ours.map(|it| &it.id)
            .filter(|id| ami.snapshots.contains(id) && is_sole(id))
            .cloned()
            .collect()
    }

    fn is_loose(&self, snapshot: &Snapshot) -> bool {
        let may_own = |ami: &Ami| {
            ami.snapshots.contains(&snapshot.id)
                || ami.is_pending() && snapshot.tags.get(label::NAME) == Some(&ami.name)
        };
        Label::read(&snapshot.tags).is_some() && !self.images.iter().any(may_own)
    }
}
