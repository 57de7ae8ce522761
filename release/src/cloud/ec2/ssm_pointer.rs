//! Moves an SSM parameter to a published image.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kbake_common::error::Advise;
use kbake_common::fail;

use super::api::Api;
use super::{Amis, Pointer, Publication, Published, Region};
use crate::cloud::State;
use crate::cloud::pointer::{self, Edition, Pointee, PointerSlot};
use crate::setting_names::ROLLBACK;
use crate::wait::{LAG, until};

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
    let slot = SsmParameter { api, name: pointer.parameter.as_str() };
    pointer::must_move(&slot, ami, edition, pointer.rollback).await
}

struct SsmParameter<'a> {
    api: &'a Api,
    name: &'a str,
}

impl PointerSlot for SsmParameter<'_> {
    fn name(&self) -> &str {
        self.name
    }

    async fn read(&self) -> Result<Option<String>> {
        self.api.parameter(self.name).await
    }

    async fn look_up(&self, value: &str) -> Result<Pointee> {
        if !value.starts_with("ami-") {
            fail!("{} holds something other than an AMI's id", self.name; "{ROLLBACK} replaces it anyway");
        }
        let Some(ami) = self.api.image(value).await? else { return Ok(Pointee::Gone) };
        Ok(ami.label().map_or(Pointee::Foreign, Pointee::Ours))
    }
}

async fn write(api: &Api, name: &str, ami: &str) -> Result<()> {
    // The result may have been stored for a long time.
    if !api.image(ami).await?.is_some_and(|image| image.is_available()) {
        fail!("{ami} is not available"; "publish the image again");
    }
    api.put_parameter(name, ami).await?;
    let read = || async { Ok(api.parameter(name).await?.filter(|value| value == ami)) };
    // SSM validates the image in its own time.
    (until(LAG, read).await?.map(drop))
        .with_context(|| format!("SSM took {ami}, but does not give it back"))
        .hint("SSM checks the image with these credentials, which need ec2:DescribeImages; run the command again")
}
