//! The checks of the servers that a bake downloads from.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use kbake_common::error::Advise;
use kbake_common::http::{self, redact};
use kbake_common::retry::Fault;
use url::Url;

use super::Finding;
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::debian::{Repository, Suite};
use crate::kubernetes::official;
use crate::recipe::Recipe;
use crate::setting_names::{MIRROR, VERBOSE};

/// A bake would wait for longer, but someone is watching this.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn check(
    context: &Context,
    recipe: &Recipe,
    mirrors: &Mirrors,
) -> Result<Vec<Finding>> {
    let client = &http::client().build()?;
    let repository = async |repository: &Repository| {
        let url = mirrors.url(repository);
        let trusted = async {
            let hint = format!("or name another with {MIRROR} {}=URL", repository.archive);
            reach(client, url).await.hint(hint)?;
            Suite::open(&context.downloader, repository, url).await?;
            Ok(format!("signed and current at {}", redact(url)))
        };
        Finding::needed(&format!("mirror of {}", repository.name), in_time(url, trusted).await)
    };
    let site = &context.environment.kubernetes_site;
    let (mut checks, kubernetes) = tokio::join!(
        join_all(recipe.repositories.iter().map(repository)),
        in_time(site, reach(client, site))
    );
    checks.push(Finding::helpful("Kubernetes' site", kubernetes.hint(official::do_without())));
    Ok(checks)
}

/// One attempt, as retries would only put off the news. Any answer will do.
async fn reach(client: &reqwest::Client, url: &Url) -> Result<String> {
    match client.get(url.clone()).send().await.map_err(http::transport_fault) {
        Ok(_) => Ok(format!("{} answers", redact(url))),
        Err(Fault::Temporary { error, .. } | Fault::Permanent(error)) => {
            Err(error.context(redact(url)))
        }
    }
}

async fn in_time(url: &Url, check: impl Future<Output = Result<String>>) -> Result<String> {
    let outcome = tokio::time::timeout(PATIENCE, check).await.ok();
    outcome
        .with_context(|| format!("{} gave no good answer in {PATIENCE:?}", redact(url)))
        .hint(format!("check the network and HTTP(S)_PROXY; {VERBOSE} shows each attempt"))?
}
