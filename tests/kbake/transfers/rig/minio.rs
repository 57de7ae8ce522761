//! A real MinIO with one bucket, and curl to look into it.

use std::process::{Command, Stdio};

use kbake_common::digest::Digest;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{kbake, tool, without_settings};
use crate::support::process::{Daemon, free_port, wait_for};
use crate::support::{Run, folder};

const KEY: &str = "dummy-key";
const SECRET: &str = "dummy-secret";

pub(crate) struct Minio {
    /// `127.0.0.1:PORT`.
    pub(crate) host: String,
    _daemon: Daemon,
    _folder: TempDir,
}

impl Minio {
    /// Starts a server with the empty bucket `bucket`, which anyone may read.
    pub(crate) fn start() -> Self {
        let (folder, host) = (folder(), format!("127.0.0.1:{}", free_port()));
        let mut command = tool("transfers", "minio");
        command
            .args(["server", "--quiet", "--address", &host, "--certs-dir"])
            .args([folder.path().join("certs"), folder.path().join("data")])
            .env("MINIO_KMS_SECRET_KEY", format!("test-key:{}=", "A".repeat(43)))
            .envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)])
            .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|it| (it, "off")));
        let daemon = Daemon::start(&mut command, &folder.path().join("log"));
        let minio = Self { host, _daemon: daemon, _folder: folder };

        let mut create = minio.signed("PUT", "bucket");
        wait_for("MinIO", 120, || create.output().unwrap().status.success());
        let reading = ["s3:GetObject", "s3:ListBucket", "s3:ListBucketMultipartUploads"];
        let mut policy = allow(&reading);
        policy["Statement"][0]["Principal"] = json!("*");
        minio.signed("PUT", "bucket?policy=").args(["--data", &policy.to_string()]).succeeds();
        minio
    }

    /// Stores an object as another tool would, with none of kbake's metadata.
    pub(crate) fn put(&self, key: &str, text: &str) {
        self.signed("PUT", &format!("bucket/{key}")).args(["--data-binary", text]).succeeds();
    }

    pub(crate) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let output = self.curl(&format!("bucket/{}", escape(key))).output().unwrap();
        output.status.success().then_some(output.stdout)
    }

    pub(crate) fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|bytes| String::from_utf8(bytes).unwrap())
    }

    /// The headers of an object, in lower case.
    pub(crate) fn head(&self, key: &str) -> String {
        self.curl(&format!("bucket/{}", escape(key))).arg("--head").succeeds().to_lowercase()
    }

    pub(crate) fn unfinished_uploads(&self, key: &str) -> usize {
        let list = self.curl(&format!("bucket?uploads&prefix={}", escape(key))).succeeds();
        list.matches("<Upload>").count()
    }

    /// Asserts that `key` holds `content`, and that its checksum file says so.
    #[track_caller]
    pub(crate) fn assert_holds(&self, key: &str, content: &[u8]) {
        self.assert_digest(key, Digest::of(content));
    }

    /// The same for content that is too large to keep in memory.
    #[track_caller]
    pub(crate) fn assert_digest(&self, key: &str, digest: Digest) {
        let mut curl = self.curl(&format!("bucket/{}", escape(key)));
        let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
        let (found, _) = Digest::of_reader(curl.stdout.take().unwrap()).unwrap();
        assert_eq!(curl.wait().unwrap().success().then_some(found), Some(digest), "{key}");
        assert_eq!(self.text(&format!("{key}.sha256")), Some(digest.hex()), "{key}");
    }

    /// Temporary credentials for `actions` alone, as a `credential_process` prints them.
    pub(crate) fn session(&self, actions: &[&str]) -> Value {
        self.session_under(&allow(actions))
    }

    /// The same for everything but a write that does not ask for encryption.
    pub(crate) fn session_that_must_encrypt(&self) -> Value {
        let mut policy = allow(&["s3:*"]);
        policy["Statement"].as_array_mut().unwrap().push(json!({
            "Effect": "Deny",
            "Action": ["s3:PutObject"],
            "Resource": ["arn:aws:s3:::bucket/*"],
            "Condition": { "Null": { "s3:x-amz-server-side-encryption": ["true"] } },
        }));
        self.session_under(&policy)
    }

    fn session_under(&self, policy: &Value) -> Value {
        let mut curl = self.curl("");
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:sts", "--user", &format!("{KEY}:{SECRET}")]);
        let policy = escape(&policy.to_string());
        let form = format!("Action=AssumeRole&Version=2011-06-15&Policy={policy}");
        let reply = curl.args(["--data", &form]).succeeds();
        let field = |name| reply.split(&format!("{name}>")).nth(1).unwrap().trim_end_matches("</");
        json!({
            "Version": 1,
            "AccessKeyId": field("AccessKeyId"),
            "SecretAccessKey": field("SecretAccessKey"),
            "SessionToken": field("SessionToken"),
        })
    }

    fn signed(&self, method: &str, path: &str) -> Command {
        let mut curl = self.curl(path);
        curl.args(["--request", method, "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &format!("{KEY}:{SECRET}")]);
        curl
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        without_settings(&mut curl).args(["-sS", "--fail-with-body"]);
        curl.arg(format!("http://{}/{path}", self.host));
        curl
    }
}

/// `kbake upload` with MinIO's keys, talking to `host`, which is MinIO or a proxy in front of it.
pub(crate) fn upload(host: &str) -> Command {
    let mut command = kbake("upload");
    point_at(&mut command, host);
    command
}

pub(crate) fn point_at<'a>(command: &'a mut Command, host: &str) -> &'a mut Command {
    command.env("AWS_ENDPOINT_URL", format!("http://{host}")).envs([
        ("AWS_ACCESS_KEY_ID", KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_REGION", "us-east-1"),
    ])
}

fn allow(actions: &[&str]) -> Value {
    let resources = ["arn:aws:s3:::bucket", "arn:aws:s3:::bucket/*"];
    let statement = json!({ "Effect": "Allow", "Action": actions, "Resource": resources });
    json!({ "Version": "2012-10-17", "Statement": [statement] })
}

fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
