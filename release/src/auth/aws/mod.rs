//! Signed calls to AWS, or to a server that speaks its protocols.
//!
//! AWS's own crates find the settings and the credentials, and sign. The requests go through
//! [`Http`] and not through the SDK's HTTP client, which has no limit on idle time and hides
//! `Retry-After`. Calls to S3 and ECR are written by hand, and [`Sdk`] carries the SDK's own.

mod chain;
mod keys;
mod refusal;
mod sdk;

use std::time::SystemTime;

use anyhow::{Context, Result};
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use kbake_common::digest::Digest;
use kbake_common::reject;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use reqwest::header::HeaderValue;
use reqwest::{Request, Response};
use url::Url;

pub(crate) use self::chain::CredentialChoice;
use self::chain::{ca_bundle, setting};
use self::keys::Keyring;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::sdk::Sdk;
use crate::net::{Http, Stream};

/// The limit on a reply's size, which is far more than one page of any listing.
const LONGEST_REPLY: u64 = 16 << 20;

/// The user's AWS settings and credentials, and a client that signs with them.
pub(crate) struct Aws {
    pub(crate) config: SdkConfig,
    keyring: Keyring,
    pub(crate) http: Http,
}

/// A request and what its signature covers.
pub(crate) struct Call<'a> {
    /// The service's name in signatures, such as `s3`.
    pub(crate) service: &'static str,
    pub(crate) region: &'a str,
    pub(crate) request: Request,
    pub(crate) payload: Option<Payload<'a>>,
}

/// A request's body.
pub(crate) struct Payload<'a> {
    /// A body that the signature covers, so that the server refuses it if it is damaged. Only S3 accepts an unsigned one.
    pub(crate) digest: Option<Digest>,
    pub(crate) open: Box<dyn Fn() -> Stream + Send + Sync + 'a>,
}

impl Payload<'_> {
    pub(crate) fn of(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { digest: Some(Digest::of(&bytes)), open: Box::new(move || Stream::of(bytes.clone())) }
    }
}

impl Aws {
    /// Reads the environment and the profile, and fails if they lead to no credentials.
    pub(crate) async fn load(transfers: &Transfers, source: CredentialChoice) -> Result<Self> {
        let (config, keyring) = Keyring::load(source).await?;
        let bundle = ca_bundle(&config);
        Ok(Self { config, keyring, http: Http::new(transfers, bundle.as_slice())? })
    }

    /// The endpoint that the user chose for `service`, such as `S3`, or for every service.
    pub(crate) fn custom_endpoint(&self, service: &str) -> Result<Option<Url>> {
        let Some(text) = setting(&self.config, service, "AWS_ENDPOINT_URL", "endpoint_url") else {
            return Ok(None);
        };
        match Url::parse(&text) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) && url.password().is_none() => {
                Ok(Some(url))
            }
            _ => reject!("the AWS endpoint is not a plain http:// or https:// URL";
                "set AWS_ENDPOINT_URL to one such as https://minio.example.com:9000"),
        }
    }

    /// Sends `call`. Credentials that have expired are loaded again, and the call is repeated.
    pub(crate) async fn send(&self, call: Call<'_>) -> Result<Result<Response, Refusal>, Fault> {
        loop {
            let keys = self.keyring.current().await?;
            let request = signed(&call, &keys.credentials)?;
            let body = call.payload.as_ref().map(|payload| (payload.open)());
            let server = request.url().origin().ascii_serialization();
            let response = self.http.send(request, body).await.map_err(|fault| {
                fault.map(|error| error.context(format!("a request to {server} failed")))
            })?;
            if response.status().is_success() {
                keys.mark_accepted();
                return Ok(Ok(response));
            }
            let refusal = Refusal::read(&self.http, response, &keys.credentials).await;
            if !(refusal.is_expiry() || refusal.is_unknown_key() && keys.were_accepted()) {
                return Ok(Err(refusal));
            }
            self.keyring.replace(&keys).await?;
        }
    }

    /// Reads the whole body of a reply that holds XML or JSON.
    pub(crate) async fn read(&self, response: Response) -> Result<Bytes, Fault> {
        self.http.read(response, LONGEST_REPLY).await
    }
}

/// The domain under which a region's partition has its endpoints.
pub(crate) fn domain(region: &str) -> &'static str {
    let domains = [
        ("cn-", "amazonaws.com.cn"),
        ("eu-isoe-", "cloud.adc-e.uk"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
        ("us-isof-", "csp.hci.ic.gov"),
    ];
    let found = domains.into_iter().find(|(start, _)| region.starts_with(start));
    found.map_or("amazonaws.com", |(_, domain)| domain)
}

fn signed(call: &Call<'_>, credentials: &Credentials) -> Result<Request> {
    let mut settings = SigningSettings::default();
    if call.service == "s3" {
        // An object's key is signed exactly as it is sent.
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    let identity = credentials.clone().into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(call.region)
        .name(call.service)
        .time(SystemTime::now())
        .settings(settings)
        .build()?;

    let mut request = call.request.try_clone().context("the request cannot be repeated")?;
    let headers = request.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = match call.payload.as_ref().map(|payload| payload.digest) {
        None => SignableBody::Bytes(&[]),
        Some(None) => SignableBody::UnsignedPayload,
        Some(Some(digest)) => SignableBody::Precomputed(digest.hex()),
    };
    let signable =
        SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
    let (instructions, _) = sign(signable, &params.into())?.into_parts();

    for header in instructions.into_parts().0 {
        let value = HeaderValue::from_str(header.value())
            .context("the AWS credentials hold a character that no header can")?;
        request.headers_mut().insert(header.name(), value);
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_its_own_domain() {
        let regions = ["us-gov-west-1", "cn-north-1", "us-iso-east-1", "us-isob-east-1"];
        let domains = ["amazonaws.com", "amazonaws.com.cn", "c2s.ic.gov", "sc2s.sgov.gov"];
        assert_eq!(regions.map(domain), domains);
    }
}
