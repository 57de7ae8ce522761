//! The example in a verb's help.

use crate::options::cloud::Cloud;

pub(super) fn example<C: Cloud>(words: &[&str]) -> String {
    format!("Example:\n  kbake {} {}", C::NAME, words.join(" "))
}
