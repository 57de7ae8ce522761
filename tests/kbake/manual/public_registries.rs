//! A real registry on loopback that answers, through an HTTPS proxy, for the public registries.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::images::rig::shell;
use crate::support::folder;
use crate::support::process::{Daemon, free_port, wait_for};
use crate::transfers::rig::registry::Registry;

const MAKE_CERTIFICATES: &str = "
new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
$new -subj /CN=ca -keyout ca.key -out ca.pem
$new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:registry.k8s.io,DNS:*.docker.io";

pub(super) struct PublicRegistries {
    /// Holds the images of every public registry, each under its path.
    pub(super) registry: Registry,
    proxy_port: u16,
    folder: TempDir,
    _tls: Daemon,
}

impl PublicRegistries {
    pub(super) fn start() -> Self {
        let (registry, folder, tls_port) = (Registry::start(), folder(), free_port());
        shell(folder.path(), MAKE_CERTIFICATES);
        let listen = format!(
            "OPENSSL-LISTEN:{tls_port},bind=127.0.0.1,fork,backlog=128,verify=0,cert=server.pem,key=server.key"
        );
        let mut socat = Command::new("socat");
        socat.arg(listen).arg(format!("TCP:{}", registry.host)).current_dir(&folder);
        let tls = Daemon::start(&mut socat, &folder.path().join("log"));
        wait_for("socat", 30, || TcpStream::connect(("127.0.0.1", tls_port)).is_ok());

        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy_port = proxy.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for client in proxy.incoming().flatten() {
                std::thread::spawn(move || tunnel(&client, tls_port));
            }
        });
        Self { registry, proxy_port, folder, _tls: tls }
    }

    /// Makes `command` reach this registry for every HTTPS host.
    pub(super) fn point(&self, command: &mut Command) {
        let proxy = format!("http://127.0.0.1:{}", self.proxy_port);
        command.envs([("HTTPS_PROXY", &*proxy), ("NO_PROXY", "127.0.0.1")]);
        command.env("SSL_CERT_FILE", self.folder.path().join("ca.pem"));
    }
}

/// Answers a CONNECT request, for whichever host, with a tunnel to `port` on loopback.
fn tunnel(mut client: &TcpStream, port: u16) -> std::io::Result<()> {
    BufReader::new(client).lines().map_while(Result::ok).find(String::is_empty);
    let server = TcpStream::connect(("127.0.0.1", port))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let forward = |mut from: &TcpStream, mut to: &TcpStream| {
        std::io::copy(&mut from, &mut to)?;
        to.shutdown(Shutdown::Write)
    };
    std::thread::scope(|scope| {
        scope.spawn(|| forward(client, &server));
        forward(&server, client)
    })
}
