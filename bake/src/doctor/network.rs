//! Checks that the servers which a bake downloads from can be reached.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use kbake_common::error::Advise;
use kbake_common::http::{self, redact};
use url::Url;

use super::Finding;
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::debian::{Repository, Suite};
use crate::kubernetes::official;
use crate::recipe::Recipe;
use crate::setting_names::{MIRROR, VERBOSE};
use crate::stages::resolve;

/// The time that each server gets. A bake waits longer, but here a person waits for the result.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Checks that each of the recipe's repositories has a signed and current `Release` file.
pub(super) async fn repositories(
    context: &Context,
    recipe: &Recipe,
    mirrors: &Mirrors,
) -> Vec<Finding> {
    let check = async |repository: &Repository| {
        let url = mirrors.url(repository);
        let open = async {
            let hint = format!("or name another with {MIRROR} {}=URL", repository.archive);
            reach(url).await.hint(hint)?;
            Suite::open(&context.downloader, repository, url).await?;
            Ok(format!("signed and current at {}", redact(url)))
        };
        let mut outcome = in_time(&redact(url), open).await;
        if recipe.runtime.repository.as_ref() == Some(&repository.name) {
            outcome = outcome.hint(resolve::runtime_hint(recipe));
        }
        Finding::needed(&format!("mirror of {}", repository.name), outcome)
    };
    join_all(recipe.repositories.iter().map(check)).await
}

pub(super) async fn kubernetes_site(context: &Context) -> Finding {
    let site = &context.environment.kubernetes_site;
    let outcome = in_time(&redact(site), reach(site)).await;
    Finding::helpful("Kubernetes' site", outcome.hint(official::do_without()))
}

/// Sends one request, with no retry. Any HTTP status shows that the server can be reached.
async fn reach(url: &Url) -> Result<String> {
    let response = http::client().build()?.get(url.clone()).send().await;
    response.map_err(|error| http::transport_fault(error).into_error().context(redact(url)))?;
    Ok(format!("{} answers", redact(url)))
}

/// Runs `check`, and fails with an error about `subject` once the time limit has passed.
pub(super) async fn in_time<T>(subject: &str, check: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(TIME_LIMIT, check).await.ok();
    outcome
        .with_context(|| format!("{subject} gave no good answer in {TIME_LIMIT:?}"))
        .hint(format!("check the network and HTTP(S)_PROXY; {VERBOSE} shows each attempt"))?
}
