//! EC2's calls on snapshots.

use std::collections::BTreeSet;

use super::cloud::{AWS_KEY, Cloud, Region, Snapshot};
use super::http::{Answer, Refusal, require};
use super::query::{Query, set, tag_set, text};

pub(super) fn answer(cloud: &mut Cloud, region: &str, action: &str, query: &mut Query) -> Answer {
    let region = cloud.region(region);
    if action == "DescribeSnapshots" {
        return describe(region, query);
    }
    let (id, is_blocked) = (query.need("SnapshotId")?, region.blocks_public_snapshots);
    let snapshot = find(region, &id)?;
    match action {
        "DeleteSnapshot" => {
            let is_free = !region.just_freed.remove(&id)
                && region.images.values().all(|image| image.snapshot != id);
            require(is_free, "InvalidSnapshot.InUse", "an image has the snapshot")?;
            region.snapshots.remove(&id);
        }
        "DescribeSnapshotAttribute" => {
            require(
                query.need("Attribute")? == "createVolumePermission",
                "InvalidRequest",
                "Attribute",
            )?;
            return Ok(permissions("createVolumePermission", &snapshot.shared_with));
        }
        "ModifySnapshotAttribute" => {
            require(
                snapshot.state == "completed",
                "IncorrectState",
                "the snapshot is not complete",
            )?;
            let added = grantees(query, "CreateVolumePermission", &["Group", "UserId"], snapshot)?;
            require(
                !(is_blocked && added.contains("all")),
                "OperationNotPermitted",
                "public access is blocked",
            )?;
            snapshot.shared_with.extend(added);
        }
        _ => return Err(Refusal(400, "InvalidAction", action.to_owned())),
    }
    Ok(text("return", true))
}

pub(super) fn find<'a>(region: &'a mut Region, id: &str) -> Answer<&'a mut Snapshot> {
    let found = region.snapshots.get_mut(id).and_then(|it| it.age.is_known().then_some(it));
    found.ok_or_else(|| Refusal(400, "InvalidSnapshot.NotFound", format!("{id} does not exist")))
}

/// Who `snapshot`, or its image, is to be shared with.
pub(super) fn grantees(
    query: &mut Query,
    name: &str,
    kinds: &[&str],
    snapshot: &Snapshot,
) -> Answer<BTreeSet<String>> {
    let mut added = BTreeSet::new();
    for group in query.groups(&format!("{name}.Add")) {
        for kind in kinds {
            let Some(member) = query.take(&format!("{group}.{kind}")) else { continue };
            require(element(&member).eq_ignore_ascii_case(kind), "InvalidParameterValue", &member)?;
            added.insert(member);
        }
    }
    let may_share = |key: &String| key != AWS_KEY && !added.contains("all");
    require(snapshot.key.iter().all(may_share), "InvalidParameter", "its encryption forbids that")?;
    Ok(added)
}

pub(super) fn permissions(name: &str, members: &BTreeSet<String>) -> String {
    set(name, members.iter().map(|member| text(element(member), member)))
}

fn element(member: &str) -> &'static str {
    match member {
        "all" => "group",
        _ if member.contains(":ou/") => "organizationalUnitArn",
        _ if member.starts_with("arn:") => "organizationArn",
        _ => "userId",
    }
}

fn describe(region: &mut Region, query: &mut Query) -> Answer {
    let (ids, passes) = (query.list("SnapshotId"), query.filter([])?);
    ids.iter().try_for_each(|id| find(region, id).map(drop))?;
    let (ids, next) = query.named_or_own(ids, region.snapshots.keys().cloned())?;
    let mut items = Vec::new();
    for id in ids {
        let snapshot = region.snapshots.get_mut(&id).unwrap();
        if !passes(&snapshot.tags, []) || !snapshot.age.is_known() {
            continue;
        }
        snapshot.state = snapshot.age.look().unwrap_or(snapshot.state);
        let fields = [
            text("snapshotId", id),
            text("description", &snapshot.description),
            text("status", snapshot.state),
            text(
                "statusMessage",
                if snapshot.state == "error" { "The checksum is wrong" } else { "" },
            ),
            text("startTime", format_args!("{:.3}", snapshot.started)),
            text("encrypted", snapshot.key.is_some()),
            snapshot.key.iter().map(|key| text("kmsKeyId", key)).collect(),
            tag_set(&snapshot.tags),
        ];
        items.push(fields.concat());
    }
    Ok(set("snapshotSet", items) + &next)
}
