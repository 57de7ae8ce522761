//! A bucket's address, and requests to it.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::http::redact;
use kbake_common::retry::Fault;
use kbake_common::transfers::Transfers;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{Method, Request, Response, StatusCode};
use serde::de::DeserializeOwned;
use url::Url;

use crate::auth::aws::{self, Aws, Call, CredentialChoice, Payload, Refusal};

/// The characters that SigV4 percent-encodes. They include `+`, which S3 would read as a space.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

pub(super) struct Bucket {
    pub(super) aws: Aws,
    name: String,
    region: String,
    endpoint: Option<Url>,
}

/// One call of S3's API.
pub(super) struct Operation<'a> {
    pub(super) method: Method,
    /// Empty for a call on the bucket itself.
    pub(super) key: &'a str,
    pub(super) query: &'a [(&'a str, &'a str)],
    pub(super) headers: HeaderMap,
    pub(super) payload: Option<Payload<'a>>,
}

impl<'a> Operation<'a> {
    pub(super) fn new(method: Method, key: &'a str, query: &'a [(&'a str, &'a str)]) -> Self {
        Self { method, key, query, headers: HeaderMap::new(), payload: None }
    }

    pub(super) fn with(self, headers: HeaderMap, payload: Option<Payload<'a>>) -> Self {
        Self { headers, payload, ..self }
    }
}

impl Bucket {
    pub(super) async fn new(transfers: &Transfers, name: &str) -> Result<Self> {
        let aws = Aws::load(transfers, CredentialChoice::default()).await?;
        let region = aws.config.region().map_or("us-east-1", AsRef::as_ref).to_owned();
        let region = checked_region(region).hint("check AWS_REGION and the profile").invalid()?;
        Ok(Self { endpoint: aws.custom_endpoint("S3")?, aws, name: name.to_owned(), region })
    }

    /// The region that `refusal` places the bucket in, if the request went to another.
    pub(super) fn other_region(&self, refusal: &Refusal) -> Option<String> {
        refusal.region.clone().filter(|region| !region.is_empty() && *region != self.region)
    }

    pub(super) fn move_to(&mut self, region: String) -> Result<()> {
        self.region = checked_region(region)?;
        Ok(())
    }

    /// Signs and sends `call` once. The inner error is S3's refusal.
    pub(super) async fn send(
        &self,
        call: Operation<'_>,
    ) -> Result<Result<Response, Refusal>, Fault> {
        let root = match &self.endpoint {
            Some(endpoint) => format!("{}/{}", redact(endpoint).trim_end_matches('/'), self.name),
            None => {
                let (fips, dual) = (self.aws.config.use_fips(), self.aws.config.use_dual_stack());
                amazon_root(&self.name, &self.region, fips == Some(true), dual == Some(true))
            }
        };
        let mut request = Request::new(call.method, url(&root, call.key, call.query)?);
        *request.headers_mut() = call.headers;
        let (region, payload) = (&self.region, call.payload);
        self.aws.send(Call { service: "s3", region, request, payload }).await
    }

    /// Reads a reply's XML.
    pub(super) async fn parse<T: DeserializeOwned>(&self, response: Response) -> Result<T, Fault> {
        let bytes = self.aws.read(response).await?;
        let parsed = quick_xml::de::from_reader(&bytes[..]).context("the reply is not S3's");
        Ok(parsed.hint("check that AWS_ENDPOINT_URL names the store's API, and not its console")?)
    }
}

/// Takes a 404 as `None`, and any other refusal as the failure of the IAM `action`.
pub(super) fn unless_absent(
    reply: Result<Response, Refusal>,
    action: &str,
) -> Result<Option<Response>, Fault> {
    match reply {
        Err(refusal) if refusal.status == StatusCode::NOT_FOUND => Ok(None),
        reply => reply.map(Some).map_err(|refusal| refusal.into_fault(action)),
    }
}

/// Refuses a region that could not be part of a host name.
fn checked_region(region: String) -> Result<String> {
    let plain = region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    anyhow::ensure!(plain, "{region:?} is not the name of a region");
    Ok(region)
}

fn amazon_root(bucket: &str, region: &str, fips: bool, dual_stack: bool) -> String {
    let service = if fips { "s3-fips" } else { "s3" };
    let stack = if dual_stack { ".dualstack" } else { "" };
    let host = format!("{service}{stack}.{region}.{}", aws::domain(region));
    // A name with a dot would not match Amazon's certificate, and an old name may be no valid host.
    if bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
        format!("https://{bucket}.{host}")
    } else {
        format!("https://{host}/{bucket}")
    }
}

fn url(root: &str, key: &str, query: &[(&str, &str)]) -> Result<Url> {
    let mut url = Url::parse(&format!("{root}/{}", utf8_percent_encode(key, ESCAPED_IN_PATH)))?;
    let pairs =
        query.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)));
    url.set_query(Some(&*Vec::from_iter(pairs).join("&")).filter(|query| !query.is_empty()));
    Ok(url)
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::store::destination::is_key;

    #[test]
    fn amazons_addresses_follow_the_bucket_and_the_partition() {
        let root = |bucket, region| amazon_root(bucket, region, false, false);
        assert_eq!(root("b-1", "eu-west-1"), "https://b-1.s3.eu-west-1.amazonaws.com");
        assert_eq!(root("a.b", "cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
        let strict = amazon_root("b", "us-gov-west-1", true, true);
        assert_eq!(strict, "https://b.s3-fips.dualstack.us-gov-west-1.amazonaws.com");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_key_stays_text_in_a_url(key in r"([ -~é鍵]|%2e|%2F|\.\.){1,12}") {
            prop_assume!(is_key(&key));
            let url = url("http://store.test/b", &key, &[("prefix", &key)]).unwrap();
            let path = percent_decode_str(url.path()).decode_utf8().unwrap();
            prop_assert_eq!(path, format!("/b/{key}"));
            let pairs = Vec::from_iter(url.query_pairs().into_owned());
            prop_assert_eq!(pairs, [("prefix".to_owned(), key)]);
        }
    }
}
