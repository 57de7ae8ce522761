//! The addons benchmark.

pub(crate) fn run() {}
