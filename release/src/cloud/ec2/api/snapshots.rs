//! EC2's calls on snapshots.

use anyhow::{Context, Result};
use aws_sdk_ec2::types::{
    self, CreateVolumePermission, CreateVolumePermissionModifications, PermissionGroup,
    SnapshotAttributeName,
};
use jiff::Timestamp;
use kbake_common::error::Advise;

use super::{Api, PAGE, from_tags, text_of, to_filters};
use crate::cloud::ec2::model::{EVERYONE, Grantees, Snapshot};
use crate::wait::{LAG, until};

const ABSENT: [&str; 1] = ["InvalidSnapshot.NotFound"];
const IN_USE: &str = "InvalidSnapshot.InUse";

impl Api {
    /// The account's own snapshots that match `filters`.
    pub(crate) async fn snapshots(&self, filters: &[(&str, &str)]) -> Result<Vec<Snapshot>> {
        let call = self.ec2.describe_snapshots().owner_ids("self").set_filters(to_filters(filters));
        let send = |token| call.clone().max_results(PAGE).set_next_token(token).send();
        let found =
            self.list("ec2:DescribeSnapshots", send, |page| (page.snapshots, page.next_token));
        Ok(found.await?.into_iter().filter_map(snapshot).collect())
    }

    pub(crate) async fn snapshot(&self, id: &str) -> Result<Option<Snapshot>> {
        let send = || self.ec2.describe_snapshots().snapshot_ids(id).send();
        let reply = self.call_expecting("ec2:DescribeSnapshots", &ABSENT, send).await?;
        Ok(reply.ok().and_then(|reply| reply.snapshots?.pop()).and_then(snapshot))
    }

    pub(crate) async fn delete_snapshot(&self, id: &str) -> Result<()> {
        let send = || self.ec2.delete_snapshot().snapshot_id(id).send();
        // EC2 takes a while to notice that the snapshot's image has been deregistered.
        let is_deleted = || async {
            let reply =
                self.call_expecting("ec2:DeleteSnapshot", &[ABSENT[0], IN_USE], send).await?;
            Ok((!reply.is_err_and(|refusal| refusal.code == IN_USE)).then_some(()))
        };
        let deleted = until(LAG, is_deleted).await?;
        deleted.with_context(|| format!("{id} is still in use")).hint("run the command again later")
    }

    /// The other accounts that may make a volume or a copy of the snapshot.
    pub(crate) async fn volume_permissions(&self, id: &str) -> Result<Grantees> {
        let call = self.ec2.describe_snapshot_attribute().snapshot_id(id);
        let call = call.attribute(SnapshotAttributeName::CreateVolumePermission);
        let reply = self.call("ec2:DescribeSnapshotAttribute", || call.clone().send()).await?;
        let member = |permission: CreateVolumePermission| {
            permission.user_id.unwrap_or_else(|| text_of(permission.group))
        };
        Ok(reply.create_volume_permissions.into_iter().flatten().map(member).collect())
    }

    pub(crate) async fn share_snapshot(&self, id: &str, grantees: &Grantees) -> Result<()> {
        let mut change = CreateVolumePermissionModifications::builder();
        for member in grantees {
            change = change.add(match member.as_str() {
                EVERYONE => CreateVolumePermission::builder().group(PermissionGroup::All).build(),
                account => CreateVolumePermission::builder().user_id(account).build(),
            });
        }
        let call = self.ec2.modify_snapshot_attribute().snapshot_id(id);
        let call = call.create_volume_permission(change.build());
        self.call("ec2:ModifySnapshotAttribute", || call.clone().send()).await.map(drop)
    }
}

fn snapshot(snapshot: types::Snapshot) -> Option<Snapshot> {
    Some(Snapshot {
        id: snapshot.snapshot_id?,
        description: snapshot.description.unwrap_or_default(),
        state: text_of(snapshot.state),
        failure_reason: snapshot.state_message,
        started: snapshot.start_time.and_then(|time| Timestamp::from_second(time.secs()).ok()),
        encrypted: snapshot.encrypted == Some(true),
        kms_key: snapshot.kms_key_id,
        tags: from_tags(snapshot.tags),
    })
}
