//! What an available image may still lack: tags, its audience, and its date of deprecation.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp, Unit};

use super::checks::CheckedRegion;
use crate::cloud::ec2::model::{Ami, Audience, EVERYONE};
use crate::cloud::label::Tags;

/// Nothing is ever taken away.
#[derive(Default, PartialEq)]
pub(super) struct PendingChanges {
    tags: Tags,
    launchers: Audience,
    /// For each snapshot.
    copiers: Vec<(String, Audience)>,
    deprecate_at: Option<Timestamp>,
}

impl PendingChanges {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl CheckedRegion<'_> {
    /// Only looks.
    pub(super) async fn pending_changes(&self, ami: &Ami) -> Result<PendingChanges> {
        let (api, options) = (&self.api, self.local.options);
        let mut changes = PendingChanges::default();
        let tags = options.tags.iter().map(|tag| tag.pair());
        changes.tags.extend(tags.filter(|(key, value)| ami.tags.get(key) != Some(value)));

        let partition = api.region.partition();
        let here =
            options.share.iter().filter(|it| it.partition().is_none_or(|it| it == partition));
        let everyone = options.public.then(|| EVERYONE.to_owned());
        let audience =
            Audience::from_iter(here.clone().map(ToString::to_string).chain(everyone.clone()));
        if !audience.is_empty() {
            changes.launchers = &audience - &api.image_audience(&ami.id).await?;
        }
        // A snapshot cannot be shared with an organisation.
        let accounts = here.filter(|it| it.partition().is_none());
        let audience = Audience::from_iter(accounts.map(ToString::to_string).chain(everyone));
        for snapshot in ami.snapshots.iter().filter(|_| !audience.is_empty()) {
            let missing = &audience - &api.snapshot_audience(snapshot).await?;
            changes.copiers.extend((!missing.is_empty()).then(|| (snapshot.clone(), missing)));
        }

        if let Some(after) = options.deprecate_after {
            changes.deprecate_at = deprecation(ami, after, Timestamp::now())?;
        }
        Ok(changes)
    }

    /// Sharing the image comes last, so that nobody sees one that is not ready.
    pub(super) async fn carry_out(&self, ami: &Ami, changes: &PendingChanges) -> Result<()> {
        if !changes.tags.is_empty() {
            let ids = Vec::from_iter(ami.snapshots.iter().chain([&ami.id]).cloned());
            self.api.tag(&ids, &changes.tags).await?;
        }
        if let Some(time) = changes.deprecate_at {
            self.api.deprecate(&ami.id, time).await?;
        }
        for (snapshot, audience) in &changes.copiers {
            self.api.share_snapshot(snapshot, audience).await?;
        }
        if !changes.launchers.is_empty() {
            self.api.share_image(&ami.id, &changes.launchers).await?;
        }
        Ok(())
    }
}

/// The time to set, if another is set. It counts from the AMI's creation, so no rerun moves it.
fn deprecation(ami: &Ami, after: Duration, now: Timestamp) -> Result<Option<Timestamp>> {
    // EC2 keeps whole minutes, and takes no time in the past.
    let minute = jiff::TimestampRound::new().smallest(Unit::Minute).mode(jiff::RoundMode::Floor);
    let due = ami.registered.unwrap_or(now).checked_add(after)?.round(minute)?;
    let soonest = now.checked_add(SignedDuration::from_mins(5))?.round(minute)?;
    let is_set = |time| time == due || due <= soonest && time <= soonest;
    Ok((!ami.deprecated.is_some_and(is_set)).then_some(due.max(soonest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deprecation_is_set_once_and_never_in_the_past() {
        let time = |text: &str| format!("2026-01-{text}Z").parse::<Timestamp>().unwrap();
        for (now, expected) in [("01T12:00:00", "02T10:00:00"), ("09T08:00:30", "09T08:05:00")] {
            let mut ami = Ami { registered: Some(time("01T10:00:40")), ..Ami::default() };
            ami.deprecated = deprecation(&ami, Duration::from_hours(24), time(now)).unwrap();
            assert_eq!(ami.deprecated, Some(time(expected)));
            for later in [now, "20T00:00:00"] {
                assert_eq!(deprecation(&ami, Duration::from_hours(24), time(later)).unwrap(), None);
            }
        }
    }
}
