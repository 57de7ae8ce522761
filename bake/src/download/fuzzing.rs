//! Fuzz checks for the parsers of checksum files and logins.

use super::Checksum;
use super::credentials::Credentials;

pub(crate) fn checksums(bytes: &[u8]) {
    if let Some(checksum) = Checksum::parse(bytes, "runc") {
        assert_eq!(checksum.of_same_kind(&b""[..]).unwrap().hex.len(), checksum.hex.len());
    }
}

/// A login must never go to a host that its file does not name. Nothing is sent.
pub(crate) fn logins(text: &str) {
    let apt = tempfile::tempdir().unwrap();
    fs_err::write(apt.path().join("auth.conf"), text).unwrap();
    let credentials = Credentials::load(apt.path(), None);
    if credentials.find(&"https://a.example/debian/pool".parse().unwrap()).is_some() {
        assert!(text.replace(['\t', '\r'], "").to_lowercase().contains("a.example"));
    }
}
