//! Tests of the built binary, in one executable so that they link once and share images.

mod addons;
mod images;
mod support;
mod transfers;
