//! HTTP for every store, registry and cloud: single requests under a run's limits, and their bodies.

mod body;
mod http;
mod outages;
mod reader;
mod replies;
#[cfg(feature = "rest-cloud")]
pub(crate) mod rest;
mod sockets;

pub(crate) use self::body::{Meter, Stream};
pub(crate) use self::http::Http;
#[cfg(feature = "aws")]
pub(crate) use self::http::read_authorities;
pub(crate) use self::replies::{damaged, header_of, quote, renewal_time};
