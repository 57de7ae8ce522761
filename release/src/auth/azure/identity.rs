//! Tokens of Microsoft Entra, from the places that Azure's SDKs take them from by default.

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
    /// With the time to renew it. The CLI would otherwise be started for each request.
    token: Mutex<Option<(String, SystemTime)>>,
}

/// A client with tokens for the service at `resource`. It contacts nothing yet.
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

/// The Rust SDK has each kind of credential, and no chain that chooses among them.
fn credential(subscription: Option<&str>) -> Result<Arc<dyn TokenCredential>> {
    let client_id = variable(&["AZURE_CLIENT_ID"]);
    if let Some(secret) = variable(&["AZURE_CLIENT_SECRET"]) {
        let (Some(tenant), Some(client_id)) = (variable(&["AZURE_TENANT_ID"]), client_id) else {
            reject!("AZURE_CLIENT_SECRET is set alone"; "set AZURE_TENANT_ID and AZURE_CLIENT_ID too");
        };
        return Ok(ClientSecretCredential::new(&tenant, client_id, secret.into(), None)?);
    }
    if variable(&["AZURE_FEDERATED_TOKEN_FILE"]).is_some() {
        return Ok(WorkloadIdentityCredential::new(None)?);
    }
    let wants_managed = variable(&["AZURE_TOKEN_CREDENTIALS"]).is_some_and(|it| {
        it.eq_ignore_ascii_case("ManagedIdentityCredential") || it.eq_ignore_ascii_case("prod")
    });
    // Off Azure, a look for a managed identity takes minutes to fail.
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
        let mut kept = self.token.lock().await;
        let fresh = match kept.take().filter(|(_, renewal)| SystemTime::now() < *renewal) {
            Some(fresh) => fresh,
            None => {
                let (limit, scopes) = (self.transfers.timeout(), [self.scope.as_str()]);
                let asked = tokio::time::timeout(limit, self.credential.get_token(&scopes, None));
                let given = asked.await.map_err(|_| stalled(limit))?;
                let given = given.context("Azure gave no token").hint(REMEDY)?;
                (given.token.secret().to_owned(), renewal_time(given.expires_on.into()))
            }
        };
        let (token, _) = kept.insert(fresh);
        request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        Ok(())
    }

    async fn forget(&self) {
        *self.token.lock().await = None;
    }
}
