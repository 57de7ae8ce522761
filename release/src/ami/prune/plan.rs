//! Decides what pruning removes from one region.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Fate, Prune, Pruned};
use crate::ami::label::{self, Label};
use crate::ami::model::{Ami, Snapshot};

/// No upload takes this long.
const ABANDONED: Duration = Duration::from_hours(24);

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
    let is_older = |time: Option<Timestamp>, age: Duration| {
        time.and_then(|time| now.duration_since(time).try_into().ok())
            .is_some_and(|it: Duration| it >= age)
    };
    let mut verdicts = Vec::new();
    for family in families(&inventory.images) {
        let mut places = rules.keep;
        for ami in family {
            // An image that cannot be launched takes no place from one that can.
            let spared = if ami.is_available() && places > 0 {
                places -= 1;
                Some(format!("among the newest {}", rules.keep))
            } else if !is_older(ami.registered, rules.older_than) {
                Some("not old enough".to_owned())
            } else if ami.is_pending() || ami.protected {
                Some(if ami.protected { "protected" } else { "pending" }.to_owned())
            } else {
                inventory.claim([&ami.id].into_iter().chain(&ami.snapshots), ami.public, rules)
            };
            verdicts.push(Pruned {
                ami: Some(ami.id.clone()),
                name: ami.name.clone(),
                snapshots: inventory.own_snapshots(ami),
                fate: if spared.is_some() { Fate::Kept } else { Fate::ToRemove },
                reason: spared.unwrap_or_else(|| "old, and not in use".to_owned()),
                error: None,
            });
        }
    }
    for snapshot in inventory.snapshots.iter().filter(|it| inventory.is_loose(it)) {
        let spared = match is_older(snapshot.started, ABANDONED) {
            true => inventory.claim([&snapshot.id].into_iter(), false, rules),
            false => Some("may still be resumed".to_owned()),
        };
        verdicts.push(Pruned {
            ami: None,
            name: snapshot.tags.get(label::NAME).cloned().unwrap_or_default(),
            snapshots: vec![snapshot.id.clone()],
            fate: if spared.is_some() { Fate::Kept } else { Fate::ToRemove },
            reason: spared.unwrap_or_else(|| "abandoned".to_owned()),
            error: None,
        });
    }
    verdicts
}

/// kbake's images by distro, minor version and architecture, each family's newest first.
fn families(images: &[Ami]) -> impl Iterator<Item = Vec<&Ami>> {
    let mut families = BTreeMap::<_, BTreeMap<_, _>>::new();
    for ami in images {
        let Some(Label { distro, kubernetes, architecture, created, .. }) = ami.label() else {
            continue;
        };
        let minor = Vec::from_iter(kubernetes.split('.').take(2)).join(".");
        let age = Reverse((created, label::version(&kubernetes), ami.registered, &ami.id));
        families.entry((distro, minor, architecture)).or_default().insert(age, ami);
    }
    families.into_values().map(|family| family.into_values().collect())
}

impl Inventory {
    /// Why what has these ids must stay.
    fn claim<'a>(
        &self,
        mut ids: impl Iterator<Item = &'a String> + Clone,
        public: bool,
        rules: &Prune,
    ) -> Option<String> {
        if let Some(user) = ids.clone().find_map(|id| self.users.get(id)) {
            return Some(format!("named by {user}"));
        }
        let is_shared = public || ids.any(|id| self.shared.contains(id));
        (is_shared && !rules.include_shared)
            .then(|| if public { "public" } else { "shared" }.to_owned())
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
