//! Secrets Manager and SSM in moto, holding a machine's user data as Cluster API stores it.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::forms::fetch_secret;
use crate::support::process::{Daemon, wait_for};
use crate::support::{Run, tools};
use crate::transfers::rig::without_settings;

pub(super) const SECRETS_MANAGER: &str = "secretsmanager";
pub(super) const SSM: &str = "ssm";

pub(super) struct Secrets {
    _moto: Daemon,
    folder: TempDir,
}

impl Secrets {
    pub(super) fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let mut server = Command::new(tools().join("amis/venv/bin/moto_server"));
        without_settings(&mut server).arg(format!("--host=unix://{}", socket.display()));
        let moto = Daemon::start(&mut server, &folder.path().join("log"));
        wait_for("moto", 120, || socket.exists());
        Self { _moto: moto, folder }
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Puts `secret` into `store` in as many `chunks`, and returns the user data that fetches it
    /// from `endpoint`.
    pub(super) fn hide(&self, store: &str, secret: &str, chunks: usize, endpoint: &str) -> String {
        let packed = gzip(secret);
        for (number, chunk) in packed.chunks(packed.len().div_ceil(chunks)).enumerate() {
            let value = BASE64_STANDARD.encode(chunk);
            if store == SSM {
                let name = format!("/cluster/node/{number}");
                let parameter = json!({ "Name": name, "Value": value, "Type": "SecureString" });
                self.call(SSM, "AmazonSSM.PutParameter", &parameter);
            } else {
                let secret =
                    json!({ "Name": format!("cluster/node-{number}"), "SecretBinary": value });
                self.call(SECRETS_MANAGER, "secretsmanager.CreateSecret", &secret);
            }
        }
        fetch_secret(store, chunks, endpoint)
    }

    /// How many chunks the two stores hold.
    pub(super) fn count(&self) -> usize {
        let secrets = self.call(SECRETS_MANAGER, "secretsmanager.ListSecrets", &json!({}));
        let parameters = self.call(SSM, "AmazonSSM.DescribeParameters", &json!({}));
        let lists = [&secrets["SecretList"], &parameters["Parameters"]];
        lists.iter().map(|list| list.as_array().unwrap().len()).sum()
    }

    fn call(&self, service: &str, action: &str, body: &Value) -> Value {
        // moto reads the service and the region from the signature, and does not check it.
        let mut curl = Command::new("curl");
        without_settings(&mut curl)
            .args(["--silent", "--fail-with-body", "--unix-socket"])
            .arg(self.socket())
            .args(["--aws-sigv4", &format!("aws:amz:eu-west-1:{service}"), "--user", "dummy:dummy"])
            .args(["--header", &format!("X-Amz-Target: {action}")])
            .args(["--header", "Content-Type: application/x-amz-json-1.1"])
            .args(["--data", &body.to_string(), "http://localhost/"]);
        serde_json::from_str(&curl.succeeds()).unwrap()
    }
}

pub(super) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
