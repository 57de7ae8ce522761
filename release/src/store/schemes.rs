//! The kinds of object store, by the scheme of their addresses.

use anyhow::Result;
use futures_util::future::BoxFuture;
use kbake_common::transfers::Transfers;

use super::{Encryption, Store};

/// Connects to a bucket, and to a prefix in it that has no slash at either end.
///
/// Only S3 is ever given an encryption.
type Connect = for<'a> fn(
    &'a Transfers,
    &'a str,
    &'a str,
    Option<&'a Encryption>,
) -> BoxFuture<'a, Result<Box<dyn Store>>>;

const SCHEMES: &[(&str, Connect)] = &[
    #[cfg(feature = "azure")]
    ("az", super::rest::connect::<super::azure::Container>),
    #[cfg(feature = "gce")]
    ("gs", super::rest::connect::<super::gcs::Bucket>),
    #[cfg(feature = "aws")]
    ("s3", super::s3::connect),
    #[cfg(feature = "openstack")]
    ("swift", super::rest::connect::<super::swift::Container>),
];

/// Each scheme that a full build has, and its cargo feature.
pub(super) const FEATURES: [(&str, &str); 4] =
    [("az", "azure"), ("gs", "gce"), ("s3", "aws"), ("swift", "openstack")];

/// How to reach a store of `scheme`, if this kbake has that kind.
pub(super) fn find(scheme: &str) -> Option<Connect> {
    SCHEMES.iter().find(|(name, _)| *name == scheme).map(|(_, connect)| *connect)
}
