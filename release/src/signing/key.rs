//! The key that signs, in a file or in AWS KMS, and the public key that verifies.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use derive_more::Display;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::transfers::Transfers;
use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::EncodePublicKey;

use super::key_file;
#[cfg(feature = "aws")]
use super::kms::KmsKey;

/// Where a signing key is, written as for cosign's `--key`.
#[derive(Debug, Clone, Display)]
pub enum KeyLocation {
    /// A PEM file, which cosign may have encrypted.
    #[display("{}", _0.display())]
    File(PathBuf),
    /// A key of AWS KMS.
    #[display("awskms:///{arn}")]
    Kms {
        /// The ARN of the key or of its alias.
        arn: String,
        /// The region that the ARN names.
        region: String,
    },
}

impl FromStr for KeyLocation {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let arn = text.strip_prefix("awskms:///").unwrap_or_default();
        match arn.split(':').collect::<Vec<_>>()[..] {
            ["arn", _, "kms", region, _, _] if !region.is_empty() => {
                Ok(Self::Kms { arn: arn.to_owned(), region: region.to_owned() })
            }
            _ if text.contains("://") || text.starts_with("arn:") => {
                bail!("expected a file, or awskms:///arn:aws:kms:REGION:ACCOUNT:key/ID")
            }
            _ => Ok(Self::File(text.into())),
        }
    }
}

/// A key that has been read, or that KMS has agreed to sign with.
pub struct SigningKey {
    private: PrivateKey,
    public: PublicKey,
}

enum PrivateKey {
    InMemory(p256::ecdsa::SigningKey),
    #[cfg(feature = "aws")]
    Kms(Box<KmsKey>),
}

impl SigningKey {
    /// Fails unless the key at `location` can sign.
    #[cfg_attr(not(feature = "aws"), expect(unused_variables, reason = "only KMS is remote"))]
    pub async fn open(location: &KeyLocation, transfers: &Transfers) -> Result<Self> {
        let opened = match location {
            KeyLocation::File(path) => key_file::read_private(path).map(Self::in_memory).invalid(),
            #[cfg(feature = "aws")]
            KeyLocation::Kms { arn, region } => {
                KmsKey::open(arn, region, transfers).await.map(|(key, public)| Self {
                    private: PrivateKey::Kms(key.into()),
                    public: PublicKey(public),
                })
            }
            #[cfg(not(feature = "aws"))]
            KeyLocation::Kms { .. } => Err(anyhow::anyhow!("this kbake was built without AWS"))
                .hint("use a key file, or build kbake with the feature `aws`")
                .invalid(),
        };
        opened.with_context(|| format!("cannot sign with {location}"))
    }

    pub(super) fn in_memory(secret: p256::SecretKey) -> Self {
        let public = PublicKey(secret.public_key().into());
        Self { private: PrivateKey::InMemory(secret.into()), public }
    }

    /// The key that verifies this key's signatures.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Signs the SHA-256 digest of `message`, and returns the signature in DER.
    pub(super) async fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let signature = match &self.private {
            PrivateKey::InMemory(key) => {
                let signature: Signature = key.sign(message);
                signature.to_der().as_bytes().to_vec()
            }
            #[cfg(feature = "aws")]
            PrivateKey::Kms(key) => key.sign(message).await?,
        };
        // An alias in KMS may have moved to another key since the public key was read.
        let verified = self.public.verify(message, &signature);
        verified.context("the new signature does not verify with the key's own public key")?;
        Ok(signature)
    }
}

/// The public half of a [`SigningKey`].
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    /// Reads a PEM file, such as `cosign.pub`.
    pub fn read(path: &Path) -> Result<Self> {
        let key = key_file::read_public(path).map(Self);
        key.with_context(|| format!("cannot verify with {}", path.display())).invalid()
    }

    /// The digest of the key in DER, by which a bundle names it.
    pub(super) fn fingerprint(&self) -> Result<Digest> {
        Ok(Digest::of(self.0.to_public_key_der()?.as_bytes()))
    }

    pub(super) fn verify(&self, message: &[u8], signature: &[u8]) -> Result<()> {
        let verified = Signature::from_der(signature).and_then(|it| self.0.verify(message, &it));
        verified.ok().context("it was signed with another key, or has changed since")
    }
}
