//! A real docker-registry, and crane to look into it.

use std::net::TcpStream;
use std::path::Path;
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
    _folder: TempDir,
}

impl Registry {
    /// An open registry that speaks plain HTTP.
    pub(crate) fn start() -> Self {
        Self::with(|_, _| {})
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
        Self { host, _daemon: daemon, _folder: folder }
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
