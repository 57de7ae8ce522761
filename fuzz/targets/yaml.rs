//! The everyday YAML reader, whose tree must be granit-parser's wherever it answers.

#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../manifests/src/problem.rs"]
mod problem;

#[path = "../../manifests/src/yaml"]
mod yaml {
    mod agreement;
    mod everyday;
    mod node;
    mod parse;
    mod text;

    pub(crate) use self::node::*;
    pub(crate) use self::parse::*;
    pub(crate) use self::text::*;

    libfuzzer_sys::fuzz_target!(|text: &str| {
        if !agreement::agrees(text) {
            _ = parse(text);
        }
    });
}
