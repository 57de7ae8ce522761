//! The transfers benchmark.

pub(crate) fn run() {}
