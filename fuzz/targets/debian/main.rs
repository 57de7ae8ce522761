//! What a bake reads from archives and from the host's apt. The first byte chooses the parser.
//!
//! The parsers are included by path, as their crate would bring TLS and OpenPGP into the build.

#![no_main]
#![allow(dead_code, unused_imports)]

mod debian;
mod fetch;
mod surroundings;

use self::surroundings::{compression, data, recipe, settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else { return };
    let text = &*String::from_utf8_lossy(bytes);
    match choice {
        b'v' => debian::versions(text),
        b'r' => debian::relations(text),
        b'p' => debian::paragraphs(text),
        b'd' => debian::package_file(bytes),
        b's' => debian::sources(text),
        b'l' => fetch::logins(text),
        b'c' => fetch::checksums(bytes),
        _ => {}
    }
});
