//! What the sandbox writes to kbake.

use std::io::{self, Write};
use std::process::exit;

use anyhow::Result;
use kbake_common::error::{Advise, Report};
use serde_json::Value;

use crate::host::{LONG_PATH_HINT, is_disk_full};
use crate::sandbox::protocol::{Failure, Full, Message};

/// The C library's messages for `ENOSPC` and `EDQUOT`. Only a command's output shows that it met
/// one.
const NO_ROOM: [&str; 2] = ["No space left on device", "Disk quota exceeded"];

/// Sends the result of the call `id`. A failure also says whether the tree or the host's disk is
/// full.
pub(super) fn answer(id: u64, result: Result<Value>, is_tree_full: impl FnOnce() -> bool) {
    let describe = |error: anyhow::Error| {
        let said = format!("{error:#}");
        let is_too_long = said.contains("File name too long");
        let error = if is_too_long { error.hint(LONG_PATH_HINT) } else { error };
        let lacks_room = is_disk_full(&error) || NO_ROOM.iter().any(|words| said.contains(words));
        let full =
            if is_tree_full() { Some(Full::Tree) } else { lacks_room.then_some(Full::HostDisk) };
        Failure { report: Report::from(&error), full }
    };
    send(&Message::Answer { id, answer: result.map_err(describe) });
}

pub(super) fn send(message: &Message) {
    let line = serde_json::to_string(message).expect("messages are plain data");
    if writeln!(io::stdout().lock(), "{line}").is_err() {
        exit(1);
    }
}
