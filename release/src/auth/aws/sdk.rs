//! Runs the SDK's clients on kbake's own connections and credentials, one attempt at a time.

use std::error::Error;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_ebs::primitives::ByteStream;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::{ConnectorError, SdkError};
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::Request;
use reqwest::header::HeaderName;

use super::{Aws, CredentialChoice, Refusal};
use crate::net::Stream;

/// One set of credentials, for any number of the SDK's clients.
#[derive(Clone, derive_more::Debug)]
#[debug("Sdk")]
pub(crate) struct Sdk(Arc<Aws>);

/// An error from kbake's HTTP client. The SDK passes it through boxed, and `Sdk::attempt` unboxes it.
#[derive(Debug, derive_more::Display)]
#[display("the call failed")]
enum AttemptError {
    Fault(Fault),
    Refusal(Refusal),
}

impl Sdk {
    pub(crate) async fn load(
        transfers: &Transfers,
        source: CredentialChoice,
        services: &[&str],
    ) -> Result<Self> {
        let aws = Aws::load(transfers, source).await?;
        for service in services {
            aws.custom_endpoint(service)?;
        }
        Ok(Self(Arc::new(aws)))
    }

    /// The settings for a client in `region`, with no retries or time limits of the SDK's own.
    pub(crate) fn config(&self, region: &str) -> SdkConfig {
        let connector = SharedHttpConnector::new(self.clone());
        let builder = self.0.config.to_builder().region(Region::new(region.to_owned()));
        builder
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .credentials_provider(SharedCredentialsProvider::new(self.clone()))
            .identity_cache(IdentityCache::no_cache())
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build()
    }

    /// Awaits one `send()` of an SDK client. The inner `Err` is an error reply from AWS.
    pub(crate) async fn attempt<T, E: Error + Send + Sync + 'static>(
        &self,
        call: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<Result<T, Refusal>, Fault> {
        let keys = self.0.keyring.current().await?;
        let refusal = match call.await {
            Ok(output) => {
                keys.mark_accepted();
                return Ok(Ok(output));
            }
            Err(error) => match AttemptError::within(error.into_source()) {
                AttemptError::Fault(fault) => return Err(fault),
                AttemptError::Refusal(refusal) => refusal,
            },
        };
        // EC2 answers `RequestExpired` both to a wrong clock and to an expired session.
        let is_session = keys.credentials.session_token().is_some();
        if refusal.is_expiry() || is_session && refusal.code == "RequestExpired" {
            self.0.keyring.replace(&keys).await?;
            return Err(Fault::temporary(anyhow!("the AWS credentials had expired")));
        }
        Ok(Err(refusal))
    }

    async fn exchange(
        &self,
        mut call: HttpRequest,
    ) -> Result<Result<HttpResponse, Refusal>, Fault> {
        let mut request = Request::new(call.method().parse()?, call.uri().parse()?);
        for (name, value) in call.headers() {
            request.headers_mut().append(name.parse::<HeaderName>()?, value.parse()?);
        }
        let body = ByteStream::new(call.take_body()).collect().await?.into_bytes();
        let server = request.url().origin().ascii_serialization();
        let Aws { http, keyring, .. } = &*self.0;
        let response = http.send(request, Some(Stream::of(body))).await.map_err(|fault| {
            fault.map(|error| error.context(format!("a request to {server} failed")))
        })?;
        if !response.status().is_success() {
            let keys = keyring.current().await?;
            return Ok(Err(Refusal::read(http, response, &keys.credentials).await));
        }

        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let mut reply = HttpResponse::new(status.try_into()?, self.0.read(response).await?.into());
        *reply.headers_mut() = headers.try_into()?;
        Ok(Ok(reply))
    }
}

impl Error for AttemptError {}

impl AttemptError {
    /// Finds the error that `Sdk::call` returned inside the SDK's own.
    fn within<E: Error + Send + Sync + 'static>(
        source: Result<Box<dyn Error + Send + Sync>, E>,
    ) -> Self {
        let source = source.unwrap_or_else(Into::into);
        let source = source
            .downcast()
            .map_or_else(|error| error, |error| ConnectorError::into_source(*error));
        match source.downcast() {
            Ok(error) => *error,
            Err(other) => {
                Self::Fault(anyhow!(other).context("cannot make a call or read its reply").into())
            }
        }
    }
}

impl HttpConnector for Sdk {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sdk = self.clone();
        HttpConnectorFuture::new(async move {
            let error = match sdk.exchange(request).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(refusal)) => AttemptError::Refusal(refusal),
                Err(fault) => AttemptError::Fault(fault),
            };
            Err(ConnectorError::other(Box::new(error), None))
        })
    }
}

impl ProvideCredentials for Sdk {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let keys = self.0.keyring.current().await.map_err(CredentialsError::provider_error)?;
            Ok(keys.credentials.clone())
        })
    }
}
