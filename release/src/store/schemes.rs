//! The kinds of object store, by the scheme of their addresses.

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::Store;
use crate::net::Link;

/// Connects to a bucket, and to a prefix in it that has no slash at either end.
type Connect = for<'a> fn(&'a Link, &'a str, &'a str) -> BoxFuture<'a, Result<Box<dyn Store>>>;

const SCHEMES: &[(&str, Connect)] = &[
    #[cfg(feature = "aws")]
    ("s3", super::s3::connect),
];

/// How to reach a store of `scheme`, if this kbake has that kind.
pub(super) fn find(scheme: &str) -> Option<Connect> {
    SCHEMES.iter().find(|(name, _)| *name == scheme).map(|(_, connect)| *connect)
}
