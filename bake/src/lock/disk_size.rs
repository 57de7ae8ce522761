//! How large a disk is to be.

use std::str::FromStr;

use anyhow::Context;
use derive_more::Display;
use kbake_common::size::Size;
use serde::{Deserialize, Serialize};

const FIT: &str = "fit";

/// The size that a disk is asked to have. A lock has it as `"fit"`, or as a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
pub enum DiskSize {
    /// The smallest that boots and grows.
    #[display("{FIT}")]
    Fit,
    /// This many bytes.
    #[serde(untagged)]
    #[display("{}", Size(*_0))]
    Bytes(u64),
}

impl FromStr for DiskSize {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if text.trim().eq_ignore_ascii_case(FIT) {
            return Ok(Self::Fit);
        }
        let size = text.parse().ok().map(|Size(bytes)| Self::Bytes(bytes));
        size.context("expected a size such as 8GiB, 1.5GiB or 500MiB, or `fit`")
    }
}
