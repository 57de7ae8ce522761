//! Writes and verifies Sigstore bundles of version 0.3, which hold either the signature of a file
//! or a signed statement.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::digest::Digest;
use serde_json::{Value, json};

use super::key::{PublicKey, SigningKey};
use super::statement::Statement;

pub(super) const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";

impl SigningKey {
    /// The bundle that `cosign verify-blob` accepts for a file with `content`.
    pub async fn sign_file(&self, content: &[u8]) -> Result<String> {
        let digest = BASE64_STANDARD.encode(Digest::of(content).as_bytes());
        let signature = json!({
            "messageDigest": { "algorithm": "SHA2_256", "digest": digest },
            "signature": BASE64_STANDARD.encode(self.sign(content).await?),
        });
        self.bundle("messageSignature", signature)
    }

    /// The bundle that `cosign verify-blob-attestation` accepts for each subject of `statement`.
    pub async fn sign_statement(&self, statement: &Statement) -> Result<String> {
        let payload = serde_json::to_vec(statement)?;
        let signature = self.sign(&envelope_message(&payload)).await?;
        let envelope = json!({
            "payloadType": STATEMENT_TYPE,
            "payload": BASE64_STANDARD.encode(payload),
            "signatures": [{ "sig": BASE64_STANDARD.encode(signature) }],
        });
        self.bundle("dsseEnvelope", envelope)
    }

    fn bundle(&self, field: &str, content: Value) -> Result<String> {
        let hint = BASE64_STANDARD.encode(self.public_key().fingerprint()?.as_bytes());
        let bundle = json!({
            "mediaType": MEDIA_TYPE,
            "verificationMaterial": { "publicKey": { "hint": hint } },
            field: content,
        });
        Ok(format!("{bundle}\n"))
    }
}

impl PublicKey {
    /// Fails unless `bundle` holds this key's signature of a file with `content`.
    pub fn verify_file(&self, content: &[u8], bundle: &[u8]) -> Result<()> {
        let signature = decode(&parse(bundle)?, "/messageSignature/signature")?;
        ensure!(is_signature_of(content, bundle), "the file has changed since it was signed");
        self.verify(content, &signature)
    }

    /// Fails unless `bundle` holds a statement about the artifact `subject` that this key has signed.
    pub fn verify_statement(&self, subject: Digest, bundle: &[u8]) -> Result<()> {
        self.signed_statement(subject, bundle).map(drop)
    }

    pub(super) fn signed_statement(&self, subject: Digest, bundle: &[u8]) -> Result<Statement> {
        let bundle = parse(bundle)?;
        let payload = decode(&bundle, "/dsseEnvelope/payload")?;
        let signature = decode(&bundle, "/dsseEnvelope/signatures/0/sig")?;
        let is_statement = bundle["dsseEnvelope"]["payloadType"] == STATEMENT_TYPE;
        ensure!(is_statement, "the bundle holds no in-toto statement");
        self.verify(&envelope_message(&payload), &signature)?;
        let statement: Statement =
            serde_json::from_slice(&payload).context("the signed statement is malformed")?;
        ensure!(statement.is_about(subject), "the signed statement is not about {subject}");
        Ok(statement)
    }
}

/// Whether `bundle` claims to be the signature of a file with `content`. It verifies nothing.
pub fn is_signature_of(content: &[u8], bundle: &[u8]) -> bool {
    let claimed =
        parse(bundle).and_then(|bundle| decode(&bundle, "/messageSignature/messageDigest/digest"));
    claimed.is_ok_and(|claimed| claimed == Digest::of(content).as_bytes())
}

/// The bytes that the signature of a DSSE envelope covers: its "pre-authentication encoding".
fn envelope_message(payload: &[u8]) -> Vec<u8> {
    let header = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len());
    [header.as_bytes(), payload].concat()
}

fn parse(bundle: &[u8]) -> Result<Value> {
    serde_json::from_slice(bundle).context("the signature is not a Sigstore bundle")
}

/// The bytes of the base64 field at the JSON `pointer`.
fn decode(bundle: &Value, pointer: &str) -> Result<Vec<u8>> {
    let text = bundle.pointer(pointer).and_then(Value::as_str);
    let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.with_context(|| format!("the Sigstore bundle has no valid {pointer}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signing::Resource;

    fn key(seed: u8) -> SigningKey {
        SigningKey::in_memory(p256::SecretKey::from_slice(&[seed; 32]).unwrap())
    }

    #[tokio::test]
    async fn a_file_verifies_only_unchanged_and_with_its_own_key() {
        let bundle = key(1).sign_file(b"release").await.unwrap();
        let verify = |seed, content: &str, bundle: &str| {
            let verified =
                key(seed).public_key().verify_file(content.as_bytes(), bundle.as_bytes());
            verified.map_err(|error| error.to_string())
        };
        assert_eq!(verify(1, "release", &bundle), Ok(()));
        assert!(verify(1, "other", &bundle).unwrap_err().contains("has changed"));
        assert!(verify(2, "release", &bundle).unwrap_err().contains("another key"));
        assert!(verify(1, "release", "{}").is_err());

        // The digest in a bundle is not signed, so changing it along with the file must not help.
        let [old, new] =
            ["release", "other"].map(|it| BASE64_STANDARD.encode(Digest::of(it).as_bytes()));
        assert!(verify(1, "other", &bundle.replace(&old, &new)).is_err());
    }

    #[tokio::test]
    async fn a_statement_verifies_only_unchanged_and_for_its_subjects() {
        let (subject, other) = (Digest::of("release"), Digest::of("other"));
        let about = |digest| Statement::new(vec![Resource::new("a", digest)], "urn:a", json!({}));
        let bundle = key(1).sign_statement(&about(subject)).await.unwrap();
        let verifies = |seed, digest, bundle: &str| {
            key(seed).public_key().verify_statement(digest, bundle.as_bytes()).is_ok()
        };
        assert!(verifies(1, subject, &bundle));
        assert!(!verifies(1, other, &bundle) && !verifies(2, subject, &bundle));

        let [old, new] = [subject, other]
            .map(|digest| BASE64_STANDARD.encode(serde_json::to_vec(&about(digest)).unwrap()));
        assert!(!verifies(1, other, &bundle.replace(&old, &new)));
    }
}
