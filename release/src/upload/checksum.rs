//! The `.sha256` file beside each file.

use kbake_common::digest::Digest;

pub(super) const SUFFIX: &str = ".sha256";

/// The key of the checksum file for `key`. A checksum file has none of its own.
pub(super) fn key_for(key: &str) -> Option<String> {
    (!key.ends_with(SUFFIX)).then(|| format!("{key}{SUFFIX}"))
}

/// The bare digest with no line end, as on dl.k8s.io, whose users paste it into a longer line.
pub(super) fn render(digest: Digest) -> String {
    digest.hex()
}

/// The digest that a checksum file gives for `key`: bare, or as `sha256sum` or BSD write it.
pub(super) fn parse(bytes: &[u8], key: &str) -> Option<Digest> {
    let text = kbake_common::text::decode_utf8(bytes)?;
    let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let entries = lines.map(parse_line).collect::<Option<Vec<_>>>()?;
    if let [(digest, _)] = entries[..] {
        return Some(digest);
    }
    let is_for_key = |name: &str| name.rsplit('/').next() == key.rsplit('/').next();
    let mut digests =
        entries.into_iter().filter(|(_, name)| is_for_key(name)).map(|(digest, _)| digest);
    digests.next().filter(|first| digests.all(|other| other == *first))
}

fn parse_line(line: &str) -> Option<(Digest, &str)> {
    let (hex, name) = match line.strip_prefix("SHA").and_then(|rest| rest.rsplit_once('=')) {
        Some((head, hex)) => (hex.trim(), head.split_once('(')?.1.rsplit_once(')')?.0),
        None => line.split_once(char::is_whitespace).unwrap_or((line, "")),
    };
    // sha256sum starts the line with a backslash when it has escaped the name.
    let hex = hex.trim_start_matches('\\').trim_start_matches("sha256:");
    Some((Digest::from_hex(hex).ok()?, name.trim_start_matches([' ', '\t', '*'])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf_16_is_refused_since_sha256sum_could_not_read_what_is_published() {
        let text = format!("\u{feff}{}", Digest::of("a").hex());
        assert!(parse(text.as_bytes(), "a").is_some());
        let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(parse(&utf16, "a"), None);
    }

    #[test]
    fn every_common_form_is_read() {
        let (digest, other) = (Digest::of("a"), Digest::of("b").hex());
        let hex = render(digest);
        for text in [
            hex.clone(),
            format!("\u{feff}{}\r\n\r\n", hex.to_uppercase()),
            format!("{hex}  -\n"),
            format!("# made by hand\n{digest}"),
            format!("SHA256 (my file) = {hex}\n"),
            format!("SHA2-256(my file)= {hex}\n"),
            format!("{other}  file\n{hex} *./my file\n"),
        ] {
            assert_eq!(parse(text.as_bytes(), "bin/my file"), Some(digest), "{text}");
        }
        let ambiguous = format!("{hex}  a/my file\n{other}  b/my file");
        for text in ["", "<html>", &hex[1..], &format!("{hex}\n{other}"), &ambiguous] {
            assert_eq!(parse(text.as_bytes(), "bin/my file"), None, "{text}");
        }
    }
}
