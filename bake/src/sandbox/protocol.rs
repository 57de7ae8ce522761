//! What kbake and its sandbox say to each other, as lines of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Report;
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::ext4;

/// The first argument of the process that makes the namespaces.
pub(super) const UNSHARE: &str = "__sandbox";
/// The second argument of that process, if it is to create a user namespace too.
pub(super) const USER_NAMESPACE: &str = "own-users";
/// The first argument of the process that serves calls, which is PID 1 in the new namespaces.
pub(super) const SERVE: &str = "__sandbox-init";
/// The id of the child's first message, which says whether it could create the namespaces.
pub(super) const STARTUP_ID: u64 = 0;

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) id: u64,
    pub(super) tree: PathBuf,
    pub(super) call: Call,
}

/// A request to the sandbox. The methods of [`super::Root`] and [`super::Sandbox`] describe each.
#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Start,
    OpenEmulators,
    AddEmulator { architecture: Architecture, program: PathBuf },
    HoldOpen { file: PathBuf },
    Create { capacity: u64 },
    Bind { source: PathBuf, path: PathBuf, kind: BindMount },
    Place { entries: Vec<Entry> },
    Inflate { deb: PathBuf, path: PathBuf },
    UnpackDeb { deb: PathBuf },
    Unpack { tar: PathBuf },
    UnpackStream,
    Pack { tar: PathBuf, for_cache: bool },
    Run { command: Vec<String>, variables: Vec<(String, String)>, capture: bool },
    Interact { command: Vec<String>, variables: Vec<(String, String)> },
    Conceal { secrets: Vec<Secret> },
    CheckNoSecret,
    Read { path: PathBuf },
    Stamps,
    Software,
    PublicDigests { files: BTreeSet<String> },
    Clamp { time: i64 },
    Measure { folder: PathBuf, grafts: Vec<ext4::Graft> },
    FillExt4 { folder: PathBuf, disk: PathBuf, job: ext4::Job },
}

/// Bytes that must appear in no output and in no file of the image.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secret {
    /// What messages call it.
    pub(crate) name: String,
    #[serde(with = "hex")]
    pub(crate) content: Vec<u8>,
}

/// The path of each regular file, with its inode and the time at which that last changed.
pub(super) type Stamps = BTreeMap<String, (u64, i64, i64)>;

/// Each file's digest by its path. A file that other users cannot read has none, as it may be secret.
pub(crate) type PublicDigests = BTreeMap<String, Option<Digest>>;

/// How something outside a tree is made to appear in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum BindMount {
    /// A folder of the host and what is mounted below it, to read.
    HostFolder,
    /// Another tree, without its `/proc` and the like.
    Tree,
    /// A file of the host, to write.
    File,
}

pub(super) type Answer = Result<serde_json::Value, Failure>;

/// An error on its way to the parent.
#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    pub(super) report: Report,
    /// What is full, if that caused the error.
    pub(super) full: Option<Full>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Full {
    Tree,
    HostDisk,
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
