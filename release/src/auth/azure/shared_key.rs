//! Signs a request to Azure Storage with the account's key, which Microsoft's Rust SDK does not support.

use std::collections::BTreeMap;
use std::fmt::Write;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use kbake_common::retry::Fault;
use reqwest::Request;
use reqwest::header::AUTHORIZATION;
use sha2::Sha256;

use crate::net::rest::Signer;

/// Each of these headers has a line in the signed text, in this order, even if the request lacks it.
const SIGNED_HEADERS: [&str; 11] = [
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

pub(super) struct SharedKey {
    pub(super) account: String,
    pub(super) key: Vec<u8>,
}

#[async_trait]
impl Signer for SharedKey {
    async fn sign(&self, request: &mut Request) -> Result<(), Fault> {
        let now = DateTimePrinter::new().timestamp_to_rfc9110_string(&Timestamp::now())?;
        request.headers_mut().insert("x-ms-date", now.parse()?);
        let mac = Hmac::<Sha256>::new_from_slice(&self.key).expect("HMAC takes any key");
        let signature = mac.chain_update(self.text_to_sign(request)?).finalize().into_bytes();
        let value = format!("SharedKey {}:{}", self.account, BASE64_STANDARD.encode(signature));
        request.headers_mut().insert(AUTHORIZATION, value.parse()?);
        Ok(())
    }
}

impl SharedKey {
    fn text_to_sign(&self, request: &Request) -> anyhow::Result<String> {
        let headers =
            request.headers().iter().map(|(name, value)| Ok((name.as_str(), value.to_str()?)));
        let headers = headers.collect::<anyhow::Result<BTreeMap<_, _>>>()?;
        let mut text = format!("{}\n", request.method());
        for name in SIGNED_HEADERS {
            let value =
                headers.get(name).filter(|value| (name, **value) != ("content-length", "0"));
            writeln!(text, "{}", value.unwrap_or(&""))?;
        }
        for (name, value) in headers.iter().filter(|(name, _)| name.starts_with("x-ms-")) {
            writeln!(text, "{name}:{value}")?;
        }
        write!(text, "/{}{}", self.account, request.url().path())?;
        for (name, value) in BTreeMap::from_iter(request.url().query_pairs()) {
            write!(text, "\n{name}:{value}")?;
        }
        Ok(text)
    }
}
