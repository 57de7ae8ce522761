//! Names and secrets that nobody else has.

use anyhow::Result;

/// 128 random bits, in hex.
pub(crate) fn hex() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(hex::encode(bytes))
}

/// The first 32 digits of `hex` as a UUID of version 4, which is the form that clouds take ids in.
#[cfg(any(feature = "gce", feature = "openstack"))]
pub(crate) fn uuid(hex: &str) -> String {
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32])
}
