//! A registry's error replies: which are worth another attempt, and what to tell the user.

use anyhow::anyhow;
use kbake_common::error::Advise;
use kbake_common::http::status_fault;
use kbake_common::retry::Fault;
use oci_distribution::errors::{OciEnvelope, OciErrorCode};
use reqwest::Response;

use crate::net::{Http, quote};

pub(super) const IMMUTABLE: &str =
    "let this tag move in the registry's settings, or delete the image that has it";

/// Turns an error reply into a fault with a remedy. `login_advice` is the remedy for 401 and 403.
pub(super) async fn refusal(
    http: &Http,
    response: Response,
    secrets: &[String],
    login_advice: &str,
) -> Fault {
    let (status, fault) = (response.status().as_u16(), status_fault(&response));
    // Only an OCI error is shown, since a CDN's error page can repeat a signed URL.
    let body = http.read(response, 1 << 20).await.unwrap_or_default();
    let envelope = serde_json::from_slice::<OciEnvelope>(&body).ok();
    let first = envelope.and_then(|envelope| envelope.errors.into_iter().next());

    // ECR, Harbor and Artifact Registry each have a status and a code of their own for this.
    let is_immutable = String::from_utf8_lossy(&body).to_lowercase().contains("immutab");

    let fault = fault.map(|error| {
        let error = match &first {
            Some(first) => {
                anyhow!("{error}: {}", quote(&first.message, secrets.iter().map(String::as_str)))
            }
            None => error,
        };
        match (status, first.as_ref().map(|first| &first.code)) {
            _ if is_immutable => error.hint(IMMUTABLE),
            (429, _) => error.hint(
                "the registry limits pulls; wait, or run `docker login` for a larger allowance",
            ),
            (413, _) => error.hint("raise the limit on a request's size in the registry's proxy, such as nginx's client_max_body_size"),
            (401 | 403, _) => error.hint(login_advice),
            (_, Some(OciErrorCode::NameUnknown)) => {
                error.hint("check the repository's name; some registries need it created first")
            }
            (_, Some(OciErrorCode::ManifestUnknown)) => error.hint("check the name and the tag"),
            _ => error,
        }
    });
    match (fault, first.map(|first| first.code)) {
        // kbake checks each blob as it sends it, so it was damaged on the way or the session was lost.
        (
            Fault::Permanent(error),
            Some(
                OciErrorCode::DigestInvalid
                | OciErrorCode::BlobUploadInvalid
                | OciErrorCode::BlobUploadUnknown,
            ),
        ) => Fault::temporary(error),
        (fault, _) => fault,
    }
}
