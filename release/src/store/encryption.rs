//! The server-side encryption that a write to S3 can ask for.

/// The encryption that each write asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Encryption {
    /// `AES256`, `aws:kms` or `aws:kms:dsse`.
    pub kind: String,
    /// The KMS key, if it is not the account's default one.
    pub kms_key: Option<String>,
}
