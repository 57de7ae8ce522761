//! An HTTP proxy that does to each request what a test's rule says, and keeps a record.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: String,
    /// The path and the query.
    pub(crate) target: String,
    pub(crate) arrived: Instant,
    /// How many bytes of its body were passed on, and how many of its reply's.
    pub(crate) moved: [usize; 2],
    /// The status of the server's reply, once that has been passed on whole.
    pub(crate) status: Option<u16>,
    /// The body, if it is small.
    pub(crate) body: Vec<u8>,
    headers: Vec<(String, String)>,
}

impl Request {
    pub(crate) fn is(&self, method: &str, part_of_target: &str) -> bool {
        self.method == method && self.target.contains(part_of_target)
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub(crate) fn size(&self) -> usize {
        self.header("content-length").map_or(0, |size| size.parse().unwrap())
    }
}

#[derive(Clone)]
pub(crate) enum Action {
    Pass,
    /// Answers in the server's place: a status, header lines and a body.
    Reply(u16, Vec<String>, String),
    /// The server does the work, and its reply never arrives.
    LoseReply,
    /// Answers a CONNECT, and is then a server that speaks no TLS.
    Tunnel,
    /// Passes the request on without this header.
    DropHeader(&'static str),
    Upstream(Harm),
    Downstream(Harm),
}

impl Action {
    pub(crate) fn status(status: u16) -> Self {
        Self::Reply(status, Vec::new(), String::new())
    }

    pub(crate) fn busy(seconds: u32) -> Self {
        Self::Reply(429, vec![format!("Retry-After: {seconds}")], String::new())
    }
}

/// What happens to a body: halfway through it, or all along.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Harm {
    Reset,
    Stall,
    Corrupt,
    BytesPerSecond(usize),
}

type Log = Mutex<Vec<Request>>;
type Rule = Mutex<dyn FnMut(&Request) -> Action + Send>;

pub(crate) struct Proxy {
    /// `127.0.0.1:PORT`.
    pub(crate) host: String,
    log: Arc<Log>,
}

impl Proxy {
    pub(crate) fn start(
        server: &str,
        rule: impl FnMut(&Request) -> Action + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // What waits in our buffer would look to the sender as if it had arrived.
        sockopt::set_socket_recv_buffer_size(&listener, 64 << 10).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let (log, rule, server) =
            (Arc::<Log>::default(), Arc::new(Mutex::new(rule)), server.to_owned());
        let proxy = Self { host, log: log.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (log, rule, server) = (log.clone(), rule.clone(), server.clone());
                thread::spawn(move || {
                    // The server is let go, as its own timeout would do, or it keeps its locks.
                    let served = serve(&client, &server, &*rule, &log);
                    while served.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock) {
                        thread::park();
                    }
                });
            }
        });
        proxy
    }

    /// Only keeps a record.
    pub(crate) fn watching(server: &str) -> Self {
        Self::start(server, |_| Action::Pass)
    }

    /// Does each of `actions` once, in turn, to the requests that `aim` picks.
    pub(crate) fn scripted(server: &str, aim: fn(&Request) -> bool, actions: Vec<Action>) -> Self {
        let mut actions = actions.into_iter();
        Self::start(server, move |request| {
            aim(request).then(|| actions.next()).flatten().unwrap_or(Action::Pass)
        })
    }

    pub(crate) fn requests(&self, filter: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.log.lock().unwrap().iter().filter(|request| filter(request)).cloned().collect()
    }

    pub(crate) fn count(&self, method: &str, part_of_target: &str) -> usize {
        self.requests(|request| request.is(method, part_of_target)).len()
    }

    /// How many bytes of bodies have gone to the server, and come from it.
    pub(crate) fn moved(&self) -> [usize; 2] {
        let log = self.log.lock().unwrap();
        [0, 1].map(|direction| log.iter().map(|request| request.moved[direction]).sum())
    }
}

/// Serves one request, and closes the connection.
fn serve(mut client: &TcpStream, server: &str, rule: &Rule, log: &Log) -> io::Result<()> {
    const SMALL: usize = 4096;
    let mut input = BufReader::new(client);
    if !input.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        return client.write_all(b"HTTP/1.1 400 This is not TLS\r\n\r\n");
    }
    let mut request = read_head(&mut input)?;
    let size = request.size();
    if size <= SMALL {
        input.by_ref().take(size as u64).read_to_end(&mut request.body)?;
    }
    let action = rule.lock().unwrap()(&request);
    let index = {
        let mut log = log.lock().unwrap();
        log.push(request.clone());
        log.len() - 1
    };
    let count =
        |direction: usize| move |bytes| log.lock().unwrap()[index].moved[direction] += bytes;
    let mut body = request.body.chain(input).take(size as u64);

    let harms = match action {
        Action::Reply(status, headers, text) => {
            io::copy(&mut body, &mut io::sink())?;
            let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
            let length = format!("Content-Length: {}\r\nConnection: close", text.len());
            let text = if request.method == "HEAD" { "" } else { &text };
            let reply = format!("HTTP/1.1 {status} Scripted\r\n{headers}{length}\r\n\r\n{text}");
            return client.write_all(reply.as_bytes());
        }
        Action::Tunnel => {
            client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
            return serve(client, server, rule, log);
        }
        Action::Upstream(harm) => [Some(harm), None],
        Action::Downstream(harm) => [None, Some(harm)],
        Action::DropHeader(name) => {
            request.headers.retain(|(key, _)| key != name);
            [None, None]
        }
        Action::Pass | Action::LoseReply => [None, None],
    };
    if harms.contains(&Some(Harm::Reset)) {
        sockopt::set_socket_linger(client, Some(Duration::ZERO))?;
    }

    let mut upstream = TcpStream::connect(server)?;
    let headers: String = request.headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")).collect();
    let Request { method, target, .. } = &request;
    let head = format!("{method} {target} HTTP/1.1\r\n{headers}connection: close\r\n\r\n");
    upstream.write_all(head.as_bytes())?;
    relay(&mut body, &upstream, size, harms[0], count(0))?;

    let mut reply = BufReader::new(&upstream);
    let parsed = read_head(&mut reply)?;
    if matches!(action, Action::LoseReply) {
        return io::copy(&mut reply, &mut io::sink()).map(drop);
    }
    let headers: String = parsed.headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")).collect();
    client.write_all(format!("HTTP/1.1 {} Relayed\r\n{headers}\r\n", parsed.target).as_bytes())?;
    relay(&mut reply, client, parsed.size(), harms[1], count(1))?;
    log.lock().unwrap()[index].status = parsed.target.parse().ok();
    Ok(())
}

/// Reads the head of a request, or of a reply, whose status then stands as the target.
fn read_head(input: &mut impl BufRead) -> io::Result<Request> {
    let lines = input.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let lines = lines.collect::<io::Result<Vec<_>>>()?;
    let (first, headers) = lines.split_first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    let headers = headers.iter().filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().into())).collect();
    let (moved, status, body) = Default::default();
    Ok(Request { method, target, arrived: Instant::now(), moved, status, body, headers })
}

/// Passes on a body of `size` bytes. `WouldBlock` means that it is to stall.
fn relay(
    from: &mut impl Read,
    mut to: &TcpStream,
    size: usize,
    mut harm: Option<Harm>,
    count: impl Fn(usize),
) -> io::Result<()> {
    let (mut buffer, mut done) = (vec![0; 32 << 10], 0);
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return if done < size { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
        }
        match harm {
            Some(Harm::BytesPerSecond(rate)) => {
                thread::sleep(Duration::from_secs_f64(length as f64 / rate as f64));
            }
            _ if done + length <= size / 2 => {}
            Some(Harm::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Harm::Stall) => return Err(io::ErrorKind::WouldBlock.into()),
            Some(Harm::Corrupt) => {
                (buffer[size / 2 - done], harm) = (buffer[size / 2 - done] ^ 1, None)
            }
            None => {}
        }
        to.write_all(&buffer[..length])?;
        count(length);
        done += length;
    }
}
