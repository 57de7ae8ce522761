//! Turns a file's bytes into text.

use std::borrow::Cow;

/// The text without its byte order mark, if it is UTF-8, or UTF-16 with such a mark.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// The same for a file that is passed on to programs which read only UTF-8.
pub fn decode_utf8(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
    (!is_malformed).then_some(text)
}
