//! Starts the sandbox's process, and carries calls to it and their answers back.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use kbake_common::architecture::Architecture;
use kbake_common::error::{Advise, Report};
use kbake_common::progress::Progress;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::oneshot;

use super::protocol::{self, Answer, Call, Failure, Full, Message, Request};
use super::{descriptors, ids, rights};
use crate::setting_names::SIZE;

/// The name of the folder where the list of emulators is mounted.
const EMULATORS: &str = "binfmt_misc";

/// The calls that await their answer. `None` once the child has gone.
type Waiting = Arc<Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>>;

#[derive(Clone)]
pub(crate) struct Sandbox(Arc<Connection>);

struct Connection {
    input: tokio::sync::Mutex<ChildStdin>,
    /// The other end of the child's standard output.
    socket: UnixStream,
    waiting: Waiting,
    next_id: AtomicU64,
    mount_point: PathBuf,
    _child: Child,
}

impl Sandbox {
    /// Starts the sandbox. It mounts its trees on the empty folder `mount_point`, unseen from
    /// outside.
    ///
    /// With `may_emulate`, even root gets a user namespace, because binfmt_misc is private only in
    /// one.
    pub(crate) async fn start(
        mount_point: &Path,
        may_emulate: bool,
        progress: Arc<dyn Progress>,
    ) -> Result<Self> {
        let started = Self::spawn(mount_point, may_emulate || !ids::is_root(), progress).await;
        started.context("cannot set up the private namespaces that a bake runs in").map_err(
            |error| {
                if Report::from(&error).hints.is_empty() {
                    error.hint(rights::remedy())
                } else {
                    error
                }
            },
        )
    }

    async fn spawn(
        mount_point: &Path,
        has_user_namespace: bool,
        progress: Arc<dyn Progress>,
    ) -> Result<Self> {
        let (socket, childs_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut child = Command::new("/proc/self/exe")
            .arg(protocol::UNSHARE)
            .args(has_user_namespace.then_some(protocol::USER_NAMESPACE))
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(childs_end))
            // Keep Ctrl-C from reaching the child. Otherwise the user would see dpkg's error and
            // not "interrupted".
            .process_group(0)
            .spawn()?;
        let mut input = child.stdin.take().expect("it is piped");
        let (unshared, answer) = oneshot::channel();
        let waiting = Arc::new(Mutex::new(Some(HashMap::from([(protocol::STARTUP_ID, unshared)]))));
        let output = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
        tokio::spawn(listen(output, waiting.clone(), progress));

        receive::<()>(answer).await?;
        if has_user_namespace {
            ids::map(child.id().context("the sandbox's process has exited")?).await?;
        }
        input.write_all(b"\n").await?;
        let sandbox = Self(Arc::new(Connection {
            input: input.into(),
            socket,
            waiting,
            next_id: AtomicU64::new(protocol::STARTUP_ID + 1),
            mount_point: mount_point.to_owned(),
            _child: child,
        }));
        sandbox.call::<()>(mount_point, Call::Start).await?;
        Ok(sandbox)
    }

    /// Gives the sandbox its own binfmt_misc. Returns false if the kernel does not allow that.
    pub(crate) async fn open_emulators(&self) -> Result<bool> {
        self.call(&self.path_of(EMULATORS), Call::OpenEmulators).await
    }

    /// Registers the host's file `program` as the emulator for `architecture`, in every tree.
    pub(crate) async fn add_emulator(
        &self,
        architecture: Architecture,
        program: PathBuf,
    ) -> Result<()> {
        self.call(&self.path_of(EMULATORS), Call::AddEmulator { architecture, program }).await
    }

    /// Keeps a file of the host open until the sandbox ends.
    pub(crate) async fn hold_open(&self, file: PathBuf) -> Result<()> {
        self.call(&self.0.mount_point, Call::HoldOpen { file }).await
    }

    /// Where the tree called `name` is mounted, as the child sees it.
    pub(super) fn path_of(&self, name: &str) -> PathBuf {
        self.0.mount_point.join(name)
    }

    /// Hands over the open `files` that the next call takes. Only one such call can be under way.
    pub(super) fn hand_over<const N: usize>(&self, files: [OwnedFd; N]) -> Result<()> {
        descriptors::send(&self.0.socket, files)
    }

    /// Sends a call and waits for its answer. Calls run concurrently, each on a thread of the
    /// child.
    pub(super) async fn call<T: DeserializeOwned>(&self, tree: &Path, call: Call) -> Result<T> {
        let id = self.0.next_id.fetch_add(1, Ordering::Relaxed);
        let mut line = serde_json::to_vec(&Request { id, tree: tree.to_owned(), call })?;
        line.push(b'\n');
        let (sender, answer) = oneshot::channel();
        self.0.waiting.lock().as_mut().map(|it| it.insert(id, sender));
        // A write error means that the child has exited, which `receive` reports more clearly.
        let _ = self.0.input.lock().await.write_all(&line).await;
        receive(answer).await
    }
}

async fn receive<T: DeserializeOwned>(answer: oneshot::Receiver<Answer>) -> Result<T> {
    let answer = answer.await.ok().context("the sandbox's process was killed");
    let answer = answer.hint("the machine may have run out of memory; see `dmesg`")?;
    Ok(serde_json::from_value(answer.map_err(rebuild)?)?)
}

/// Turns the child's failure into an error. A full disk becomes an `io::Error`, as callers test for
/// that.
fn rebuild(Failure { report, full }: Failure) -> anyhow::Error {
    match full {
        None => report.into(),
        Some(Full::HostDisk) => {
            let mut causes = report.causes.into_iter().rev();
            let root =
                io::Error::new(io::ErrorKind::StorageFull, causes.next().unwrap_or_default());
            let error = causes.fold(anyhow::Error::from(root), anyhow::Error::context);
            report.hints.into_iter().fold(error, Advise::hint)
        }
        Some(Full::Tree) => {
            anyhow::Error::from(report).context("the image's files do not fit").hint(format!(
                "raise {SIZE}; while it is baked, an image must also fit into free memory and swap"
            ))
        }
    }
}

async fn listen(output: tokio::net::UnixStream, waiting: Waiting, progress: Arc<dyn Progress>) {
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match serde_json::from_str(&line) {
            Ok(Message::Output(line)) => progress.detail(&line),
            Ok(Message::Answer { id, answer }) => {
                let mut waiting = waiting.lock();
                // A caller that has been dropped no longer wants its answer.
                waiting.as_mut().and_then(|it| it.remove(&id)).map(|sender| sender.send(answer));
            }
            Err(_) => break,
        }
    }
    waiting.lock().take();
}
