//! Runs commands and HTTPS requests inside a guest, over a virtio port. That needs neither SSH nor
//! access to the guest's network.
//!
//! overlays/data/verify/agent.py is the other end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use kbake_common::console::plain;
use kbake_common::size::GIB;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot, watch};

use super::seed::Seed;
use crate::data;

/// The port's name in /dev/virtio-ports.
pub(super) const PORT: &str = "kbake";
/// The limit on one reply. The largest replies hold a manifest, and this is four times the limit on
/// those.
const LONGEST_MESSAGE: u64 = GIB;
/// How many of the last lines of a failed command's standard error to show.
const LINES_SHOWN: usize = 15;

/// The host's end of the port. Any number of requests can run at once, and any can be cancelled.
pub(crate) struct Agent {
    requests: mpsc::UnboundedSender<String>,
    waiting: Waiting,
    next_id: AtomicU64,
    boots: watch::Receiver<usize>,
}

/// The callers that are waiting for a reply, by the id of their request.
type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Reply>>>>;

/// A request to a server on the guest's own loopback.
#[derive(Serialize)]
pub(crate) struct Https<'a> {
    pub(crate) port: u16,
    /// The guest's file with the client's certificate and key.
    pub(crate) identity: &'a str,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    /// The request's body: JSON, or empty.
    pub(crate) body: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    /// The id of the request, or 0 for the greeting that the agent sends after each boot.
    id: u64,
    /// The program's exit status or the server's HTTP status. It is negative if there was neither.
    status: i32,
    output: String,
    errors: String,
}

impl Agent {
    /// The entries for cloud-init's `write_files` that start the agent in the guest at each boot.
    pub(crate) fn files() -> [Value; 2] {
        [
            Seed::script("/var/lib/kbake-verify/agent.py", data::text("verify/agent.py")),
            Seed::per_boot_script(data::text("verify/start-agent.sh")),
        ]
    }

    pub(super) fn new(socket: std::os::unix::net::UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(socket)?.into_split();
        let (requests, queue) = mpsc::unbounded_channel();
        let (boot_counter, boots) = watch::channel(0);
        let waiting = Waiting::default();
        tokio::spawn(send(queue, writer));
        tokio::spawn(receive(BufReader::new(reader), waiting.clone(), boot_counter));
        Ok(Self { requests, waiting, next_id: AtomicU64::new(1), boots })
    }

    /// How many times the guest has booted so far.
    pub(crate) fn boots(&self) -> usize {
        *self.boots.borrow()
    }

    /// Waits until the guest has booted `count` times.
    pub(crate) async fn await_boot(&self, count: usize) -> Result<()> {
        let mut boots = self.boots.clone();
        boots.wait_for(|&boots| boots >= count).await.ok().context("the guest has powered off")?;
        Ok(())
    }

    /// Runs a program in the guest as root, without a shell, and returns its standard output.
    pub(crate) async fn run(&self, words: &[&str], stdin: &str) -> Result<String> {
        let reply = self.ask("run", json!({ "command": words, "stdin": stdin })).await?;
        if reply.status == 0 {
            return Ok(reply.output);
        }
        let lines = Vec::from_iter(reply.errors.lines().map(plain).filter(|it| !it.is_empty()));
        ensure!(!lines.is_empty(), "{} failed with status {}", words.join(" "), reply.status);
        bail!("{}", lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n"))
    }

    /// Sends `request` from inside the guest, and returns the status and body of the reply.
    pub(crate) async fn https(&self, request: &Https<'_>) -> Result<(u16, String)> {
        let reply = self.ask("https", json!(request)).await?;
        Ok((reply.status.try_into().ok().context(reply.errors)?, reply.output))
    }

    async fn ask(&self, kind: &str, arguments: Value) -> Result<Reply> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().insert(id, sender);
        let request = format!("{}\n", json!({ "id": id, kind: arguments }));
        let is_listening = self.boots.has_changed().is_ok();
        ensure!(is_listening && self.requests.send(request).is_ok(), "the guest has powered off");
        reply.await.ok().context("the guest has rebooted or powered off")
    }
}

/// Writes the requests to the port. It runs as a task of its own, so that a cancelled caller never
/// leaves half a request there.
async fn send(mut queue: mpsc::UnboundedReceiver<String>, mut port: OwnedWriteHalf) -> Result<()> {
    while let Some(request) = queue.recv().await {
        port.write_all(request.as_bytes()).await?;
    }
    Ok(())
}

async fn receive(
    mut port: BufReader<OwnedReadHalf>,
    waiting: Waiting,
    boots: watch::Sender<usize>,
) {
    let waiting = || waiting.lock();
    while let Ok(reply) = read_reply(&mut port).await {
        if reply.id == 0 {
            // The guest has rebooted, so the earlier requests will never be answered.
            waiting().clear();
            boots.send_modify(|boots| *boots += 1);
        } else if let Some(caller) = waiting().remove(&reply.id) {
            // Sending fails if the caller has cancelled the request, which does no harm.
            let _ = caller.send(reply);
        }
    }
    drop(boots);
    waiting().clear();
}

async fn read_reply(port: &mut BufReader<OwnedReadHalf>) -> Result<Reply> {
    let mut line = String::new();
    port.take(LONGEST_MESSAGE).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use tokio::process::{Child, Command};

    use super::*;

    /// Runs the real agent.py on the host, with a socket in place of the virtio port.
    fn start(folder: &std::path::Path) -> (Agent, Child) {
        let (host_end, guest_end) = std::os::unix::net::UnixStream::pair().unwrap();
        let port = OwnedFd::from(guest_end);
        let mut python = Command::new("python3");
        python.args(["-c", data::text("verify/agent.py")]).current_dir(folder).kill_on_drop(true);
        let child = python.stdout(port.try_clone().unwrap()).stdin(port).spawn().unwrap();
        (Agent::new(host_end).unwrap(), child)
    }

    #[tokio::test]
    async fn words_and_input_arrive_as_they_are_and_commands_run_side_by_side() {
        let folder = tempfile::tempdir().unwrap();
        let (agent, mut script) = start(folder.path());
        agent.await_boot(1).await.unwrap();

        let word = "$(false) 'a' \"b\"\n* é";
        let echo = agent.run(&["printf", "%s|%s|", word, ""], "").await;
        assert_eq!(echo.unwrap(), format!("{word}||"));

        // `cat` can finish only while `tee` runs, so this hangs unless the two run at once.
        agent.run(&["mkfifo", "pipe"], "").await.unwrap();
        let input = "line\r\n".repeat(200_000);
        let both =
            tokio::try_join!(agent.run(&["cat", "pipe"], ""), agent.run(&["tee", "pipe"], &input));
        assert!(both.unwrap().0 == input);

        let complaint = async |words| agent.run(words, "").await.unwrap_err().to_string();
        assert_eq!(complaint(&["sh", "-c", "echo fine; echo wrong >&2; exit 3"]).await, "wrong");
        assert_eq!(complaint(&["false"]).await, "false failed with status 1");
        assert!(complaint(&["/absent"]).await.contains("No such file"));

        script.kill().await.unwrap();
        assert!(complaint(&["true"]).await.contains("powered off"));
        assert!(agent.await_boot(2).await.is_err());
    }
}
