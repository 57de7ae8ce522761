//! The checks of the servers that a bake downloads from.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kbake_common::error::Advise;
use kbake_common::http::{self, redact};
use kbake_common::retry::Fault;
use url::Url;

use super::Finding;
use crate::debian::mirrors::Mirrors;
use crate::debian::repository::Suite;
use crate::recipe::{Recipe, Repository};
use crate::workshop::Workshop;

/// A bake would wait for longer, but someone is watching this.
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn check(
    shop: &Workshop,
    recipe: &Recipe,
    mirrors: &Mirrors,
) -> Result<Vec<Finding>> {
    let client = &http::client().build()?;
    let repository = async |repository: &Repository| {
        let url = mirrors.url(repository);
        let trusted = async {
            let hint = format!("or name another with --mirror {}=URL", repository.archive);
            reach(client, url).await.hint(hint)?;
            Suite::open(&shop.fetcher, repository, url).await?;
            Ok(format!("signed and current at {}", redact(url)))
        };
        Finding::needed(&format!("mirror of {}", repository.name), in_time(url, trusted).await)
    };
    let site = &shop.settings.kubernetes_site;
    let (mut checks, kubernetes) = tokio::join!(
        join_all(recipe.repositories.iter().map(repository)),
        in_time(site, reach(client, site))
    );
    let hint = "or give --kubernetes a tarball, or set KBAKE_KUBERNETES_URL to a mirror";
    checks.push(Finding::helpful("Kubernetes' site", kubernetes.hint(hint)));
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
        .hint("check the network and HTTP(S)_PROXY; --verbose shows each attempt")?
}
