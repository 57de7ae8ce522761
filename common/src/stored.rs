//! Reads the JSON files that kbake stores. Each has its format's version under `format`.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::Advise;
use crate::{reject, small_file, text};

/// Parses the `bytes` of the file `name`. `newest` is the latest format that this kbake knows, and
/// `remedy` is the hint to give if the file is damaged.
pub fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    name: impl Display,
    newest: u32,
    remedy: &str,
) -> Result<T> {
    refuse_newer(bytes, &name, newest)?;
    from_json(bytes)
        .with_context(|| format!("{name} is damaged, or is another kind of file"))
        .hint(remedy)
        .invalid()
}

/// Like [`parse`], for the file at `path`. `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path, newest: u32, remedy: &str) -> Result<Option<T>> {
    match small_file::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => parse(&bytes?, path.display(), newest, remedy).map(Some),
    }
}

/// Fails if the file's format is later than `newest`. It ignores every other fault of the file.
pub fn refuse_newer(bytes: &[u8], name: impl Display, newest: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }

    match from_json(bytes) {
        Ok(Header { format }) if format > newest => {
            reject!("{name} has format {format}, which is newer than this kbake"; "upgrade kbake")
        }
        _ => Ok(()),
    }
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(serde_json::from_str(&text::decode(bytes).context("it is not text")?)?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::error::Report;

    #[test]
    fn a_newer_file_is_told_from_a_damaged_one() {
        let read = |text: &str| {
            let parsed = parse::<BTreeMap<String, u32>>(text.as_bytes(), "file", 2, "restore it");
            parsed.map(|file| file["format"]).map_err(|error| Report::from(&error).hints)
        };
        assert_eq!(read("\u{feff}{\"format\": 2}\r\n"), Ok(2));
        assert_eq!(read(r#"{"format": 3, "new": []}"#), Err(vec!["upgrade kbake".into()]));
        assert_eq!(read(r#"{"format": 2, "new": []}"#), Err(vec!["restore it".into()]));
    }
}
