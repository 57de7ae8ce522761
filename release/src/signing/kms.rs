//! Signs with a key that stays in AWS KMS.

use anyhow::{Context, Result};
use aws_sdk_kms::Client;
use aws_sdk_kms::operation::sign::builders::SignFluentBuilder;
use aws_sdk_kms::primitives::Blob;
use aws_sdk_kms::types::{KeyUsageType, MessageType, SigningAlgorithmSpec};
use kbake_common::digest::Digest;
use kbake_common::reject;
use kbake_common::transfers::Transfers;
use p256::ecdsa::VerifyingKey;
use p256::pkcs8::DecodePublicKey;

use crate::auth::aws::{CredentialChoice, Sdk};

/// The longest message that KMS hashes itself. Of a longer one, it takes the digest.
const LONGEST_RAW_MESSAGE: usize = 4096;

pub(super) struct KmsKey {
    arn: String,
    client: Client,
    sdk: Sdk,
    transfers: Transfers,
}

impl KmsKey {
    /// Returns the key and its public half, after checking that the credentials may sign with it.
    pub(super) async fn open(
        arn: &str,
        region: &str,
        transfers: &Transfers,
    ) -> Result<(Self, VerifyingKey)> {
        let credentials = CredentialChoice { profile: None, region: Some(region.to_owned()) };
        let sdk = Sdk::load(transfers, credentials, &["KMS"]).await?;
        let client = Client::new(&sdk.config(region));
        let key = Self { arn: arn.to_owned(), client, sdk, transfers: transfers.clone() };
        let public = key.public_key().await?;
        key.check_permission().await?;
        Ok((key, public))
    }

    async fn public_key(&self) -> Result<VerifyingKey> {
        let attempt = || async {
            let call = Box::pin(self.client.get_public_key().key_id(&self.arn).send());
            self.sdk.attempt(call).await?.map_err(|refusal| refusal.into_fault("kms:GetPublicKey"))
        };
        let reply = self.transfers.retry(attempt).await?;
        let der = reply.public_key().map_or(&[][..], Blob::as_ref);
        match VerifyingKey::from_public_key_der(der) {
            Ok(key) if reply.key_usage() == Some(&KeyUsageType::SignVerify) => Ok(key),
            _ => reject!("it is not a signing key on the curve P-256";
                "create one with the key spec ECC_NIST_P256 and the usage SIGN_VERIFY"),
        }
    }

    async fn check_permission(&self) -> Result<()> {
        let attempt = || async {
            let call = Box::pin(self.sign_call(b"kbake").dry_run(true).send());
            match self.sdk.attempt(call).await? {
                // KMS reports the success of a dry run as this error.
                Err(refusal) if refusal.code != "DryRunOperationException" => {
                    Err(refusal.into_fault("kms:Sign"))
                }
                _ => Ok(()),
            }
        };
        self.transfers.retry(attempt).await
    }

    /// Returns the signature of `message` in DER.
    pub(super) async fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let attempt = || async {
            let call = Box::pin(self.sign_call(message).send());
            self.sdk.attempt(call).await?.map_err(|refusal| refusal.into_fault("kms:Sign"))
        };
        let reply = self.transfers.retry(attempt).await?;
        Ok(reply.signature.context("KMS's reply holds no signature")?.into_inner())
    }

    fn sign_call(&self, message: &[u8]) -> SignFluentBuilder {
        let call = self.client.sign().key_id(&self.arn);
        let call = call.signing_algorithm(SigningAlgorithmSpec::EcdsaSha256);
        if message.len() <= LONGEST_RAW_MESSAGE {
            call.message_type(MessageType::Raw).message(Blob::new(message))
        } else {
            let digest = Digest::of(message);
            call.message_type(MessageType::Digest).message(Blob::new(*digest.as_bytes()))
        }
    }
}
