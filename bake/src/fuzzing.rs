//! The fuzzer's way to this crate's private parsers. It is free to change.

use crate::debian::fuzzing as debian;
use crate::download::fuzzing as download;

/// Has the parser that the first byte chooses read the rest, and panics if it breaks its rule.
pub fn parse(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let text = &*String::from_utf8_lossy(bytes);
    match choice {
        b'v' => debian::versions(text),
        b'r' => debian::relations(text),
        b'p' => debian::paragraphs(text),
        b'd' => debian::package_file(bytes),
        b's' => debian::sources(text),
        b'l' => download::logins(text),
        b'c' => download::checksums(bytes),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_keeps_its_rule() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/seeds/debian");
        let seeds = Vec::from_iter(fs_err::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
        assert!(!seeds.is_empty());
        seeds.iter().for_each(|seed| super::parse(&fs_err::read(seed).unwrap()));
    }
}
