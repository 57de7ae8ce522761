//! Turns a file's bytes into text.

use std::borrow::Cow;

/// Decodes UTF-8, or UTF-16 with a byte order mark, and drops the mark. `None` if the bytes are
/// neither.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// Like [`decode`], but accepts only UTF-8. It is for files that are passed on to programs that
/// need that.
pub fn decode_utf8(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    (!is_malformed).then_some(text)
}

/// Like [`decode`], but replaces what is not text. It is for files such as PEM, whose comments may
/// be in any encoding.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The value in a file of one line, such as a marker, without a byte order mark or a line end.
pub fn single_value(bytes: &[u8]) -> String {
    decode_lossy(bytes).trim().to_owned()
}
