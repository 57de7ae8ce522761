//! What a bake reads from archives and from the host's apt. The first byte chooses the parser.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kbake_bake::fuzzing::parse(input));
