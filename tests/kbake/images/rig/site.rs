//! A web server on loopback that stands in for a mirror, a download site or a metadata service.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use kbake_common::digest::Digest;

/// What to do to one request in place of answering it well.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Status(u16),
    /// Answer as S3 does for a key that a public bucket lacks.
    NoSuchKey,
    /// Hang up halfway through the body.
    Cut,
    /// Say nothing until the client hangs up.
    Stall,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) path: String,
    /// By their names in lower case.
    pub(crate) headers: HashMap<String, String>,
}

type Fallback = Arc<dyn Fn(&str) -> Option<Vec<u8>> + Send + Sync>;

#[derive(Default)]
struct State {
    files: HashMap<String, Arc<Vec<u8>>>,
    fallback: Option<Fallback>,
    faults: HashMap<String, VecDeque<Fault>>,
    authorization: Option<String>,
    requests: Vec<Request>,
}

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) port: u16,
    state: Arc<Mutex<State>>,
}

impl Site {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let (port, state) = (site.port, Arc::downgrade(&site.state));
        // It holds no file once the test has dropped the site.
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { break };
                std::thread::spawn(move || Self { port, state }.answer(&stream));
            }
        });
        site
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub(crate) fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.state().files.insert(path.to_owned(), Arc::new(content.into()));
    }

    /// Also puts its SHA-256 at `path` + `suffix`.
    pub(crate) fn put_with_checksum(&self, path: &str, suffix: &str, content: Vec<u8>) {
        self.put(&format!("{path}{suffix}"), Digest::of(&content).hex());
        self.put(path, content);
    }

    pub(crate) fn take(&self, path: &str) -> Vec<u8> {
        self.state().files.remove(path).unwrap().to_vec()
    }

    /// Answers for the paths that have no file.
    pub(crate) fn otherwise(
        &self,
        fallback: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) {
        self.state().fallback = Some(Arc::new(fallback));
    }

    /// Spoils the next requests for `path`.
    pub(crate) fn spoil(&self, path: &str, faults: &[Fault]) {
        self.state().faults.insert(path.to_owned(), faults.iter().copied().collect());
    }

    pub(crate) fn demand(&self, authorization: &str) {
        self.state().authorization = Some(authorization.to_owned());
    }

    /// The requests so far whose path holds `part`.
    pub(crate) fn requests(&self, part: &str) -> Vec<Request> {
        self.state()
            .requests
            .iter()
            .filter(|request| request.path.contains(part))
            .cloned()
            .collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn answer(&self, mut stream: &TcpStream) -> Option<()> {
        let mut lines = BufReader::new(stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let path = lines.next()?.split([' ', '?']).nth(1)?.replace("%2B", "+");
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: HashMap<_, _> = lines.filter_map(header).collect();

        let mut state = self.state();
        state.requests.push(Request { path: path.clone(), headers: headers.clone() });
        let denied =
            state.authorization.as_ref().is_some_and(|it| headers.get("authorization") != Some(it));
        let fault = state.faults.get_mut(&path).and_then(VecDeque::pop_front);
        let (file, fallback) = (state.files.get(&path).cloned(), state.fallback.clone());
        drop(state);
        if matches!(fault, Some(Fault::Stall)) {
            return std::io::copy(&mut stream, &mut std::io::sink()).ok().map(drop);
        }

        let file = file.or_else(|| fallback?(&path).map(Arc::new));
        let from = headers
            .get("range")
            .and_then(|it| it.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
        let (status, body) = match (fault, &file, from) {
            _ if denied => (401, &[][..]),
            (Some(Fault::Status(status)), ..) => (status, &[][..]),
            (Some(Fault::NoSuchKey), ..) => (403, &[][..]),
            (_, None, _) => (404, &[][..]),
            (_, Some(file), Some(from)) if from >= file.len() => (416, &[][..]),
            (_, Some(file), Some(from)) => (206, &file[from..]),
            (_, Some(file), None) => (200, &file[..]),
        };
        let sent = if matches!(fault, Some(Fault::Cut)) { body.len() / 2 } else { body.len() };
        let s3 =
            if matches!(fault, Some(Fault::NoSuchKey)) { "X-Amz-Request-Id: 1\r\n" } else { "" };
        let head = format!(
            "HTTP/1.1 {status} -\r\n{s3}Content-Length: {}\r\nConnection: close\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).ok()?;
        stream.write_all(&body[..sent]).ok()
    }
}
