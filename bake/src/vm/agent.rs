//! Acts in a guest over a virtio port, so that neither SSH nor a way into its network is needed.
//!
//! overlays/data/verify/agent.py is the other end.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use kbake_common::console::plain;
use kbake_common::size::GIB;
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
/// Four times the most that a manifest can be, which is the largest thing that a guest sends.
const LONGEST_MESSAGE: u64 = GIB;
/// How much of a failed command's complaint an error shows.
const LINES_SHOWN: usize = 15;

/// The host's end. Any number of requests can be under way at once, and any can be given up.
pub(crate) struct Agent {
    requests: mpsc::UnboundedSender<String>,
    waiting: Waiting,
    next_id: AtomicU64,
    boots: watch::Receiver<usize>,
}

/// Who waits for the reply with each id.
type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Reply>>>>;

/// A request to a server on the guest's own loopback.
#[derive(Serialize)]
pub(crate) struct Https<'a> {
    pub(crate) port: u16,
    /// The guest's file with the client's certificate and key.
    pub(crate) identity: &'a str,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
    /// JSON, or nothing.
    pub(crate) body: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    /// No request has 0, which the greeting after a boot has.
    id: u64,
    /// Of the program or the server. It is negative if there is none.
    status: i32,
    output: String,
    errors: String,
}

impl Agent {
    /// The entries of `write_files` that start the guest's end at each boot.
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

    /// How often the guest has come up so far.
    pub(crate) fn boots(&self) -> usize {
        *self.boots.borrow()
    }

    /// Waits until the guest has come up `count` times.
    pub(crate) async fn await_boot(&self, count: usize) -> Result<()> {
        let mut boots = self.boots.clone();
        boots.wait_for(|&boots| boots >= count).await.ok().context("the guest has gone off")?;
        Ok(())
    }

    /// Runs a program as root, and returns its output. No shell sees the words.
    pub(crate) async fn run(&self, words: &[&str], stdin: &str) -> Result<String> {
        let reply = self.ask("run", json!({ "command": words, "stdin": stdin })).await?;
        if reply.status == 0 {
            return Ok(reply.output);
        }
        let lines = Vec::from_iter(reply.errors.lines().map(plain).filter(|it| !it.is_empty()));
        ensure!(!lines.is_empty(), "{} failed with status {}", words.join(" "), reply.status);
        bail!("{}", lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n"))
    }

    /// The status and the body of the server's answer.
    pub(crate) async fn https(&self, request: &Https<'_>) -> Result<(u16, String)> {
        let reply = self.ask("https", json!(request)).await?;
        Ok((reply.status.try_into().ok().context(reply.errors)?, reply.output))
    }

    async fn ask(&self, kind: &str, arguments: Value) -> Result<Reply> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().expect("no holder panics").insert(id, sender);
        let request = format!("{}\n", json!({ "id": id, kind: arguments }));
        let is_listening = self.boots.has_changed().is_ok();
        ensure!(is_listening && self.requests.send(request).is_ok(), "the guest has gone off");
        reply.await.ok().context("the guest has reset or gone off")
    }
}

/// A task of its own, so that a caller who gives up never leaves half a request on the port.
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
    let waiting = || waiting.lock().expect("no holder panics");
    while let Ok(reply) = read_reply(&mut port).await {
        if reply.id == 0 {
            // What was asked before the reset will never be answered.
            waiting().clear();
            boots.send_modify(|boots| *boots += 1);
        } else if let Some(caller) = waiting().remove(&reply.id) {
            // The caller may have given up.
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

    /// The real script, on a socket in place of the port.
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

        // The first can end only once the second has run.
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
        assert!(complaint(&["true"]).await.contains("gone off"));
        assert!(agent.await_boot(2).await.is_err());
    }
}
