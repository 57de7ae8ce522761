//! AWS's error replies: which are worth another attempt, and what to tell the user of the rest.

use anyhow::anyhow;
use aws_credential_types::Credentials;
use kbake_common::error::Advise;
use kbake_common::http::status_fault;
use kbake_common::retry::Fault;
use reqwest::{Response, StatusCode};
use serde::Deserialize;

use crate::net::{Http, header_of, quote};

/// Codes that come with a status of 200, 400 or 409, and are temporary all the same.
const TEMPORARY: [&str; 14] = [
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestLimitExceeded",
    "RequestThrottledException",
    "RequestTimeout",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "TooManyUpdates",
    "XAmzContentChecksumMismatch",
    "XAmzContentSHA256Mismatch",
];

/// Reasons for which EBS gives a `ValidationException` that is temporary.
const TEMPORARY_REASONS: [&str; 2] = ["CONFLICTING_BLOCK_UPDATE", "WRITE_REQUEST_TIMEOUT"];

/// A reply that is not a success.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    /// AWS's error code, such as `NoSuchBucket`. It is empty in a reply to HEAD.
    pub(crate) code: String,
    /// The bucket's region, if S3's reply names it.
    pub(crate) region: Option<String>,
    message: String,
    /// The `Reason` field with which EBS refines its code.
    reason: String,
    by_status: Fault,
}

/// The body of an error reply: S3's or EC2's XML, or the JSON of newer services.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Body {
    #[serde(alias = "__type")]
    code: String,
    #[serde(alias = "message")]
    message: String,
    region: Option<String>,
    reason: String,
    /// EC2 nests the code and the message in `Errors/Error`.
    errors: Errors,
    /// Auto Scaling nests the code and the message in `Error`.
    error: Option<Box<Body>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Errors {
    error: Vec<Body>,
}

impl Refusal {
    pub(super) async fn read(http: &Http, response: Response, credentials: &Credentials) -> Self {
        let (status, by_status) = (response.status(), status_fault(&response));
        let region = header_of(&response, "x-amz-bucket-region").map(str::to_owned);
        // EBS gives the code in a header alone, as `Code:URL`.
        let kind =
            header_of(&response, "x-amzn-errortype").and_then(|header| header.split(':').next());
        let kind = quote(kind.unwrap_or_default(), None);
        let body = parse(&http.read(response, 1 << 20).await.unwrap_or_default());
        let code = if body.code.is_empty() { kind } else { body.code };
        // Cut off the encoded authorization message that EC2 appends, which only STS can decode.
        let message = body.message.split(" Encoded authorization").next().unwrap_or_default();
        let message = quote(message, credentials.session_token());
        Self {
            status,
            code,
            region: region.or(body.region),
            message,
            reason: body.reason,
            by_status,
        }
    }

    /// The error in the body of a 200, which is how S3 fails after it has begun to answer.
    pub(crate) fn in_body(bytes: &[u8]) -> Option<Self> {
        let Body { code, message, region, reason, .. } = parse(bytes);
        let (status, message) = (StatusCode::OK, quote(&message, None));
        let by_status = anyhow!("the server failed midway").into();
        (!code.is_empty()).then_some(Self { status, code, region, message, reason, by_status })
    }

    /// Whether a write failed because the key, or its multipart upload, has changed since kbake last saw it.
    pub(crate) fn is_overtaken(&self) -> bool {
        let codes = ["InvalidPart", "NoSuchKey", "NoSuchUpload", "PreconditionFailed"];
        self.status == StatusCode::PRECONDITION_FAILED || codes.contains(&self.code.as_str())
    }

    /// Whether a conditional write met another write to its key.
    pub(crate) fn is_conflict(&self) -> bool {
        self.code == "ConditionalRequestConflict"
    }

    /// Whether the code says that another attempt may work, whatever the status says.
    pub(crate) fn is_temporary(&self) -> bool {
        // This is how EBS says that a block's body broke off.
        let broke_off = self.code == "ValidationException"
            && self.message.to_lowercase().contains("read block data");
        broke_off
            || TEMPORARY_REASONS.contains(&self.reason.as_str())
            || TEMPORARY.contains(&self.code.as_str())
    }

    pub(super) fn is_expiry(&self) -> bool {
        self.code.starts_with("ExpiredToken") || self.code == "TokenRefreshRequired"
    }

    /// Whether the server does not know the access key. MinIO also says this of expired credentials.
    pub(super) fn is_unknown_key(&self) -> bool {
        let codes = ["InvalidAccessKeyId", "InvalidToken", "UnrecognizedClientException"];
        codes.iter().any(|code| self.code.starts_with(code))
    }

    /// Explains the refusal of a call that needs the IAM permission `action`.
    pub(crate) fn into_fault(self, action: &str) -> Fault {
        let hint = match self.code.as_str() {
            "NoSuchBucket" => Some("check the bucket's name, or create it".to_owned()),
            "AuthFailure" | "OptInRequired" => Some(
                "check the AWS credentials, and that the account has opted in to the region"
                    .to_owned(),
            ),
            "RequestExpired" | "RequestTimeTooSkewed" => {
                Some("set this machine's clock".to_owned())
            }
            _ if self.status == StatusCode::NOT_IMPLEMENTED => {
                Some("some stores need AWS_REQUEST_CHECKSUM_CALCULATION=when_required".to_owned())
            }
            code if self.is_unknown_key() || code.contains("Signature") => {
                Some("check the AWS credentials: AWS_PROFILE, or the key and its secret".to_owned())
            }
            code if code.starts_with("AccessDenied") || self.status == StatusCode::FORBIDDEN => {
                Some(format!("allow {action} for these AWS credentials"))
            }
            _ => None,
        };
        let is_temporary = self.is_temporary();
        let Self { code, message, by_status, .. } = self;
        let fault = by_status.map(|by_status| {
            let cause = if code.is_empty() { by_status } else { anyhow!("{code}: {message}") };
            hint.into_iter().fold(cause.context(format!("{action} failed")), Advise::hint)
        });
        match fault {
            Fault::Permanent(error) if is_temporary => Fault::temporary(error),
            fault => fault,
        }
    }
}

fn parse(bytes: &[u8]) -> Body {
    let json = serde_json::from_slice(bytes).ok();
    let mut body: Body =
        json.or_else(|| quick_xml::de::from_reader(bytes).ok()).unwrap_or_default();
    let listed = std::mem::take(&mut body.errors.error).into_iter().next();
    if let Some(inner) = listed.or(body.error.take().map(|inner| *inner)) {
        body = inner;
    }
    // JSON services may write `com.amazonaws.ecr#Code`.
    body.code = quote(body.code.rsplit('#').next().unwrap_or_default(), None);
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_found_in_every_dialect_and_not_in_a_result() {
        let fault = |body: &str| {
            Refusal::in_body(body.as_bytes()).map(|refusal| refusal.into_fault("s3:X"))
        };
        let internal = "  \n<Error><Code>InternalError</Code><Message>Again</Message></Error>";
        assert!(matches!(fault(internal), Some(Fault::Temporary { .. })));
        let denied = r#"{"__type":"com.amazon#AccessDeniedException","message":"No"}"#;
        let Some(Fault::Permanent(error)) = fault(denied) else { panic!("it would be retried") };
        assert_eq!(format!("{error:#}"), "s3:X failed: AccessDeniedException: No");
        let ec2 = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
        assert!(matches!(fault(ec2), Some(Fault::Temporary { .. })));
        assert!(fault("<Result><Key>Code</Key></Result>").is_none());
    }
}
