//! Keeps secrets out of what commands print, and finds copies of them in a tree.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Context, Result};
use kbake_common::fail;

use super::survey::{name_in_image, walk};
use crate::host::XattrReader;
use crate::sandbox::Secret;
use crate::unpack::compression::decompress;

/// The shortest part of a secret that is masked. Masking too much costs little.
const SHORTEST_MASKED: usize = 4;
/// The shortest part of a secret that counts as a copy. A shorter one is likely there by chance.
const SHORTEST_COPY: usize = 16;

/// A word with one of these in it labels the next word as a credential.
const LABELS: [&str; 7] = ["auth", "basic", "bearer", "key", "pass", "secret", "token"];
/// The shortest word that counts as a copy if it has such a label.
const SHORTEST_CREDENTIAL: usize = 8;

static CONCEALED: OnceLock<Concealed> = OnceLock::new();

struct Concealed {
    masked: AhoCorasick,
    copies: AhoCorasick,
    /// The name of the secret for each pattern of `copies`.
    names: Vec<String>,
    /// The files as they were before any secret was in the tree.
    innocent: HashSet<(u64, i64, i64)>,
}

pub(super) fn conceal(root: &Path, secrets: &[Secret]) -> Result<()> {
    let concealed = Concealed::new(root, secrets)?;
    CONCEALED.set(concealed).ok().context("the sandbox has its secrets already")
}

/// `bytes` as text, with each part of a secret replaced.
pub(super) fn mask(bytes: &[u8]) -> String {
    CONCEALED.get().map_or_else(|| String::from_utf8_lossy(bytes).into(), |it| it.mask(bytes))
}

pub(super) fn check_none_in(root: &Path) -> Result<()> {
    CONCEALED.get().map_or(Ok(()), |concealed| concealed.check_none_in(root))
}

impl Concealed {
    fn new(root: &Path, secrets: &[Secret]) -> Result<Self> {
        let (mut masked, mut copies, mut names) = (Vec::new(), Vec::new(), Vec::new());
        for Secret { name, content } in secrets {
            masked.extend(parts(content, SHORTEST_MASKED));
            copies.extend(parts(content, SHORTEST_COPY));
            names.resize(copies.len(), name.clone());
        }
        Ok(Self {
            masked: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(masked)?,
            copies: AhoCorasick::new(copies)?,
            names,
            innocent: walk(root)?.iter().map(|(_, metadata)| stamp(metadata)).collect(),
        })
    }

    fn mask(&self, bytes: &[u8]) -> String {
        let mut shown = Vec::new();
        self.masked.replace_all_with_bytes(bytes, &mut shown, |_, _, shown| {
            shown.extend(b"[secret]");
            true
        });
        String::from_utf8_lossy(&shown).into()
    }

    fn check_none_in(&self, root: &Path) -> Result<()> {
        let mut xattrs = XattrReader::new();
        for (path, metadata) in walk(root)? {
            if !self.innocent.contains(&stamp(&metadata))
                && let Some(pattern) = self.find(&path, &metadata, &mut xattrs)?
            {
                let file = self.mask(name_in_image(root, &path).as_bytes());
                fail!(
                    "{file} in the image holds {}, or a line of it", self.names[pattern];
                    "remove the copy before the script ends, or write it to /tmp; if that line is no secret, take it out of the secret's file"
                );
            }
        }
        Ok(())
    }

    /// The first pattern in a file's name, target, attributes or content.
    fn find(
        &self,
        path: &Path,
        file: &Metadata,
        xattrs: &mut XattrReader,
    ) -> Result<Option<usize>> {
        let mut texts = Vec::from_iter(xattrs.read(path)?.into_iter().map(|(_, value)| value));
        texts.extend(path.file_name().map(|name| name.as_encoded_bytes().to_vec()));
        texts.extend(path.read_link().map(|target| target.into_os_string().into_encoded_bytes()));
        let mut found = texts.iter().find_map(|text| self.copies.find(text));
        if found.is_none() && file.is_file() {
            found = self.copies.stream_find_iter(File::open(path)?).next().transpose()?;
        }
        if found.is_none() && file.is_file() {
            // An error here means that the file only starts like a compressed one.
            found = self
                .copies
                .stream_find_iter(decompress(File::open(path)?)?)
                .next()
                .and_then(Result::ok);
        }
        Ok(found.map(|found| found.pattern().as_usize()))
    }
}

fn stamp(file: &Metadata) -> (u64, i64, i64) {
    (file.ino(), file.ctime(), file.ctime_nsec())
}

/// The whole secret, its labelled credentials, and those of its lines, values and words that have at
/// least `shortest` bytes.
fn parts(secret: &[u8], shortest: usize) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    let lines = secret.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    // Every PEM file has the same first and last line.
    for line in lines.filter(|line| !line.starts_with(b"-----")) {
        parts.push(line);
        parts.extend(line.splitn(2, |byte| b"=:".contains(byte)).nth(1).map(unquoted));
    }
    // netrc, JSON, URLs and HTTP headers have a credential as one word among others.
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"\"'=:,@{}".contains(byte);
    let lines = secret.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"-----"));
    let words = lines.flat_map(|line| line.split(is_separator)).filter(|word| !word.is_empty());
    let words = Vec::from_iter(words);
    let is_host_or_path = |word: &[u8]| word.contains(&b'.') || word.contains(&b'/');
    parts.extend(words.iter().filter(|word| !is_label(word) && !is_host_or_path(word)));
    parts.retain(|part| part.len() >= shortest);
    let labelled = words.windows(2).filter(|pair| is_label(pair[0])).map(|pair| pair[1]);
    parts.extend(labelled.filter(|word| word.len() >= shortest.min(SHORTEST_CREDENTIAL)));
    parts.push(secret.trim_ascii());
    parts
}

fn is_label(word: &[u8]) -> bool {
    let word = String::from_utf8_lossy(word).to_lowercase();
    LABELS.iter().any(|label| word.contains(label))
}

fn unquoted(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'"', inner @ .., b'"', b','] | [b'\'', inner @ .., b'\''] => {
            inner
        }
        bare => bare,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const TOKEN: &str = "0123456789abcdefgh";

    fn concealed(root: &Path) -> Concealed {
        let content = format!("USER=admin\r\nTOKEN=\"{TOKEN}\"\r\n").into();
        let pin = Secret { name: "the pin".into(), content: b"x7y\n".into() };
        Concealed::new(root, &[pin, Secret { name: "the login".into(), content }]).unwrap()
    }

    #[test]
    fn each_line_and_value_is_masked() {
        let root = tempfile::tempdir().unwrap();
        let line = format!("+ login admin:{TOKEN} x7y USER=admin");
        assert_eq!(
            concealed(root.path()).mask(line.as_bytes()),
            "+ login [secret]:[secret] [secret] [secret]"
        );
    }

    #[test]
    fn the_credential_in_each_usual_format_counts_and_the_host_does_not() {
        for format in [
            "machine artifacts.example.com login u password X",
            r#"{"user":"u","token":"X"}"#,
            "//artifacts.example.com/:_authToken=X",
            "https://u:X@artifacts.example.com",
            "Authorization: Bearer X",
        ] {
            let secret = format.replace('X', TOKEN);
            let parts = parts(secret.as_bytes(), SHORTEST_COPY);
            assert!(parts.contains(&TOKEN.as_bytes()), "{format}");
            assert!(!parts.contains(&&b"artifacts.example.com"[..]), "{format}");
        }
        assert!(parts(b"PASSWORD=Tr0ub4dor", SHORTEST_COPY).contains(&&b"Tr0ub4dor"[..]));
    }

    #[test]
    fn a_copy_is_found_wherever_a_script_puts_it() {
        for (script, expected) in [
            ("echo admin >a; printf '\\037\\213 no gzip' >b", None),
            ("echo pin=x7y >a", Some("/a in the image holds the pin")),
            ("{ head -c 65530 /dev/zero; echo $0; } >a", Some("/a in the image holds the login")),
            ("echo $0 | gzip >a.gz", Some("/a.gz in")),
            ("ln -s /$0 a", Some("/a in")),
            ("mkdir $0", Some("/[secret] in")),
        ] {
            let root = tempfile::tempdir().unwrap();
            fs_err::write(root.path().join("of-a-package"), "x7y").unwrap();
            let concealed = concealed(root.path());
            Command::new("sh").args(["-c", script, TOKEN]).current_dir(&root).status().unwrap();
            let error = concealed.check_none_in(root.path()).err().map(|error| error.to_string());
            assert_eq!(error.is_some(), expected.is_some(), "{script}: {error:?}");
            assert!(
                error.unwrap_or_default().starts_with(expected.unwrap_or_default()),
                "{script}"
            );
        }
    }
}
