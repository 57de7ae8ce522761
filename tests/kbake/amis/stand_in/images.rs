//! EC2's calls on images.

use jiff::{SignedDuration, Timestamp};

use super::cloud::{Age, Cloud, Image, Region, Snapshot, Tags, is_china};
use super::http::{Answer, Refusal, require};
use super::query::{Query, node, set, tag_set, text};
use super::snapshots;

const INVALID: &str = "InvalidParameterValue";
const PUBLIC_QUOTA: usize = 5;
const COPIES_AT_ONCE: usize = 20;

pub(super) fn answer(cloud: &mut Cloud, name: &str, action: &str, query: &mut Query) -> Answer {
    match action {
        "RegisterImage" => return register(cloud, name, query),
        "CopyImage" => return copy(cloud, name, query),
        "DescribeImages" => return describe(cloud.region(name), query),
        "CreateTags" => return tag(cloud.region(name), query),
        _ => {}
    }
    let (region, id) = (cloud.region(name), query.need("ImageId")?);
    let image = find(region, &id)?;
    match action {
        "DeregisterImage" => {
            region.just_freed.extend(region.images.remove(&id).map(|it| it.snapshot))
        }
        "DescribeImageAttribute" => {
            require(query.need("Attribute")? == "launchPermission", INVALID, "Attribute")?;
            return Ok(snapshots::permissions("launchPermission", &image.shared_with));
        }
        "EnableImageDeprecation" => {
            let (time, now): (Timestamp, _) =
                (query.need("DeprecateAt")?.parse().unwrap(), Timestamp::now());
            let (start, years) =
                if image.shared_with.contains("all") { (image.created, 2) } else { (now, 10) };
            let latest = start + SignedDuration::from_hours(years * 365 * 24);
            require((now..=latest).contains(&time), INVALID, "the time is out of range")?;
            image.deprecated =
                Some(Timestamp::from_second((time.as_second() + 30) / 60 * 60).unwrap());
        }
        "ModifyImageAttribute" => share(region, &id, query)?,
        _ => return Err(Refusal(400, "InvalidAction", action.to_owned())),
    }
    Ok(text("return", true))
}

fn find<'a>(region: &'a mut Region, id: &str) -> Answer<&'a mut Image> {
    let found = region.images.get_mut(id).and_then(|it| it.age.is_known().then_some(it));
    found.ok_or_else(|| Refusal(400, "InvalidAMIID.NotFound", format!("{id} does not exist")))
}

fn name(query: &mut Query) -> Answer {
    let name = query.need("Name")?;
    let is_legal = |it: char| it.is_ascii_alphanumeric() || " ()[]./-'@_".contains(it);
    require(
        (3..=128).contains(&name.len()) && name.chars().all(is_legal),
        "InvalidAMIName.Malformed",
        &name,
    )?;
    require(query.take("Description").is_none_or(|it| it.len() <= 255), INVALID, "Description")?;
    Ok(name)
}

fn register(cloud: &mut Cloud, region: &str, query: &mut Query) -> Answer {
    let (id, age) = (cloud.new_id("ami"), Age::new(cloud.lag, Some("available")));
    let (region, name) = (cloud.region(region), name(query)?);
    let is_free = region.images.values().all(|image| image.name != name);
    require(is_free, "InvalidAMIName.Duplicate", "the name is in use")?;

    let mut attributes =
        Tags::from_iter(query.take("UefiData").map(|it| ("UefiData".to_owned(), it)));
    require(
        attributes.values().all(|it| it.len() <= 64_000),
        "InvalidParameterValue",
        "UefiData is too long",
    )?;
    for (key, default, legal) in [
        ("Architecture", Some("i386"), &["i386", "x86_64", "arm64"][..]),
        ("VirtualizationType", Some("paravirtual"), &["paravirtual", "hvm"]),
        ("EnaSupport", Some("false"), &["false", "true"]),
        ("SriovNetSupport", None, &["simple"]),
        ("BootMode", None, &["legacy-bios", "uefi", "uefi-preferred"]),
        ("ImdsSupport", None, &["v2.0"]),
    ] {
        let Some(value) = query.take(key).or(default.map(str::to_owned)) else { continue };
        require(legal.contains(&&*value), INVALID, key)?;
        attributes.insert(key.to_owned(), value);
    }
    let (root, mut devices, mut snapshot) =
        (query.need("RootDeviceName")?, Tags::new(), String::new());
    for group in query.groups("BlockDeviceMapping") {
        let mut field = |name: &str| query.need(&format!("{group}.{name}"));
        let device = field("DeviceName")?;
        if device != root {
            devices.insert(device, field("VirtualName")?);
            continue;
        }
        snapshot = field("Ebs.SnapshotId")?;
        let Snapshot { state, gibibytes, .. } = *snapshots::find(region, &snapshot)?;
        require(state == "completed", "IncorrectState", "the snapshot is not complete")?;
        let size = field("Ebs.VolumeSize")?;
        require(size.parse::<u64>().unwrap() >= gibibytes, INVALID, "VolumeSize")?;
        attributes.insert("VolumeSize".into(), size);
        attributes.insert("DeleteOnTermination".into(), field("Ebs.DeleteOnTermination")?);
        devices.insert(device, field("Ebs.VolumeType")?);
    }
    require(!snapshot.is_empty(), "InvalidBlockDeviceMapping", "the root device has no snapshot")?;
    let tags = query.tag_specifications(&["image"])?.remove("image").unwrap_or_default();
    let (state, created) = ("pending", Timestamp::now());
    let image = Image {
        name,
        state,
        created,
        attributes,
        devices,
        snapshot,
        tags,
        age,
        ..Image::default()
    };
    region.images.insert(id.clone(), image);
    Ok(text("imageId", id))
}

fn copy(cloud: &mut Cloud, here: &str, query: &mut Query) -> Answer {
    let (token, fingerprint) = (query.need("ClientToken")?, query.fingerprint());
    let (name, there, source) =
        (name(query)?, query.need("SourceRegion")?, query.need("SourceImageId")?);
    let (encrypt, key) = (query.flag("Encrypted"), query.take("KmsKeyId"));
    let mut tags = query.tag_specifications(&["image", "snapshot"])?;
    require(token.len() <= 64 && (encrypt || key.is_none()), INVALID, "the token or the key")?;
    require(is_china(here) == is_china(&there), "InvalidRegion", "that is another partition")?;
    if let Some((first, id)) = cloud.region(here).tokens.get(&token) {
        require(*first == fingerprint, "IdempotentParameterMismatch", "other parameters")?;
        return Ok(text("imageId", id));
    }
    let Image { state, attributes, devices, snapshot, .. } =
        find(cloud.region(&there), &source)?.clone();
    require(state == "available", "InvalidAMIID.Unavailable", "the source is not available")?;
    let Snapshot { gibibytes, blocks, key: old_key, .. } =
        cloud.region(&there).snapshots[&snapshot].clone();

    let (id, snapshot, lag) = (cloud.new_id("ami"), cloud.new_id("snap"), cloud.lag);
    let region = cloud.region(here);
    let under_way = region.images.values().filter(|image| image.state == "pending").count();
    require(under_way < COPIES_AT_ONCE, "ResourceLimitExceeded", "too many copies are under way")?;
    // A bad key is found out only later.
    let outcome =
        if key.as_ref().is_some_and(|key| key.ends_with("/bad")) { "failed" } else { "available" };
    let (state, now, age) = ("pending", Timestamp::now(), Age::new(lag, Some(outcome)));
    let mut tags = |kind| tags.remove(kind).unwrap_or_default();
    let key = region.key(encrypt || old_key.is_some(), key);
    let copy = Snapshot {
        description: format!("Copied for DestinationAmi {id} from SourceAmi {source}."),
        state,
        started: now,
        gibibytes,
        key,
        blocks,
        tags: tags("snapshot"),
        ..Snapshot::default()
    };
    region.snapshots.insert(snapshot.clone(), copy);
    let image = Image {
        name,
        state,
        created: now,
        attributes,
        devices,
        snapshot,
        tags: tags("image"),
        age,
        ..Image::default()
    };
    region.images.insert(id.clone(), image);
    region.tokens.insert(token, (fingerprint, id.clone()));
    Ok(text("imageId", id))
}

fn share(region: &mut Region, id: &str, query: &mut Query) -> Answer<()> {
    let image = &region.images[id];
    require(image.state == "available", "InvalidAMIID.Unavailable", "the image is not available")?;
    let kinds = ["Group", "UserId", "OrganizationArn", "OrganizationalUnitArn"];
    let added =
        snapshots::grantees(query, "LaunchPermission", &kinds, &region.snapshots[&image.snapshot])?;
    if added.contains("all") && !image.shared_with.contains("all") {
        require(!region.blocks_public_images, "OperationNotPermitted", "public access is blocked")?;
        let public = region.images.values().filter(|it| it.shared_with.contains("all")).count();
        require(public < PUBLIC_QUOTA, "ResourceLimitExceeded", "too many public images")?;
    }
    region.images.get_mut(id).unwrap().shared_with.extend(added);
    Ok(())
}

fn tag(region: &mut Region, query: &mut Query) -> Answer {
    let tags = query.tags("Tag")?;
    for id in query.list("ResourceId") {
        let all = if id.starts_with("ami-") {
            &mut find(region, &id)?.tags
        } else {
            &mut snapshots::find(region, &id)?.tags
        };
        let added = tags.keys().filter(|key| !all.contains_key(*key)).count();
        require(all.len() + added <= 50, "TagLimitExceeded", "a resource has at most 50 tags")?;
        all.extend(tags.clone());
    }
    Ok(text("return", true))
}

fn describe(region: &mut Region, query: &mut Query) -> Answer {
    let (ids, passes) = (query.list("ImageId"), query.filter(["name", "is-public"])?);
    // An owner sees its deprecated images in any case.
    let (_, with_disabled) = (query.flag("IncludeDeprecated"), query.flag("IncludeDisabled"));
    ids.iter().try_for_each(|id| find(region, id).map(drop))?;
    let (ids, next) = query.named_or_own(ids, region.images.keys().cloned())?;
    let mut items = Vec::new();
    for id in ids {
        let image = region.images.get_mut(&id).unwrap();
        let is_public = image.shared_with.contains("all").to_string();
        let is_listed = passes(&image.tags, [&image.name, &is_public])
            && (with_disabled || image.state != "disabled");
        if !is_listed || !image.age.is_known() {
            continue;
        }
        if !region.is_stuck
            && let Some(state) = image.age.look()
        {
            image.state = state;
            let snapshot = region.snapshots.get_mut(&image.snapshot).unwrap();
            snapshot.state = if state == "failed" { "error" } else { "completed" };
        }
        items.push(text("imageId", id) + &text("isPublic", is_public) + &render(image));
    }
    Ok(set("imagesSet", items) + &next)
}

fn render(image: &Image) -> String {
    let attributes = image
        .attributes
        .iter()
        .map(|(key, value)| text(&(key[..1].to_lowercase() + &key[1..]), value));
    let root = node("ebs", text("snapshotId", &image.snapshot));
    let reason = text("message", "The KMS key is not usable");
    let fields = [
        text("name", &image.name),
        text("imageState", image.state),
        text("creationDate", format_args!("{:.3}", image.created)),
        image.deprecated.iter().map(|time| text("deprecationTime", time)).collect(),
        if image.state == "failed" { node("stateReason", reason) } else { String::new() },
        attributes.collect(),
        set("blockDeviceMapping", (image.state != "pending").then_some(root)),
        tag_set(&image.tags),
    ];
    fields.concat()
}
