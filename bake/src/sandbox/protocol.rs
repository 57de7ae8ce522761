//! What kbake and its sandbox say to each other, as lines of JSON.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Answer, Entry};

/// The first argument of the process that makes the namespaces.
pub(super) const UNSHARE: &str = "__sandbox";
/// The first argument of its child, which is the first process in them.
pub(super) const SERVE: &str = "__sandbox-init";
/// The first argument of a process that becomes a host program, and dies with kbake.
pub(super) const TETHER: &str = "__tethered";
/// The id of the answer that nothing asked for: the namespaces exist, or why not.
pub(super) const GREETING: u64 = 0;

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) id: u64,
    pub(super) tree: PathBuf,
    pub(super) call: Call,
}

/// [`super::Root`] says what each does.
#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Start,
    Create { capacity: u64 },
    Lend { source: PathBuf, path: PathBuf, loan: Loan },
    Place { entries: Vec<Entry> },
    Inflate { deb: PathBuf, path: PathBuf },
    UnpackDeb { deb: PathBuf },
    Unpack { tar: PathBuf },
    Pack { tar: PathBuf },
    Run { command: Vec<String>, variables: Vec<(String, String)>, capture: bool },
    Read { path: PathBuf },
    Clamp { time: i64 },
    Usage,
}

/// How something outside a tree is made to appear in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Loan {
    /// A folder of the host and what is mounted below it, to read.
    HostFolder,
    /// Another tree, without its `/proc` and the like.
    Tree,
    /// A file of the host, to write.
    File,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// A line that a command printed.
    Output(String),
    Answer {
        id: u64,
        answer: Answer,
    },
}
