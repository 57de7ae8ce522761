//! A real docker-registry, and crane to look into it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::tool;
use crate::support::process::{Daemon, free_port, wait_for};
use crate::support::{Run, folder, write};

pub(crate) struct Registry {
    /// `127.0.0.1:PORT`.
    pub(crate) host: String,
    _daemon: Daemon,
    folder: TempDir,
}

impl Registry {
    /// An open registry that speaks plain HTTP.
    pub(crate) fn start() -> Self {
        Self::with(|_, _| {})
    }

    /// One that speaks TLS, and the certificate of the CA that has signed its own.
    pub(crate) fn with_private_ca() -> (Self, PathBuf) {
        let server = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        let registry = Self::with(|config, folder| {
            for (name, extra) in [("ca", ""), ("server", server)] {
                let call = format!(
                    "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                     -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}"
                );
                Command::new("openssl")
                    .args(call.split_whitespace())
                    .current_dir(folder)
                    .succeeds();
            }
            config["http"]["tls"] = json!({ "certificate": folder.join("server.pem"), "key": folder.join("server.key") });
        });
        let ca = registry.folder.path().join("ca.pem");
        (registry, ca)
    }

    /// Lets `configure` change the configuration, with a folder for the files that it names.
    pub(crate) fn with(configure: impl FnOnce(&mut Value, &Path)) -> Self {
        let (folder, host) = (folder(), format!("127.0.0.1:{}", free_port()));
        let mut config = json!({
            "version": "0.1",
            "log": { "level": "error", "accesslog": { "disabled": true } },
            "storage": { "filesystem": { "rootdirectory": folder.path().join("data") } },
            "http": { "addr": host },
        });
        configure(&mut config, folder.path());
        let path = folder.path().join("config.yml");
        write(&path, config.to_string());

        let mut command = Command::new("docker-registry");
        let daemon = Daemon::start(command.arg("serve").arg(path), &folder.path().join("log"));
        wait_for("docker-registry", 60, || TcpStream::connect(&host).is_ok());
        Self { host, _daemon: daemon, folder }
    }

    /// The full reference of `name`, such as `app:1`.
    pub(crate) fn image(&self, name: &str) -> String {
        format!("{}/{name}", self.host)
    }

    /// The digest of `name`, after crane has read all of it back and checked every blob.
    #[track_caller]
    pub(crate) fn verified_digest(&self, name: &str) -> String {
        crane().args(["validate", "--remote", &self.image(name)]).succeeds();
        crane().args(["digest", &self.image(name)]).succeeds().trim().to_owned()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        crane().args(["digest", &self.image(name)]).output().unwrap().status.success()
    }
}

pub(crate) fn crane() -> Command {
    tool("transfers", "crane")
}
