//! The flags that ask S3 to encrypt what is uploaded. They have the names of the AWS CLI's.

use anyhow::Result;
use kbake_common::reject;
use kbake_common::setting::Setting;
use kbake_release::{Destination, Encryption};

const SSE: Setting = Setting::new("sse");
const SSE_KMS_KEY_ID: Setting = Setting::new("sse-kms-key-id");

#[derive(clap::Args)]
pub(crate) struct EncryptionOptions {
    /// Ask S3 for this server-side encryption in each write, as some buckets' policies demand
    #[arg(long, value_name = "KIND", value_parser = ["AES256", "aws:kms", "aws:kms:dsse"], ignore_case = true)]
    sse: Option<String>,
    /// Have S3 encrypt with this KMS key, by its id, ARN or alias; the kind is then aws:kms by default
    #[arg(long, value_name = "KEY")]
    sse_kms_key_id: Option<String>,
}

impl EncryptionOptions {
    /// Makes those of `destinations` that are in S3 ask for the encryption.
    pub(crate) fn apply(&self, destinations: &mut [Destination]) -> Result<()> {
        let kms_key = self.sse_kms_key_id.clone();
        let kind = match (self.sse.as_deref().map(str::to_ascii_lowercase), &kms_key) {
            (None, None) => return Ok(()),
            (Some(kind), _) if kind.starts_with("aws:") => kind,
            (None, Some(_)) => "aws:kms".to_owned(),
            (Some(_), None) => "AES256".to_owned(),
            (Some(_), Some(_)) => {
                reject!("AES256 uses S3's own key, and not that of {SSE_KMS_KEY_ID}"; "leave {SSE} out, or make it aws:kms")
            }
        };
        if !destinations.iter().any(Destination::is_s3) {
            reject!("{SSE} and {SSE_KMS_KEY_ID} are for S3, and no destination is there";
                "leave them out; other stores encrypt as their own settings say");
        }
        for destination in destinations {
            destination.encrypt_with(Encryption { kind: kind.clone(), kms_key: kms_key.clone() });
        }
        Ok(())
    }
}
