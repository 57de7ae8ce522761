//! Signs a container image in its registry as cosign 3 does: with a bundle that is an OCI referrer.

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use serde_json::json;

use super::bundle::MEDIA_TYPE;
use super::key::{PublicKey, SigningKey};
use super::statement::{Resource, Statement};
use crate::registry::Registries;

/// The predicate of a statement that only says "I sign this image".
const PREDICATE_TYPE: &str = "https://sigstore.dev/cosign/sign/v1";

impl Registries {
    /// Signs `image`, which must name its digest, unless `key` has signed it already.
    pub async fn sign(&self, image: &Reference, key: &SigningKey) -> Result<()> {
        let sign = async {
            let digest = image.digest();
            let digest =
                digest.context("only an image that is named by its digest has a signature")?;
            if self.is_signed(image, digest, key.public_key()).await? {
                return Ok(());
            }
            // The subject has no name, so that the signature also holds for a copy elsewhere.
            let subject = Resource::new("", digest);
            let statement = Statement::new(vec![subject], PREDICATE_TYPE, json!({}));
            let bundle = key.sign_statement(&statement).await?;
            let annotations = json!({
                "dev.sigstore.bundle.content": "dsse-envelope",
                "dev.sigstore.bundle.predicateType": PREDICATE_TYPE,
            });
            self.attach(image, MEDIA_TYPE, bundle.as_bytes(), annotations).await
        };
        sign.await.with_context(|| format!("cannot sign {image}"))
    }

    async fn is_signed(&self, image: &Reference, digest: Digest, key: &PublicKey) -> Result<bool> {
        let bundles = self.attachments(image, digest, MEDIA_TYPE).await?;
        let mut statements = bundles.iter().flat_map(|bundle| key.signed_statement(digest, bundle));
        Ok(statements.any(|statement| statement.predicate_type == PREDICATE_TYPE))
    }
}
