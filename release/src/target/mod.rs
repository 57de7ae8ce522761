//! Where a disk becomes a machine image.
//!
//! The order of publishing, the rule for pointers, the choice of what to prune and kbake's labels
//! are the same for every cloud. A cloud's folder supplies only its calls.
//!
//! | file | has | a cloud supplies |
//! |---|---|---|
//! | [`publish`] | import or adopt, copy, share, sweep | a [`Target`](interface::Target) for each region |
//! | [`pointer`](mod@pointer) | when a pointer may move | a [`PointerSlot`](pointer::PointerSlot) |
//! | [`prune_rules`] | which images may go | a [`Candidate`](prune_rules::Candidate) for each image |

pub(crate) mod ec2;
mod interface;
mod label;
mod pointer;
mod prune_rules;
mod publish;
mod state;
mod wait;

pub use self::prune_rules::{Fate, Prune};
pub use self::state::State;
