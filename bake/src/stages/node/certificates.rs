//! The user's CA certificates, in the form that `update-ca-certificates` wants.

use std::path::PathBuf;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::{reject, small_file};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::data::to_text;

const TAG: &str = "CERTIFICATE";

/// The path and text of one PEM file for each certificate. Anything else in a file, such as a private key, stays out.
pub(super) fn read(paths: &[PathBuf]) -> Result<Vec<(String, String)>> {
    let mut entries = Vec::new();
    for path in paths {
        let bytes = small_file::read(path).invalid()?;
        let text = to_text(&bytes, path.display()).unwrap_or_default();
        let mut blocks = vec![Pem::new(TAG, bytes)];
        blocks.extend(pem::parse_many(text).unwrap_or_default());
        // Keep only certificates. In DER, one is a sequence that starts with another sequence,
        // while a key or PKCS #12 file starts with an integer.
        blocks.retain(|block| {
            block.tag() == TAG && matches!(block.contents(), [0x30, 0x82, _, _, 0x30, ..])
        });
        if blocks.is_empty() {
            reject!("{} holds no certificate", path.display(); "give a PEM or DER file, as `openssl x509` writes");
        }
        entries.extend(blocks.iter().map(|block| {
            let name = &Digest::of(block.contents()).hex()[..16];
            let text =
                pem::encode_config(block, EncodeConfig::new().set_line_ending(LineEnding::LF));
            (format!("/usr/local/share/ca-certificates/kbake-{name}.crt"), text)
        }));
    }
    Ok(entries)
}
