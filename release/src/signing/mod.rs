//! Signs files, statements and container images with an ECDSA P-256 key, and verifies them.
//!
//! Each signature is a Sigstore bundle, which cosign verifies with the public key alone. Nothing is
//! sent to a certificate authority or a transparency log.

mod bundle;
mod image;
mod key;
mod key_file;
#[cfg(feature = "aws")]
mod kms;
mod statement;

pub use self::bundle::is_signature_of;
pub use self::key::{KeyLocation, PublicKey, SigningKey};
pub use self::statement::{Resource, Statement};
