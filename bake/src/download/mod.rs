//! Downloads a bake's inputs into the cache, with the host's logins, and checks them.

mod checksum;
mod client;
mod credentials;
mod downloader;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;

pub(crate) use self::checksum::Checksum;
pub(crate) use self::downloader::Downloader;
