//! The user's key for signing kernel modules, and its certificate.

use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::{reject, small_file};
use pem::{EncodeConfig, LineEnding, Pem};
use rsa::RsaPrivateKey;
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::der::{AnyRef, Decode, Encode};
use rsa::pkcs8::{DecodePrivateKey, EncodePublicKey};

use crate::sandbox::{Entry, Secret};
use crate::setting_names::{MODULE_CERT, MODULE_KEY};

/// Where a node has the certificate, in the form that `mokutil --import` takes.
const CERTIFICATE_IN_IMAGE: &str = "/usr/share/kbake/module-certificate.der";

pub(crate) struct ModuleKey {
    key: Pem,
    certificate: Pem,
}

impl ModuleKey {
    /// Reads and checks the pair. Without a file for it, the certificate is in the key's file, as
    /// in the kernel's own signing_key.pem.
    pub(crate) fn read(key_file: &Path, certificate_file: Option<&Path>) -> Result<Self> {
        let key_bytes = small_file::read(key_file).invalid()?;
        let key = block(&key_bytes, "PRIVATE KEY");
        // Other kinds of signature have a random part, so no two bakes would be the same.
        let Some((key, rsa)) = key.and_then(|key| rsa_key(&key).map(|rsa| (key, rsa))) else {
            reject!(
                "{} is not an RSA key in PEM format with no passphrase", key_file.display();
                "docs/drivers.md says how to make one for {MODULE_KEY}; `openssl pkey -in FILE` removes a passphrase"
            );
        };
        let certificate = match certificate_file {
            Some(file) => {
                let bytes = small_file::read(file).invalid()?;
                block(&bytes, "CERTIFICATE").unwrap_or_else(|| Pem::new("CERTIFICATE", bytes))
            }
            None => block(&key_bytes, "CERTIFICATE")
                .with_context(|| format!("{} has no certificate", key_file.display()))
                .hint(format!("give the key's certificate with {MODULE_CERT}"))
                .invalid()?,
        };
        if !certifies(certificate.contents(), &rsa) {
            reject!(
                "{} is not the certificate of that key", certificate_file.unwrap_or(key_file).display();
                "give {MODULE_CERT} the certificate that was made with {}, as PEM or DER", key_file.display()
            );
        }
        Ok(Self { key, certificate })
    }

    /// What a lock records. The certificate decides the signatures, and is public.
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(self.certificate.contents())
    }

    pub(crate) fn secret(&self) -> Secret {
        Secret { name: format!("the key of {MODULE_KEY}"), content: encode(&self.key) }
    }

    /// The files that sign-modules.sh reads, and the node's copy of the certificate.
    pub(super) fn files(&self) -> Vec<Entry> {
        vec![
            Entry { mode: Some(0o400), ..Entry::file("/run/kbake/module.key", encode(&self.key)) },
            Entry::file("/run/kbake/module.crt", encode(&self.certificate)),
            Entry::file(CERTIFICATE_IN_IMAGE, self.certificate.contents()),
        ]
    }
}

fn block(file: &[u8], kind: &str) -> Option<Pem> {
    let text = kbake_common::text::decode(file)?;
    pem::parse_many(text.as_bytes()).ok()?.into_iter().find(|block| block.tag().ends_with(kind))
}

fn rsa_key(block: &Pem) -> Option<RsaPrivateKey> {
    let der = block.contents();
    RsaPrivateKey::from_pkcs8_der(der).ok().or_else(|| RsaPrivateKey::from_pkcs1_der(der).ok())
}

/// Whether `der` is one X.509 certificate and nothing more, and its subject has `key`. The node gets
/// these bytes, so no private key must pass.
fn certifies(der: &[u8], key: &RsaPrivateKey) -> bool {
    // RFC 5280, 4.1: these come before the key, with or without a version: the serial number, the
    // algorithm, the issuer, the validity and the subject.
    const FIELDS_BEFORE_KEY: usize = 5;
    let compare = || {
        let parts = Vec::<AnyRef>::from_der(der).ok().filter(|parts| parts.len() == 3)?;
        let (signed, public) =
            (parts[0].to_der().ok()?, key.to_public_key().to_public_key_der().ok()?);
        let fields = Vec::<AnyRef>::from_der(&signed).ok()?;
        let is_key = |field: &AnyRef| field.to_der().is_ok_and(|it| it == public.as_bytes());
        Some(fields.iter().skip(FIELDS_BEFORE_KEY).any(is_key))
    };
    compare().unwrap_or(false)
}

fn encode(block: &Pem) -> Vec<u8> {
    pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF)).into()
}
