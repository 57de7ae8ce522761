//! Parses the error replies of OpenStack, Google and Azure, and decides which are worth a retry.

use std::fmt;

use anyhow::{Error, Result};
use itertools::Itertools;
use kbake_common::error::{Advise, find};
use kbake_common::http::status_fault;
use kbake_common::retry::Fault;
use reqwest::{Request, Response, StatusCode};
use serde_json::Value;

use crate::net::{Http, header_of, quote};

/// The codes, or starts of messages, that are worth a retry although their status is 400, 403 or 409.
/// They mean a body that was damaged in transit, a rate limit, or a resource that is busy.
const TEMPORARY: [&str; 9] = [
    "Md5Mismatch",
    "Provided contentMD5",
    "Provided MD5 hash",
    "RATE_LIMIT_EXCEEDED",
    "rateLimitExceeded",
    "userRateLimitExceeded",
    "AnotherOperationInProgress",
    "RetryableError",
    "resourceNotReady",
];
const LONGEST_MESSAGE: usize = 600;

/// A reply that is not a success.
#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    /// The service's error code. It is empty if the reply has none.
    pub(crate) code: String,
    message: String,
}

impl Refusal {
    pub(super) async fn read(http: &Http, response: Response, secrets: &[String]) -> Fault {
        let (status, by_status) = (response.status(), status_fault(&response));
        let header_code = header_of(&response, "x-ms-error-code").map(str::to_owned);
        let body = http.read(response, 1 << 20).await.unwrap_or_default();
        let (code, message) = parse(&String::from_utf8_lossy(&body));
        let message = quote(&message, secrets.iter().map(String::as_str));
        let code = quote(&header_code.unwrap_or(code), None);
        let refusal =
            Self { status, code, message: message.chars().take(LONGEST_MESSAGE).collect() };

        // 422 is how Swift says that a body does not match its MD5.
        let is_temporary = status == StatusCode::UNPROCESSABLE_ENTITY
            || TEMPORARY
                .iter()
                .any(|sign| refusal.code == *sign || refusal.message.starts_with(sign));
        let error = Error::new(refusal);
        match status.as_u16() {
            _ if is_temporary => Fault::temporary(error),
            401 => error
                .hint("check the credentials; docs/clouds.md says where kbake finds them")
                .into(),
            403 => {
                error.hint("check the quota, and the permissions that docs/clouds.md lists").into()
            }
            _ => by_status.map(|_| error),
        }
    }

    /// The HTTP status, if `error` was caused by a refusal.
    pub(crate) fn status_of(error: &Error) -> Option<u16> {
        find::<Self>(error).map(|refusal| refusal.status.as_u16())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered {}", self.status)?;
        let mut words = [&self.code, &self.message].into_iter().filter(|it| !it.is_empty());
        words.try_for_each(|words| write!(f, ": {words}"))
    }
}

impl std::error::Error for Refusal {}

/// Lets a caller treat an expected refusal, such as 404, as a normal result.
pub(crate) trait Tolerate<T> {
    /// Turns a refusal with one of `statuses` into `Ok(None)`, and a success into `Ok(Some(_))`.
    fn tolerate(self, statuses: &[u16]) -> Result<Option<T>>;
}

impl<T> Tolerate<T> for Result<T> {
    fn tolerate(self, statuses: &[u16]) -> Result<Option<T>> {
        match self {
            Err(error) if Refusal::status_of(&error).is_some_and(|it| statuses.contains(&it)) => {
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

/// The tokens in `request`. They are removed from error messages, in case the server echoes them.
pub(super) fn secrets(request: &Request) -> Vec<String> {
    let headers = ["authorization", "x-auth-token"].map(|name| request.headers().get(name));
    let values = headers.into_iter().flatten().filter_map(|value| value.to_str().ok());
    values.filter_map(|value| value.rsplit(' ').next()).map(str::to_owned).collect()
}

/// The code and the message of a body in JSON, XML, HTML or plain text.
fn parse(body: &str) -> (String, String) {
    let Ok(json) = serde_json::from_str(body) else {
        let message = body.split_once("<Message>").map_or(body, |(_, rest)| rest);
        return (
            String::new(),
            without_markup(message.split("\nRequestId").next().unwrap_or_default()),
        );
    };
    let code = text_at(&json, "reason").or_else(|| text_at(&json, "code")).unwrap_or_default();
    (code.to_owned(), without_markup(text_at(&json, "message").unwrap_or_default()))
}

/// The outermost text under `key`. Each service wraps its error in an object of another name.
fn text_at<'a>(json: &'a Value, key: &str) -> Option<&'a str> {
    match json {
        Value::Object(fields) => {
            json[key].as_str().or_else(|| fields.values().find_map(|it| text_at(it, key)))
        }
        Value::Array(items) => items.iter().find_map(|it| text_at(it, key)),
        _ => None,
    }
}

/// `text` without its HTML or XML tags, on one line.
fn without_markup(text: &str) -> String {
    let mut pieces = text.split('<');
    let first = pieces.next();
    let rest = pieces.map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    first.into_iter().chain(rest).flat_map(str::split_whitespace).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_services_error_gives_its_code_and_its_words() {
        for (body, code) in [
            (r#"{"itemNotFound": {"code": 404, "message": "No such thing"}}"#, ""),
            (r#"{"message": "No such thing<br /><br />\n\n", "title": "Not Found"}"#, ""),
            (
                r#"{"error": {"code": 404, "message": "No such thing", "errors": [{"reason": "notFound"}]}}"#,
                "notFound",
            ),
            (
                r#"{"error": {"code": "Gone", "message": "No such thing", "details": [{"code": "x"}]}}"#,
                "Gone",
            ),
            ("<Error><Code>X</Code><Message>No such thing\nRequestId:1</Message></Error>", ""),
            ("<html><h1>No such</h1><p>thing</p></html>", ""),
        ] {
            assert_eq!(parse(body), (code.to_owned(), "No such thing".to_owned()), "{body}");
        }
    }
}
