//! The expected checksum of a download, from a checksum file or from the user.

use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::{fail, reject, text};
use serde::Serialize;
use url::Url;

/// What a download must hash to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub(crate) struct Checksum {
    /// In lower case. Its length tells the algorithm.
    pub(super) hex: String,
}

impl Checksum {
    /// Finds the checksum of `name` in a `file` of bare hex, or of lines as `sha256sum` writes them.
    pub(crate) fn parse(file: &[u8], name: &str) -> Option<Self> {
        text::decode(file)?.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let hex = words.next()?.to_lowercase();
            let named = words.next().and_then(|path| path.rsplit(['/', '*']).next());
            let is_hash = matches!(hex::decode(&hex).ok()?.len(), 16 | 20 | 32 | 64);
            (is_hash && named.is_none_or(|named| named == name || named == "-"))
                .then_some(Self { hex })
        })
    }

    /// The digest that the user has stated after a URL, as `#sha256=HEX` or `#sha512=HEX`.
    pub(crate) fn stated_in(url: &Url) -> Result<Option<Self>> {
        let Some(fragment) = url.fragment().map(str::to_lowercase) else { return Ok(None) };
        let (algorithm, hex) = fragment.split_once(['=', ':']).unwrap_or_default();
        match (algorithm, hex::decode(hex).map(|bytes| bytes.len())) {
            ("sha256", Ok(32)) | ("sha512", Ok(64)) => Ok(Some(Self { hex: hex.to_owned() })),
            _ => reject!("the text after # in the URL is not a digest";
                "write URL#sha256=HEX, with the 64 digits that `sha256sum` prints"),
        }
    }

    /// Fails unless the file at `path`, whose SHA-256 is `digest`, has this checksum.
    pub(super) fn verify(&self, path: &Path, digest: Digest) -> Result<()> {
        if self.hex == digest.hex() {
            return Ok(());
        }
        let found = self.of_same_kind(fs_err::File::open(path)?)?;
        if found != *self {
            fail!(
                "its hash is {}, and should be {}", found.hex, self.hex;
                "the server's copy is damaged or is being replaced; try later, or use another mirror"
            );
        }
        Ok(())
    }

    /// The checksum of `content` by the same algorithm.
    pub(super) fn of_same_kind(&self, content: impl Read) -> io::Result<Self> {
        let hex = match self.hex.len() / 2 {
            16 => hash::<md5::Md5>(content),
            20 => hash::<sha1::Sha1>(content),
            32 => hash::<sha2::Sha256>(content),
            _ => hash::<sha2::Sha512>(content),
        }?;
        Ok(Self { hex })
    }
}

fn hash<H: sha2::Digest>(mut content: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (H::new(), vec![0; 1 << 18]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MD5_OF_ABC: &str = "900150983cd24fb0d6963f7d28e17f72";

    #[test]
    fn every_published_form_is_read() {
        let other = "0".repeat(32);
        let files = [
            MD5_OF_ABC.to_uppercase(),
            format!("{MD5_OF_ABC}  dist/runc.amd64\r\n"),
            format!(
                "-----BEGIN PGP SIGNED MESSAGE-----\n\n{other}  runc.arm64\n{MD5_OF_ABC} *runc.amd64\n"
            ),
        ];
        for file in files {
            let checksum = Checksum::parse(file.as_bytes(), "runc.amd64").unwrap();
            assert_eq!(checksum.of_same_kind(&b"abc"[..]).unwrap(), checksum, "{file}");
        }
        for file in ["<html>", "", "abcd", &format!("{other}  runc.arm64")] {
            assert_eq!(Checksum::parse(file.as_bytes(), "runc.amd64"), None, "{file}");
        }
    }
}
