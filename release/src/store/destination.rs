//! Where an upload goes, as users write it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use derive_more::Display;
use kbake_common::transfers::Transfers;
use url::Url;

use super::encryption::Encryption;
use super::folder::Folder;
use super::{Store, schemes};

/// A folder, or `SCHEME://BUCKET/PREFIX` with the scheme `s3`, `gs`, `az` or `swift`.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub struct Destination(Target);

#[derive(Debug, Clone, PartialEq, Eq, Display)]
enum Target {
    #[display("{}", _0.display())]
    Folder(PathBuf),
    /// The prefix has no slash at either end.
    #[display("{scheme}://{bucket}/{prefix}")]
    Bucket { scheme: String, bucket: String, prefix: String, encryption: Option<Encryption> },
}

impl Destination {
    /// Connects to the store. The caller must then call [`Store::survey`].
    pub(crate) async fn connect(&self, transfers: &Transfers) -> Result<Box<dyn Store>> {
        match &self.0 {
            Target::Folder(path) => Ok(Box::new(Folder(path.clone()))),
            Target::Bucket { scheme, bucket, prefix, encryption } => {
                let connect = schemes::find(scheme).expect("no other scheme is read");
                connect(transfers, bucket, prefix, encryption.as_ref()).await
            }
        }
    }

    /// Whether it is in S3, or in a store that speaks its protocol.
    pub fn is_s3(&self) -> bool {
        matches!(&self.0, Target::Bucket { scheme, .. } if scheme == "s3")
    }

    /// Asks for `wanted` in each write, if the destination [is in S3](Self::is_s3).
    pub fn encrypt_with(&mut self, wanted: Encryption) {
        if self.is_s3()
            && let Target::Bucket { encryption, .. } = &mut self.0
        {
            *encryption = Some(wanted);
        }
    }

    /// Its path, if it is a folder.
    pub fn folder(&self) -> Option<&Path> {
        match &self.0 {
            Target::Folder(path) => Some(path),
            Target::Bucket { .. } => None,
        }
    }

    /// The destination that lies at the relative path `key` below this one.
    pub fn join(&self, key: &str) -> Self {
        let mut target = self.0.clone();
        match &mut target {
            Target::Folder(path) => path.push(key),
            Target::Bucket { prefix, .. } => {
                *prefix = format!("{prefix}/{key}").trim_start_matches('/').to_owned();
            }
        }
        Self(target)
    }

    /// The path or address of `key`.
    pub fn locate(&self, key: &str) -> String {
        self.join(key).to_string()
    }
}

impl FromStr for Destination {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "it is empty");
        let lower = text.to_ascii_lowercase();
        let start = lower.split_once(':').map(|(start, _)| start);
        let known = schemes::FEATURES.into_iter().find(|(scheme, _)| Some(*scheme) == start);
        let target = match lower.split_once("://").map(|(scheme, _)| scheme) {
            Some(scheme) if schemes::find(scheme).is_some() => {
                bucket(scheme, &text[scheme.len() + "://".len()..])?
            }
            Some(_) if let Some((scheme, feature)) = known => bail!(
                "this kbake was built without the `{feature}` feature; install a default build for {scheme}://"
            ),
            Some("file") => {
                let path = Url::parse(text).ok().and_then(|url| url.to_file_path().ok());
                Target::Folder(path.context("write file:///PATH, or just the path")?)
            }
            Some(scheme) => bail!(
                "kbake does not upload to {scheme}://; name a folder, gs://, az://, swift:// or s3://BUCKET/PREFIX, \
                 with the address of another S3 than Amazon's in AWS_ENDPOINT_URL"
            ),
            None if let Some((scheme, _)) = known => {
                bail!("write {scheme}://BUCKET/PREFIX, with two slashes")
            }
            // scp and rsync read a colon before the first slash in this way too.
            None if start.is_some_and(|start| !start.contains('/')) => {
                bail!(
                    "it looks like HOST:PATH, and kbake does not upload over SSH; for a local folder of this name, start it with ./"
                )
            }
            None => Target::Folder(text.into()),
        };
        Ok(Self(target))
    }
}

/// Reads `BUCKET/PREFIX`, which is not a URL: as in the AWS CLI, `%`, `?` and `#` are just text.
fn bucket(scheme: &str, text: &str) -> Result<Target> {
    let (bucket, prefix) = text.split_once('/').unwrap_or((text, ""));
    let plain = |c: char| c.is_ascii_alphanumeric();
    // Azure serves a static web site from this one.
    let is_web = (scheme, bucket) == ("az", "$web");
    ensure!(
        is_web
            || bucket.starts_with(plain) && bucket.chars().all(|c| plain(c) || "._-".contains(c)),
        "a bucket's name is letters, digits, dots and dashes; a host belongs in {}",
        if scheme == "s3" { "AWS_ENDPOINT_URL" } else { "the cloud's own settings" }
    );
    let prefix = prefix.strip_suffix('/').unwrap_or(prefix);
    // An empty segment is most often a shell variable that was not set.
    ensure!(
        text.len() <= bucket.len() + 1 || is_key(prefix),
        "the prefix has a control character, or a segment that is empty, `.` or `..`"
    );
    Ok(Target::Bucket {
        scheme: scheme.to_owned(),
        bucket: bucket.to_owned(),
        prefix: prefix.to_owned(),
        encryption: None,
    })
}

/// Whether `text` is a relative path that means the same in every store.
pub(crate) fn is_key(text: &str) -> bool {
    !text.contains(char::is_control) && !text.split('/').any(|it| matches!(it, "" | "." | ".."))
}

#[cfg(all(test, feature = "aws"))]
mod tests {
    use super::*;

    #[test]
    fn destinations_are_read_as_text() {
        for (text, shown) in [
            ("S3://bucket", "s3://bucket/"),
            ("s3://bucket/a b+%20?#/", "s3://bucket/a b+%20?#"),
            ("file:///srv/a%20b", "/srv/a b"),
            ("out/a:b", "out/a:b"),
        ] {
            assert_eq!(text.parse::<Destination>().unwrap().to_string(), shown);
        }
        let mistakes =
            ["", "s3://", "s3:/b", "s3://b//", "s3://b/a//c", "s3://b/..", "s3://h:9000/b"];
        for text in mistakes.into_iter().chain([
            "ftp://b",
            "gs:/b",
            "deploy@host:/srv",
            "host:srv",
            "https://me:secret@host/b",
        ]) {
            assert!(!text.parse::<Destination>().unwrap_err().to_string().contains("secret"));
        }
    }
}
