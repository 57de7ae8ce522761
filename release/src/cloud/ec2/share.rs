//! Shares and deprecates an AMI, and checks beforehand that EC2 will allow that.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp, Unit};
use kbake_common::fail;

use super::api::Api;
use super::model::{EVERYONE, Grantees};
use super::settings::Ec2;
use crate::cloud::cloud_image::CloudImage;
use crate::setting_names::{KMS_KEY, PUBLIC_QUOTA};

/// Fails if EC2 would refuse to share a new AMI, which it would otherwise say only after the upload.
pub(super) async fn check(api: &Api, settings: &Ec2, there: &[CloudImage]) -> Result<()> {
    let region = &api.region;
    let encrypts_by_default = api.encrypts_by_default().await?;
    if !settings.share.is_empty()
        && (encrypts_by_default || settings.encrypts())
        && api.is_managed_by_aws(settings.kms_key(region)).await?
    {
        fail!("the image would be encrypted with AWS's own key, and so could not be shared";
            "give {KMS_KEY} with a key in {region} that the other accounts may use");
    }
    if !settings.public {
        return Ok(());
    }
    if encrypts_by_default {
        fail!("the region encrypts every snapshot, and an encrypted image cannot be public";
            "run `aws ec2 disable-ebs-encryption-by-default --region {region}`");
    }
    let (blocks_images, blocks_snapshots) =
        tokio::try_join!(api.blocks_public_images(), api.blocks_public_snapshots())?;
    if blocks_images || blocks_snapshots {
        let kind = if blocks_images { "image" } else { "snapshot" };
        fail!("the region blocks public access to {kind}s";
            "run `aws ec2 disable-{kind}-block-public-access --region {region}`");
    }
    let (count, quota) = (there.iter().filter(|ami| ami.public).count(), settings.public_quota);
    if count >= quota {
        fail!("the account has {count} public AMIs in this region, and its quota is assumed to be {quota}";
            "make room with `kbake ami prune --include-shared`, or have AWS raise the quota and give {PUBLIC_QUOTA}");
    }
    Ok(())
}

/// Adds the permissions and the deprecation time that `ami` lacks, and returns whether it lacked any.
///
/// No permission is ever taken away.
pub(super) async fn share(
    api: &Api,
    settings: &Ec2,
    ami: &CloudImage,
    dry_run: bool,
) -> Result<bool> {
    let mut lacked_any = false;
    if let Some(after) = settings.deprecate_after
        && let Some(time) = deprecation_to_set(ami, after, Timestamp::now())?
    {
        lacked_any = true;
        if !dry_run {
            api.deprecate(&ami.id, time).await?;
        }
    }

    let partition = api.region.partition();
    let applies_here = settings
        .share
        .iter()
        .filter(|grantee| grantee.partition().is_none_or(|own| own == partition));
    let mut grantees = Grantees::from_iter(applies_here.map(ToString::to_string));
    grantees.extend(settings.public.then(|| EVERYONE.to_owned()));
    // A snapshot cannot be shared with an organisation, which is what an ARN names.
    let accounts =
        Grantees::from_iter(grantees.iter().filter(|id| !id.starts_with("arn:")).cloned());
    if !accounts.is_empty() {
        for snapshot in &ami.snapshots {
            let missing = &accounts - &api.volume_permissions(snapshot).await?;
            lacked_any |= !missing.is_empty();
            if !missing.is_empty() && !dry_run {
                api.share_snapshot(snapshot, &missing).await?;
            }
        }
    }
    // The AMI is shared last, so that no other account sees it before it is ready.
    if !grantees.is_empty() {
        let missing = &grantees - &api.launch_permissions(&ami.id).await?;
        lacked_any |= !missing.is_empty();
        if !missing.is_empty() && !dry_run {
            api.share_image(&ami.id, &missing).await?;
        }
    }
    Ok(lacked_any)
}

/// The deprecation time that `ami` needs, or `None` if it has it. It counts from the AMI's creation, so a rerun keeps it.
fn deprecation_to_set(
    ami: &CloudImage,
    after: Duration,
    now: Timestamp,
) -> Result<Option<Timestamp>> {
    // EC2 keeps only whole minutes, and refuses a time in the past.
    let minute = jiff::TimestampRound::new().smallest(Unit::Minute).mode(jiff::RoundMode::Floor);
    let due = ami.registered.unwrap_or(now).checked_add(after)?.round(minute)?;
    let soonest = now.checked_add(SignedDuration::from_mins(5))?.round(minute)?;
    let is_right = |time| time == due || due <= soonest && time <= soonest;
    Ok((!ami.deprecated.is_some_and(is_right)).then_some(due.max(soonest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deprecation_is_set_once_and_never_in_the_past() {
        const DAY: Duration = Duration::from_hours(24);
        let time = |text: &str| format!("2026-01-{text}Z").parse::<Timestamp>().unwrap();
        for (now, expected) in [("01T12:00:00", "02T10:00:00"), ("09T08:00:30", "09T08:05:00")] {
            let mut ami =
                CloudImage { registered: Some(time("01T10:00:40")), ..CloudImage::default() };
            ami.deprecated = deprecation_to_set(&ami, DAY, time(now)).unwrap();
            assert_eq!(ami.deprecated, Some(time(expected)));
            for later in [now, "20T00:00:00"] {
                assert_eq!(deprecation_to_set(&ami, DAY, time(later)).unwrap(), None);
            }
        }
    }
}
