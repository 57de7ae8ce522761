//! Gets Microsoft Entra tokens from the sources that Azure's SDKs use by default.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use async_trait::async_trait;
use azure_core::credentials::TokenCredential;
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientSecretCredential,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential,
};
use kbake_common::error::Advise;
use kbake_common::reject;
use kbake_common::retry::Fault;
use kbake_common::transfers::{Transfers, stalled};
use reqwest::Request;
use reqwest::header::AUTHORIZATION;
use tokio::sync::Mutex;

use crate::environment::variable;
use crate::net::renewal_time;
use crate::net::rest::{Rest, Signer};

const REMEDY: &str = "run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and either AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE";

struct Identity {
    transfers: Transfers,
    credential: Arc<dyn TokenCredential>,
    scope: String,
    /// The cached token and the time to renew it. Without it, each request would run `az`.
    token: Mutex<Option<(String, SystemTime)>>,
}

/// A client with tokens for the service at `resource`. This sends no request yet.
///
/// The CLI may be logged in to several tenants, and chooses by the `subscription`.
pub(crate) fn client(
    transfers: &Transfers,
    resource: &str,
    subscription: Option<&str>,
) -> Result<Rest> {
    let credential = credential(subscription)
        .context("cannot use Azure's credentials")
        .hint(REMEDY)
        .invalid()?;
    let scope = format!("{}/.default", resource.trim_end_matches('/'));
    let identity =
        Identity { transfers: transfers.clone(), credential, scope, token: Mutex::default() };
    Ok(Rest::unsigned(transfers)?.signed_by(Arc::new(identity)))
}

/// Chooses a credential from the environment. Azure's Rust SDK has each kind, but no default chain.
fn credential(subscription: Option<&str>) -> Result<Arc<dyn TokenCredential>> {
    let client_id = variable(&["AZURE_CLIENT_ID"]);
    if let Some(secret) = variable(&["AZURE_CLIENT_SECRET"]) {
        let (Some(tenant), Some(client_id)) = (variable(&["AZURE_TENANT_ID"]), client_id) else {
            reject!("AZURE_CLIENT_SECRET is set alone, without a tenant and a client"; "set AZURE_TENANT_ID and AZURE_CLIENT_ID too");
        };
        return Ok(ClientSecretCredential::new(&tenant, client_id, secret.into(), None)?);
    }
    if variable(&["AZURE_FEDERATED_TOKEN_FILE"]).is_some() {
        return Ok(WorkloadIdentityCredential::new(None)?);
    }
    let wants_managed = variable(&["AZURE_TOKEN_CREDENTIALS"]).is_some_and(|kind| {
        kind.eq_ignore_ascii_case("ManagedIdentityCredential") || kind.eq_ignore_ascii_case("prod")
    });
    // The CLI comes first, because outside Azure a managed identity takes minutes to fail.
    if !wants_managed && is_cli_installed() {
        let options = AzureCliCredentialOptions {
            subscription: subscription.map(str::to_owned),
            ..Default::default()
        };
        return Ok(AzureCliCredential::new(Some(options))?);
    }
    let user_assigned_id = client_id.map(UserAssignedId::ClientId);
    let options = ManagedIdentityCredentialOptions { user_assigned_id, ..Default::default() };
    Ok(ManagedIdentityCredential::new(Some(options))?)
}

fn is_cli_installed() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join("az").is_file())
}

#[async_trait]
impl Signer for Identity {
    async fn sign(&self, request: &mut Request) -> Result<(), Fault> {
        let mut cached = self.token.lock().await;
        let fresh = match cached.take().filter(|(_, renewal)| SystemTime::now() < *renewal) {
            Some(fresh) => fresh,
            None => {
                let (limit, scopes) = (self.transfers.timeout(), [self.scope.as_str()]);
                let pending = tokio::time::timeout(limit, self.credential.get_token(&scopes, None));
                let issued = pending.await.map_err(|_| stalled(limit))?;
                let issued =
                    issued.context("cannot get an access token from Azure").hint(REMEDY)?;
                (issued.token.secret().to_owned(), renewal_time(issued.expires_on.into()))
            }
        };
        let (token, _) = cached.insert(fresh);
        request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        Ok(())
    }

    async fn discard_token(&self) {
        *self.token.lock().await = None;
    }
}
