//! The description of an HTTP request, from which each retry builds the request anew.

use anyhow::{Context, Result};
use bytes::Bytes;
use derive_more::Display;
use kbake_common::http::redact;
use kbake_common::reject;
use reqwest::header::{ACCEPT, CONTENT_LENGTH, HeaderValue};
use reqwest::{Method, Request};
use serde_json::Value;
use url::Url;

use crate::net::{Meter, Stream};

#[derive(Display)]
#[display("{method} {}", redact(url))]
pub(crate) struct Call {
    method: Method,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: Option<Box<dyn Fn() -> Stream + Send + Sync>>,
    pub(super) meter: Meter,
    /// How far the meter advances when the request succeeds.
    pub(super) metered_bytes: u64,
}

impl Call {
    pub(crate) fn new(method: Method, url: Url) -> Self {
        let meter = Meter::silent();
        Self { method, url, headers: Vec::new(), body: None, meter, metered_bytes: 0 }
    }

    pub(crate) fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub(crate) fn post(url: Url) -> Self {
        Self::new(Method::POST, url)
    }

    pub(crate) fn put(url: Url) -> Self {
        Self::new(Method::PUT, url)
    }

    pub(crate) fn delete(url: Url) -> Self {
        Self::new(Method::DELETE, url)
    }

    pub(crate) fn query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    pub(crate) fn query_if(self, name: &str, value: Option<&str>) -> Self {
        value.into_iter().fold(self, |call, value| call.query(name, value))
    }

    /// Sets a header, replacing any earlier one with that name.
    pub(crate) fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub(crate) fn header_if(self, name: &'static str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |call, value| call.header(name, value))
    }

    /// Sets the body. `open` is called once for each attempt.
    pub(crate) fn body(self, open: impl Fn() -> Stream + Send + Sync + 'static) -> Self {
        Self { body: Some(Box::new(open)), ..self }
    }

    pub(crate) fn bytes(self, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        self.body(move || Stream::of(bytes.clone()))
    }

    pub(crate) fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").bytes(body.to_string())
    }

    /// Shows the upload's progress on `meter`, and adds `bytes` to it once the request has succeeded.
    pub(crate) fn metered(self, meter: &Meter, bytes: u64) -> Self {
        Self { meter: meter.clone(), metered_bytes: bytes, ..self }
    }

    pub(super) fn request(&self) -> Result<(Request, Option<Stream>)> {
        let mut request = Request::new(self.method.clone(), self.url.clone());
        let (headers, body) = (request.headers_mut(), self.body.as_ref().map(|open| open()));
        // Without this header, Glance writes its errors in HTML.
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
        for (name, value) in &self.headers {
            let value = value.parse().with_context(|| {
                format!("the value for the header {name} has characters that HTTP does not allow")
            })?;
            headers.insert(*name, value);
        }
        // Google and Azure refuse a POST or a PUT that does not state its length, even if that is 0.
        if body.is_some() || matches!(self.method, Method::POST | Method::PUT) {
            headers.insert(CONTENT_LENGTH, body.as_ref().map_or(0, Stream::size).into());
        }
        Ok((request, body))
    }
}

/// Parses a service's HTTP or HTTPS URL. `source` says where `text` came from, for the error.
pub(crate) fn endpoint(text: &str, source: &str) -> Result<Url> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => reject!("{source} is not the address of a server"; "write it like https://HOST/PATH"),
    }
}

/// Appends `segments` to the path of `base`. Each is escaped, so that it stays one segment.
pub(crate) fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    url.path_segments_mut().expect("an endpoint has a path").pop_if_empty().extend(segments);
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_an_address_and_no_signature_is_shown() {
        let base = endpoint("https://host.test/v1/?sig=secret", "it").unwrap();
        let call = Call::get(below(&base, ["a/b?c#d%20 e"])).query("name", "x&y=z");
        assert_eq!(
            call.url.as_str(),
            "https://host.test/v1/a%2Fb%3Fc%23d%2520%20e?sig=secret&name=x%26y%3Dz"
        );
        assert!(!call.to_string().contains("secret"));
        assert!(endpoint("host.test:5000", "it").is_err());
    }
}
