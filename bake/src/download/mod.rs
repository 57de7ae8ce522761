//! Downloads into the cache: resumed, checked, and with the host's logins.

mod checksum;
mod credentials;
mod downloader;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;

pub(crate) use self::checksum::Checksum;
pub(crate) use self::downloader::Downloader;
