//! YAML and JSON as trees that know where in the text each node stands.

mod compare;
mod lenient;
mod node;
mod parse;
mod text;

pub(crate) use self::compare::{IntendedChange, confirm};
pub(crate) use self::node::{Entry, Kind, Node, Style};
pub(crate) use self::parse::{MAX_DEPTH, parse};
pub(crate) use self::text::{
    Offsets, Splice, insert_entry, line_break, line_end, line_start, pieces, splice,
};
