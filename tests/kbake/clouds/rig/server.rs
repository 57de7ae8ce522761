//! Serves a stand-in for a REST API, and has its requests checked against the real API's description.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::http::{Request, read};
use crate::support::tools;

pub(crate) trait Service: Send + 'static {
    /// The API's name in tests/clouds/check_requests.py.
    const API: &str;

    /// `Err` holds a refusal, which is sent like any other reply. That lets a stand-in use `?`.
    fn answer(&mut self, call: &mut Call) -> Result<Reply, Reply>;
}

pub(crate) struct Call<'a> {
    pub(crate) request: Request<'a>,
    pub(crate) path: Vec<String>,
    pub(crate) query: BTreeMap<String, String>,
    /// The body, or that part of it which is JSON.
    pub(crate) json: Value,
    /// Whether to check this call against the API description, which lacks the URLs that replies hand out.
    pub(crate) is_described: bool,
}

impl Call<'_> {
    pub(crate) fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    /// This server's URL, as the caller reaches it.
    pub(crate) fn origin(&self) -> String {
        format!("http://{}", self.request.header("host"))
    }
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(&'static str, String)>,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub(crate) fn json(body: &Value) -> Self {
        Self::new(200, body.to_string())
    }

    /// An error reply with the fields that Nova's, Google's and Azure's have in common.
    pub(crate) fn error(status: u16, code: &str) -> Self {
        Self::new(
            status,
            json!({ "error": { "code": code, "message": "The stand-in refuses that" } })
                .to_string(),
        )
    }
}

pub(crate) fn require(holds: bool, status: u16, code: &str) -> Result<(), Reply> {
    if holds { Ok(()) } else { Err(Reply::error(status, code)) }
}

pub(crate) fn not_found() -> Reply {
    Reply::error(404, "notFound")
}

/// A page of two items that starts at the index `token`, and the token of the next page.
pub(crate) fn page(
    items: impl IntoIterator<Item = Value>,
    token: Option<&str>,
) -> (Vec<Value>, Option<String>) {
    let start = token.map_or(0, |token| token.parse().unwrap());
    let mut rest = items.into_iter().skip(start);
    (rest.by_ref().take(2).collect(), rest.next().map(|_| (start + 2).to_string()))
}

struct Shared<S> {
    service: Mutex<S>,
    requests: Mutex<BTreeSet<String>>,
}

pub(crate) struct Server<S: Service> {
    /// `127.0.0.1:PORT`
    pub(crate) host: String,
    shared: Arc<Shared<S>>,
}

impl<S: Service> Server<S> {
    pub(crate) fn start(service: S) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let shared = Arc::new(Shared { service: service.into(), requests: Mutex::default() });
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            while let (Ok((socket, _)), Some(shared)) = (listener.accept(), weak.upgrade()) {
                std::thread::spawn(move || serve(&socket, &shared));
            }
        });
        Self { host, shared }
    }

    /// Locks the stand-in's state, for a test to read or change. Requests wait until it is released.
    pub(crate) fn state(&self) -> MutexGuard<'_, S> {
        self.shared.service.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Service> Drop for Server<S> {
    fn drop(&mut self) {
        let requests = Vec::from_iter(self.shared.requests.lock().unwrap().iter().cloned());
        if !requests.is_empty() && !std::thread::panicking() {
            let Output { status, stdout, stderr } =
                check_requests(S::API, &format!("[{}]", requests.join(",")));
            assert!(status.success(), "{}", String::from_utf8_lossy(&[stdout, stderr].concat()));
        }
    }
}

/// Checks `requests` against the description of `api`. The output lists each violation.
pub(crate) fn check_requests(api: &str, requests: &str) -> Output {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(requests.as_bytes()).and_then(|()| input.rewind()).unwrap();
    let python =
        tools().join(if api == "nova" { "openstack" } else { "clouds" }).join("venv/bin/python");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clouds/check_requests.py");
    Command::new(python).arg(script).arg(api).stdin(input).output().unwrap()
}

fn serve<S: Service>(mut socket: &TcpStream, shared: &Shared<S>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut buffer) = (BufReader::new(socket), Vec::new());
    while let Some(request) = read(&mut reader, &mut buffer)? {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut call = Call {
            path: path
                .split('/')
                .skip(1)
                .map(|it| percent_decode_str(it).decode_utf8().unwrap().into())
                .collect(),
            query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            json: serde_json::from_slice(request.body).unwrap_or_default(),
            is_described: true,
            request,
        };
        let states_length = !call.request.header("content-length").is_empty();
        let answer = require(
            states_length || !matches!(&*call.request.method, "POST" | "PUT"),
            411,
            "LengthRequired",
        )
        .and_then(|()| {
            shared.service.lock().unwrap_or_else(PoisonError::into_inner).answer(&mut call)
        });
        if call.is_described {
            let sent = json!({ "method": call.request.method, "target": call.request.path, "body": call.json });
            shared.requests.lock().unwrap().insert(sent.to_string());
        }
        let Reply { status, headers, body } = answer.unwrap_or_else(|refusal| refusal);
        let headers =
            String::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let head =
            format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        socket.write_all(&[head.into_bytes(), body].concat())?;
        if call.request.header("connection") == "close" {
            break;
        }
    }
    Ok(())
}
