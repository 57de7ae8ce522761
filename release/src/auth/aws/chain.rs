//! Finds the user's AWS settings and credentials, as AWS's own tools do.

use anyhow::{Context, Result, anyhow};
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};
use aws_types::service_config::ServiceConfigKey;
use kbake_common::error::Advise;

use crate::net::read_authorities;

/// The region whose STS is asked for a role's credentials, if no setting names one.
const DEFAULT_REGION: &str = "us-east-1";

/// The command line's choice of credentials. What it leaves open comes from the environment.
#[derive(Default)]
pub(crate) struct CredentialChoice {
    pub(crate) profile: Option<String>,
    /// The region whose STS is asked for a role's credentials. They are valid only in its partition.
    pub(crate) region: Option<String>,
}

impl CredentialChoice {
    fn loader(&self) -> ConfigLoader {
        let loader = aws_config::defaults(BehaviorVersion::latest());
        self.profile.iter().fold(loader, ConfigLoader::profile_name)
    }
}

/// Loads the settings and the credentials. It builds new providers each time, because a provider reads the profile's files only once.
pub(super) async fn load(choice: &CredentialChoice) -> Result<(SdkConfig, Credentials)> {
    // First load the settings without credentials, as the credential providers need some of them.
    let settings = choice.loader().no_credentials().region(DEFAULT_REGION).load().await;
    let client = ca_bundle(&settings).map(|path| client_trusting(&path)).transpose()?;

    let mut loader = choice.loader();
    if let Some(client) = &client {
        loader = loader.http_client(client.clone());
    }
    let region = choice.region.clone().map(Region::new);
    if let Some(name) = &choice.profile {
        // The default chain would prefer keys in the environment, even to a profile that was named.
        let settings = ProviderConfig::without_region().with_region(region.clone());
        let settings = client.into_iter().fold(settings, ProviderConfig::with_http_client);
        let provider = ProfileFileCredentialsProvider::builder().configure(&settings);
        loader = loader.credentials_provider(provider.profile_name(name).build());
    }
    let region = RegionProviderChain::first_try(region).or_default_provider();
    let config = loader.region(region.or_else(DEFAULT_REGION)).load().await;

    let provider = config.credentials_provider().context("no AWS credentials were found")?;
    let error = match provider.provide_credentials().await {
        Ok(credentials) => return Ok((config, credentials)),
        Err(CredentialsError::CredentialsNotLoaded(_)) => anyhow!("no AWS credentials were found"),
        Err(error) => anyhow::Error::from(error).context("cannot load the AWS credentials"),
    };
    Err(error.hint(remedy(choice, &config)))
}

fn remedy(choice: &CredentialChoice, config: &SdkConfig) -> String {
    if setting(config, "", "AWS_MFA_SERIAL", "mfa_serial").is_some() {
        return "the profile has mfa_serial, and kbake cannot ask for a code; use a profile with \
                `credential_process = aws configure export-credentials --profile NAME`"
            .to_owned();
    }
    match &choice.profile {
        Some(name) => format!("check the profile {name:?} in ~/.aws/config and ~/.aws/credentials"),
        None => "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".to_owned(),
    }
}

/// The SDK's own HTTP client for STS and SSO, with the user's CA bundle added.
fn client_trusting(bundle: &str) -> Result<SharedHttpClient> {
    let (pem, _) = read_authorities(bundle.as_ref())?;
    let authorities = TrustStore::default().with_pem_certificate(pem);
    let tls = TlsContext::builder().with_trust_store(authorities).build()?;
    Ok(http_client_fn(move |settings, components| {
        let mut connector = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(tls.clone())
            .connector_settings(settings.clone())
            .proxy_config(ProxyConfig::from_env());
        connector.set_sleep_impl(components.sleep_impl());
        SharedHttpConnector::new(connector.build())
    }))
}

/// The path of the CA bundle that the user has configured, if any.
pub(super) fn ca_bundle(config: &SdkConfig) -> Option<String> {
    setting(config, "", "AWS_CA_BUNDLE", "ca_bundle")
}

/// A setting from the environment or the profile, in the order that AWS's tools share.
pub(super) fn setting(
    config: &SdkConfig,
    service: &str,
    variable: &str,
    key: &str,
) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id(service).env(variable).profile(key);
    config.service_config()?.load_config(key.build().ok()?).filter(|value| !value.is_empty())
}
