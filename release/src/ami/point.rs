//! Moves an SSM parameter to a published image, and never backwards by accident.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use jiff::Timestamp;
use kbake_common::error::Advise;
use kbake_common::fail;

use super::api::Api;
use super::wait::until;
use super::{Amis, Pointer, Publication, Published, Region, State, label};

/// SSM validates an image in a second or two.
const READ_BACK: Duration = Duration::from_secs(10);
/// An image's version of Kubernetes and its own time, which order images in that order.
pub(super) type Edition<'a> = (&'a str, Timestamp);

impl Amis {
    /// Moves the parameter in each region that neither failed nor was withheld, and notes there
    /// that it did, or why not.
    pub async fn point(&self, publication: &mut Publication, pointer: &Pointer) {
        let edition = (&*publication.kubernetes, publication.created);
        let regions = publication.regions.iter_mut();
        let ready = regions.filter(|(_, it)| !matches!(it.state, State::Failed | State::Withheld));
        let moves = ready.map(|(region, result)| async move {
            if let Err(error) = self.point_in(region, result, pointer, edition).await {
                result
                    .fail(&error.context(format!("cannot move {} in {region}", pointer.parameter)));
            }
        });
        join_all(moves).await;
    }

    async fn point_in(
        &self,
        region: &Region,
        result: &mut Published,
        pointer: &Pointer,
        edition: Edition<'_>,
    ) -> Result<()> {
        let api = self.api(region).await?;
        if must_move(&api, pointer, edition, result.ami.as_deref()).await? {
            if result.state == State::Present {
                result.state = if pointer.dry_run { State::ToUpdate } else { State::Updated };
            }
            if pointer.dry_run {
                return Ok(());
            }
            let is_planned =
                matches!(result.state, State::ToUpload | State::ToCopy | State::ToUpdate);
            let ami = result
                .ami
                .as_deref()
                .filter(|_| !is_planned)
                .context("nothing is published yet")?;
            write(&api, pointer.parameter.as_str(), ami).await?;
        }
        result.parameter = Some(pointer.parameter.clone());
        Ok(())
    }
}

/// Whether the parameter names anything but `ami`. Fails if it may not be moved from there.
pub(super) async fn must_move(
    api: &Api,
    pointer: &Pointer,
    edition: Edition<'_>,
    ami: Option<&str>,
) -> Result<bool> {
    let name = pointer.parameter.as_str();
    let Some(current) = api.parameter(name).await? else { return Ok(true) };
    if Some(&*current) == ami || pointer.rollback {
        return Ok(Some(&*current) != ami);
    }
    if !current.starts_with("ami-") {
        fail!("{name} holds something other than an AMI's id"; "--rollback replaces it anyway");
    }
    // A parameter whose image is gone is of no use to anyone as it is.
    let Some(image) = api.image(&current).await? else { return Ok(true) };
    let Some(label) = image.label() else {
        fail!("{name} names {current}, which has no tags of kbake's to compare with";
            "--rollback replaces it anyway");
    };
    if is_older(edition, (&label.kubernetes, label.created)) {
        fail!("{name} names {current}, which is newer: Kubernetes {} of {}", label.kubernetes, label.created;
            "--rollback moves it backwards");
    }
    Ok(true)
}

async fn write(api: &Api, name: &str, ami: &str) -> Result<()> {
    // The result may have been stored for a long time.
    if !api.image(ami).await?.is_some_and(|image| image.is_available()) {
        fail!("{ami} is not available"; "publish the image again");
    }
    api.put_parameter(name, ami).await?;
    let read = || async { Ok(api.parameter(name).await?.filter(|value| value == ami)) };
    (until(READ_BACK, read).await?.map(drop))
        .with_context(|| format!("SSM took {ami}, but does not give it back"))
        .hint("SSM checks the image with these credentials, which need ec2:DescribeImages; run the command again")
}

fn is_older(one: Edition<'_>, other: Edition<'_>) -> bool {
    (label::version(one.0), one.1) < (label::version(other.0), other.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_orders_images_and_then_their_time() {
        let rising = [
            ("v1.9.0", 9),
            ("v1.32.0-rc.1", 8),
            ("v1.32.0+b", 1),
            ("v1.32.0+a", 2),
            ("v1.32.10", 0),
        ];
        let rising = rising.map(|(version, time)| (version, Timestamp::from_second(time).unwrap()));
        for (a, b) in (0..5).flat_map(|a| (0..5).map(move |b| (a, b))) {
            assert_eq!(is_older(rising[a], rising[b]), a < b, "{a} {b}");
        }
    }
}
