//! Reads keys from PEM files: those of OpenSSL, and the encrypted ones of cosign.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::aead::Aead;
use crypto_secretbox::{KeyInit, XSalsa20Poly1305};
use kbake_common::error::Advise;
use kbake_common::{fail, small_file, text};
use p256::SecretKey;
use p256::ecdsa::VerifyingKey;
use p256::pkcs8::{DecodePrivateKey, DecodePublicKey};
use pem::Pem;
use serde::{Deserialize, Deserializer};

const PASSWORD: &str = "COSIGN_PASSWORD";
const HOW_TO_MAKE_ONE: &str = "`cosign generate-key-pair` makes a key that kbake can use";
const NOT_P256: &str = "it is not an ECDSA key on the curve P-256";

/// The highest cost of scrypt that cosign writes. It takes 128 MiB of memory.
const MAX_SCRYPT_COST: u32 = 1 << 17;

pub(super) fn read_private(path: &Path) -> Result<SecretKey> {
    let block = read_key_block(path)?;
    let key = match block.tag() {
        "ENCRYPTED SIGSTORE PRIVATE KEY" | "ENCRYPTED COSIGN PRIVATE KEY" => {
            SecretKey::from_pkcs8_der(&decrypt(block.contents())?).ok()
        }
        tag if tag.starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() => {
            fail!("it is encrypted, and not by cosign";
                "decrypt it with `openssl pkey`; `cosign import-key-pair` can encrypt it again")
        }
        "PUBLIC KEY" => fail!("it is a public key"; "name the private one, such as cosign.key"),
        "EC PRIVATE KEY" => SecretKey::from_sec1_der(block.contents()).ok(),
        _ => SecretKey::from_pkcs8_der(block.contents()).ok(),
    };
    key.context(NOT_P256).hint(HOW_TO_MAKE_ONE)
}

pub(super) fn read_public(path: &Path) -> Result<VerifyingKey> {
    let block = read_key_block(path)?;
    if block.tag().contains("PRIVATE") {
        fail!("it is a private key"; "name the public one, such as cosign.pub");
    }
    VerifyingKey::from_public_key_der(block.contents()).ok().context(NOT_P256)
}

/// The file's first key. `openssl ecparam -genkey` writes a block of parameters before it.
fn read_key_block(path: &Path) -> Result<Pem> {
    let bytes = small_file::read(path)?;
    // The parser's error is dropped, since it can quote a part of the key.
    let blocks = text::decode(&bytes).and_then(|text| pem::parse_many(&*text).ok());
    let key = blocks.into_iter().flatten().find(|block| block.tag().ends_with(" KEY"));
    key.context("it holds no key in PEM format").hint(HOW_TO_MAKE_ONE)
}

/// The content of cosign's PEM block: a NaCl secret box, whose key scrypt derives from a password.
#[derive(Deserialize)]
struct EncryptedKey {
    kdf: KeyDerivation,
    cipher: Cipher,
    #[serde(deserialize_with = "from_base64")]
    ciphertext: Vec<u8>,
}

#[derive(Deserialize)]
struct KeyDerivation {
    params: ScryptParameters,
    #[serde(deserialize_with = "from_base64")]
    salt: Vec<u8>,
}

#[derive(Deserialize)]
struct ScryptParameters {
    #[serde(rename = "N")]
    cost: u32,
    r: u32,
    p: u32,
}

#[derive(Deserialize)]
struct Cipher {
    #[serde(deserialize_with = "from_base64")]
    nonce: Vec<u8>,
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// Decrypts a key of cosign's with the password in the environment, which may be empty.
fn decrypt(content: &[u8]) -> Result<Vec<u8>> {
    let EncryptedKey { kdf, cipher, ciphertext } =
        serde_json::from_slice(content).context("the encrypted key is damaged")?;
    let nonce = <[u8; 24]>::try_from(cipher.nonce).ok().context("the key's nonce is damaged")?;
    let ScryptParameters { cost, r, p } = kdf.params;
    ensure!(
        cost.is_power_of_two() && cost <= MAX_SCRYPT_COST && (r, p) == (8, 1),
        "the key's scrypt parameters are not among those that cosign uses"
    );

    let password = std::env::var_os(PASSWORD).unwrap_or_default().into_vec();
    let mut box_key = [0; 32];
    let parameters = scrypt::Params::new(cost.ilog2() as u8, r, p, box_key.len());
    let derived = parameters.ok().and_then(|parameters| {
        scrypt::scrypt(&password, &kdf.salt, &parameters, &mut box_key).ok()
    });
    derived.context("scrypt refuses the key's parameters")?;

    match XSalsa20Poly1305::new(&box_key.into()).decrypt(&nonce.into(), &*ciphertext) {
        Ok(key) => Ok(key),
        Err(_) if password.is_empty() => fail!("it needs a password"; "set {PASSWORD}"),
        Err(_) => fail!("the password does not decrypt it"; "check {PASSWORD}"),
    }
}
