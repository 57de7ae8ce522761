//! Servers that a test starts, and waiting for them.

use std::net::TcpListener;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// A process that ends with the test, and whose last output is shown if the test fails.
pub(crate) struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub(crate) fn start(command: &mut Command, log: &Path) -> Self {
        let file = std::fs::File::create(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, log: log.to_owned() }
    }

    pub(crate) fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into()
    }
}

impl Drop for Daemon {
    #[expect(clippy::print_stderr)]
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(20)..].join("\n");
            eprintln!("--- the end of {}\n{end}", self.log.display());
        }
    }
}

/// A loopback port that nothing listens on, and that no other test will get.
///
/// A server binds its port some time after this call. Until then, the kernel could give an ephemeral
/// port to any other socket, so these ports are below that range, which starts at 32768.
pub(crate) fn free_port() -> u16 {
    // The first port depends on the process, so that two runs on one machine keep apart.
    static UNUSED: LazyLock<Mutex<Range<u16>>> = LazyLock::new(|| {
        let offset = u16::try_from(std::process::id() % 180).unwrap() * 100;
        Mutex::new(12000 + offset..32768)
    });
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    UNUSED.lock().unwrap().find(is_free).expect("the tests have used up their ports")
}

#[test]
fn a_free_port_is_given_out_once_and_is_not_ephemeral() {
    let ports: std::collections::BTreeSet<u16> = (0..300).map(|_| free_port()).collect();
    assert_eq!(ports.len(), 300);
    assert!(ports.iter().all(|&port| port < 32768), "{ports:?}");
}

/// Polls until `ready`. The time limit is there only to end a test that hangs.
#[track_caller]
pub(crate) fn wait_for(what: &str, seconds: u64, mut ready: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    let mut pause = Duration::from_millis(20);
    while !ready() {
        assert!(Instant::now() < deadline, "gave up waiting for {what} after {seconds} s");
        std::thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_secs(2));
    }
}

/// Runs `command`, and ends it with SIGKILL as soon as it is `halfway`.
#[track_caller]
pub(crate) fn kill_when(command: &mut Command, mut halfway: impl FnMut() -> bool) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut daemon = Daemon::start(command, log.path());
    wait_for("the moment to kill it", 120, || {
        assert_eq!(daemon.child().try_wait().unwrap(), None, "it ended before it was killed");
        halfway()
    });
    daemon.child().kill().unwrap();
    assert_eq!(daemon.child().wait().unwrap().code(), None, "it ended before it was killed");
}
