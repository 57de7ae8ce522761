//! OpenPGP signatures on a `Release`.
//!
//! The pgp crate checks the mathematics. Expiry, revocation, key flags, subkey bindings and the
//! strength of the hash are checked here.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use kbake_common::error::Advise;
use kbake_common::fail;
use kbake_common::text::decode_lossy;
use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::crypto::public_key::PublicKeyAlgorithm;
use pgp::packet::{Signature, SignatureType, SignatureVersion, SubpacketData};
use pgp::ser::Serialize;
use pgp::types::{KeyDetails, Tag, VerifyingKey};

use crate::setting_names::MIRROR;

/// When a key must be valid for its signature to count.
#[derive(Debug, Clone, Copy)]
pub(super) enum Validity {
    /// The key must have been valid when it signed, and must still be valid at this time.
    At(Timestamp),
    /// The key need only have been valid when it signed. This is the rule for an archived suite.
    WhenSigned,
}

/// Why the apt of a node might refuse a signature that is good enough for the bake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Objection {
    /// It uses this feature, which gpgv takes and Sequoia's sqv refuses.
    Outdated(&'static str),
    /// The key or the signature has expired since.
    Expired,
}

/// The keys that may sign one repository.
#[derive(Debug, Clone, Default)]
pub(crate) struct Keyring(Vec<SignedPublicKey>);

impl Keyring {
    /// Adds the keys of a binary or armoured file.
    pub(super) fn add(&mut self, file: &[u8]) -> Result<()> {
        let keys = read_all(file).context("it is not an OpenPGP public key");
        self.0.extend(keys.hint("export the key with `gpg --export` or `gpg --export --armor`")?);
        Ok(())
    }

    /// Adds the one key of `file` that has `fingerprint`.
    pub(super) fn add_pinned(&mut self, file: &[u8], fingerprint: &str) -> Result<()> {
        let mut offered = Self::default();
        offered.add(file)?;
        let wanted = fingerprint.replace(' ', "").to_uppercase();
        let names: Vec<_> = offered.0.iter().map(name).collect();
        let Some(position) = names.iter().position(|name| *name == wanted) else {
            fail!(
                "it holds the key {}, not {wanted}", names.join(", ");
                "if its owner has announced a new key, put that fingerprint in the recipe"
            );
        };
        self.0.push(offered.0.swap_remove(position));
        Ok(())
    }

    /// Returns the keys in binary form, which every version of apt can read.
    pub(super) fn export(&self) -> Result<Vec<u8>> {
        Ok(self.0.iter().map(Serialize::to_bytes).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Checks an `InRelease` and returns the text that was signed, and nothing else of the file.
    pub(super) fn verify_inline(
        &self,
        file: &[u8],
        validity: Validity,
    ) -> Result<(String, Option<Objection>)> {
        let (message, _) =
            CleartextSignedMessage::from_armor(file).context("it is not a signed message").hint(
                format!("a proxy may have answered in the mirror's place; try another {MIRROR}"),
            )?;
        let text = message.signed_text();
        let objection = self.verify(message.signatures(), text.as_bytes(), validity)?;
        Ok((text.replace("\r\n", "\n"), objection))
    }

    /// Checks a `Release` against its `Release.gpg`.
    pub(super) fn verify_detached(
        &self,
        data: &[u8],
        file: &[u8],
        validity: Validity,
    ) -> Result<Option<Objection>> {
        let signatures = read_all::<DetachedSignature>(file).context("its signature is damaged")?;
        let signatures: Vec<_> = signatures.into_iter().map(|it| it.signature).collect();
        self.verify(&signatures, data, validity)
    }

    /// Succeeds if any one signature is good, because archives also sign with keys that kbake
    /// lacks. Returns the objection to the best of them.
    fn verify(
        &self,
        signatures: &[Signature],
        data: &[u8],
        validity: Validity,
    ) -> Result<Option<Objection>> {
        let (mut faults, mut objections) = (Vec::new(), Vec::new());
        for signature in signatures {
            let check = |validity| {
                let signed = Signed { signature, data, validity };
                self.0.iter().find_map(|key| signed.check_certificate(key))
            };
            let has_expired = || {
                matches!(validity, Validity::WhenSigned)
                    && !matches!(check(Validity::At(Timestamp::now())), Some(Ok(_)))
            };
            match check(validity) {
                Some(Ok(_)) if has_expired() => objections.push(Objection::Expired),
                Some(Ok(Some(objection))) => objections.push(objection),
                Some(Ok(None)) => return Ok(None),
                Some(Err(fault)) => faults.push(format!("{}: {fault}", issuer(signature))),
                None => faults.push(format!("{}: not a key of the recipe", issuer(signature))),
            }
        }
        if !objections.is_empty() {
            return Ok(objections.into_iter().min());
        }
        fail!(
            "it has no good signature\n{}", faults.join("\n");
            "try another {MIRROR}, or check the repository's keys in the recipe; \
             an expired key counts only with `archived = true`"
        )
    }
}

/// Reads packets, or any number of armoured blocks with any text between them.
fn read_all<T: Deserializable>(file: &[u8]) -> Result<Vec<T>> {
    let text = decode_lossy(file);
    let mut items = Vec::new();
    for (start, _) in text.match_indices("-----BEGIN PGP ") {
        items.extend(T::from_string_many(&text[start..])?.0.collect::<Result<Vec<_>, _>>()?);
    }
    if items.is_empty() {
        items = T::from_bytes_many(file)?.collect::<Result<_, _>>()?;
    }
    ensure!(!items.is_empty(), "it is empty");
    Ok(items)
}

fn name(key: &impl KeyDetails) -> String {
    hex::encode_upper(key.fingerprint().as_bytes())
}

fn issuer(signature: &Signature) -> String {
    let fingerprint = signature.issuer_fingerprint().first().map(|it| it.as_bytes());
    let id = signature.issuer_key_id().first().map(|&id| id.as_ref());
    hex::encode_upper(fingerprint.or(id).unwrap_or_default())
}

struct Signed<'a> {
    signature: &'a Signature,
    data: &'a [u8],
    validity: Validity,
}

impl Signed<'_> {
    /// Checks the signature against one key and its subkeys. Returns `None` if none of them made
    /// it.
    fn check_certificate(
        &self,
        certificate: &SignedPublicKey,
    ) -> Option<Result<Option<Objection>>> {
        let primary = &certificate.primary_key;
        let subkey = certificate.public_subkeys.iter().find(|subkey| self.names(&subkey.key));
        if subkey.is_none() && !self.names(primary) {
            return None;
        }
        let check = || {
            let details = &certificate.details;
            let mut revocations = details.revocation_signatures.iter();
            ensure!(revocations.all(|it| it.verify_key(primary).is_err()), "the key is revoked");
            let self_signatures = details.users.iter().flat_map(|user| {
                user.signatures.iter().filter(|it| {
                    it.typ() != Some(SignatureType::CertRevocation)
                        && it.verify_certification(primary, Tag::UserId, &user.id).is_ok()
                })
            });
            let own = newest(self_signatures)?;
            self.check_lifetime(primary, own)?;
            let Some(subkey) = subkey else {
                self.check_signer(primary, own)?;
                return Ok(self.objection(primary, &[own]));
            };

            let genuine = |it: &&Signature| it.verify_subkey_binding(primary, &subkey.key).is_ok();
            let bindings = || subkey.signatures.iter().filter(genuine);
            let revoked = bindings().any(|it| it.typ() == Some(SignatureType::SubkeyRevocation));
            ensure!(!revoked, "the key is revoked");
            let binding = newest(bindings())?;
            // RFC 9580, 10.1.5: without this, anyone could claim another's subkey as their own.
            let consent = binding.embedded_signature();
            let consent = consent.map(|it| it.verify_primary_key_binding(&subkey.key, primary));
            ensure!(matches!(consent, Some(Ok(()))), "the subkey is not bound to its key");
            self.check_lifetime(&subkey.key, binding)?;
            self.check_signer(&subkey.key, binding)?;
            Ok(self.objection(&subkey.key, &[own, binding]))
        };
        Some(check())
    }

    /// What Debian's policy for sqv, /usr/share/apt/default-sequoia.config, holds against the
    /// signature of `key`, or against the `bindings` that make that key valid.
    fn objection(&self, key: &impl KeyDetails, bindings: &[&Signature]) -> Option<Objection> {
        const RSA_2048_BYTES: usize = 256;
        let is_weak = match key.algorithm() {
            PublicKeyAlgorithm::RSA => key.public_params().write_len() < RSA_2048_BYTES,
            other => other == PublicKeyAlgorithm::DSA,
        };
        let has_sha1 = bindings.iter().any(|it| it.hash_alg() == Some(HashAlgorithm::Sha1));
        let features = [
            (is_weak, "a DSA key or a short RSA key"),
            (has_sha1, "a key that is self-signed with SHA-1"),
            (self.signature.version() == SignatureVersion::V3, "a signature of OpenPGP version 3"),
        ];
        features
            .into_iter()
            .find_map(|(is_used, name)| is_used.then_some(Objection::Outdated(name)))
    }

    fn names(&self, key: &impl KeyDetails) -> bool {
        self.signature.issuer_fingerprint().contains(&&key.fingerprint())
            || self.signature.issuer_key_id().contains(&&key.legacy_key_id())
    }

    fn signed_at(&self) -> Result<i64> {
        Ok(self.signature.created().context("the signature has no date")?.as_secs().into())
    }

    /// The time up to which the key and the signature must be valid, in seconds since 1970.
    fn horizon(&self) -> Result<i64> {
        Ok(match self.validity {
            Validity::At(now) => now.as_second().max(self.signed_at()?),
            Validity::WhenSigned => self.signed_at()?,
        })
    }

    fn check_lifetime(&self, key: &impl KeyDetails, binding: &Signature) -> Result<()> {
        let created = i64::from(key.created_at().as_secs());
        ensure!(created <= self.signed_at()?, "the signature is older than the key");
        if let Some(lifetime) = binding.key_expiration_time().and_then(|it| it.as_secs()) {
            let end = created + i64::from(lifetime);
            ensure!(self.horizon()? < end, "the key expired at {}", Timestamp::from_second(end)?);
        }
        Ok(())
    }

    fn check_signer(&self, key: &impl VerifyingKey, binding: &Signature) -> Result<()> {
        use HashAlgorithm::{Sha3_256, Sha3_512, Sha256, Sha384, Sha512};

        let mut subpackets = binding.config().into_iter().flat_map(|it| it.hashed_subpackets());
        let has_flags = subpackets.any(|it| matches!(it.data, SubpacketData::KeyFlags(_)));
        ensure!(!has_flags || binding.key_flags().sign(), "the key is not meant for signing");
        let hash = self.signature.hash_alg();
        let strong = matches!(hash, Some(Sha256 | Sha384 | Sha512 | Sha3_256 | Sha3_512));
        ensure!(strong, "the signature's hash is weaker than SHA-256");
        if let Some(lifetime) =
            self.signature.signature_expiration_time().and_then(|it| it.as_secs())
        {
            let end = self.signed_at()? + i64::from(lifetime);
            ensure!(self.horizon()? < end, "the signature has expired");
        }
        let checked = self.signature.verify(key, self.data);
        checked.map_err(|_| anyhow!("bad signature: the file was changed after it was signed"))
    }
}

/// The newest of a key's self-signatures, which is the one that counts.
fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Result<&'a Signature> {
    let newest = signatures.max_by_key(|signature| signature.created().map(|at| at.as_secs()));
    newest.context("the key has no valid self-signature")
}
