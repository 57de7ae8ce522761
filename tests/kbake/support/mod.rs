//! What the tests share: running kbake, and the stand-ins that it talks to.

pub(crate) mod cluster;
pub(crate) mod host_mirror;
pub(crate) mod http;
pub(crate) mod platform;
pub(crate) mod process;
pub(crate) mod trial;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

/// Nothing listens here, so a default host that a test forgot to replace is never reached.
pub(crate) const NOWHERE: &str = "http://127.0.0.1:9";

/// The built binary, cut off from the real world's hosts and the caller's credentials.
pub(crate) fn kbake() -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        // This names another build of kbake to measure, such as the tarball's.
        if let Some(program) = std::env::var_os("KBAKE_BENCH_PROGRAM") {
            return program.into();
        }
        // Run a hard link to the binary, since the test of `cargo package` builds another kbake at
        // its path.
        let link = scratch().join("kbake");
        let _ = fs_err::remove_file(&link);
        fs_err::hard_link(env!("CARGO_BIN_EXE_kbake"), &link).unwrap();
        link
    });
    let mut command = Command::new(&*PROGRAM);
    isolate(&mut command);
    command
}

/// Version 0.2.0, which `make test-full` and `make bench` build. It has a cache of its own.
pub(crate) fn released_kbake() -> Command {
    let mut command = Command::new(tools().join("kbake-0.2.0"));
    isolate(&mut command).env("KBAKE_CACHE_DIR", scratch().join("cache-0.2.0"));
    command
}

/// Runs kbake as root in a user namespace, after the shell script `setup`. That can run kbake
/// itself as "$@".
pub(crate) fn confined(setup: &str) -> Command {
    let mut command = Command::new("unshare");
    let script = format!("{setup}\nexec \"$@\"");
    command.args(["--map-root-user", "--mount", "sh", "-ec", &script, "-"]);
    isolate(&mut command).arg(kbake().get_program());
    command
}

/// Sets the environment of [`kbake`] on a command that will start kbake in turn.
pub(crate) fn isolate(command: &mut Command) -> &mut Command {
    command
        .env("KBAKE_CACHE_DIR", scratch().join("cache"))
        .env("KBAKE_KUBERNETES_URL", NOWHERE)
        .env("KBAKE_GITHUB_URL", NOWHERE)
        .env("KBAKE_SNAPSHOT_URL", NOWHERE)
        .env("AWS_ENDPOINT_URL", NOWHERE)
        .env("AWS_ACCESS_KEY_ID", "dummy")
        .env("AWS_SECRET_ACCESS_KEY", "dummy")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER", NOWHERE)
        .env("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", NOWHERE)
        .env("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", NOWHERE)
        .env("CLOUDSDK_AUTH_ACCESS_TOKEN", "dummy")
        .env("GCE_METADATA_HOST", "127.0.0.1:9")
        .env("AZURE_RESOURCE_MANAGER_ENDPOINT", NOWHERE)
        .env("AZURE_STORAGE_SERVICE_ENDPOINT", NOWHERE)
        .env("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        .envs([("IDENTITY_ENDPOINT", NOWHERE), ("IDENTITY_HEADER", "dummy")])
        .env("OS_CLIENT_CONFIG_FILE", "/dev/null")
        .env("NO_COLOR", "1")
        .env_remove("SUDO_UID")
}

/// A folder on the build's disk that outlives a run, for large files.
pub(crate) fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// A folder on the build's disk, which unlike /tmp has room for images.
pub(crate) fn folder() -> TempDir {
    tempfile::tempdir_in(scratch()).unwrap()
}

/// Writes a file and its missing folders. One that starts with `#!` is executable.
pub(crate) fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let (path, content) = (path.as_ref(), content.as_ref());
    fs_err::create_dir_all(path.parent().unwrap()).unwrap();
    fs_err::write(path, content).unwrap();
    if content.starts_with(b"#!") {
        fs_err::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    path.to_owned()
}

/// Where `tests/setup` put the programs and releases that Debian does not have.
pub(crate) fn tools() -> PathBuf {
    std::env::var_os("KBAKE_TEST_TOOLS").expect("run the tests through make").into()
}

/// A folder of `../shared/data`, which is not part of the repository.
///
/// A test that reads it is ignored, and its name ends in `on_shared_data`, by which make runs it.
pub(crate) fn shared_data(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(name);
    assert!(path.exists(), "../shared/data/{name} is not there");
    path
}

/// What a command that ends with `status` prints under `--json`.
#[track_caller]
pub(crate) fn result(command: &mut Command, status: i32) -> Value {
    serde_json::from_str(&command.arg("--json").exits(status).0).unwrap()
}

/// Runs a command and asserts how it ended.
pub(crate) trait Run {
    /// Asserts the exit status, and returns standard output and standard error.
    fn exits(&mut self, code: i32) -> (String, String);

    /// Asserts success, and returns standard output.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        self.exits(0).0
    }

    /// Asserts the exit status, and that standard error has each of `phrases`.
    #[track_caller]
    fn fails(&mut self, code: i32, phrases: &[&str]) -> String {
        let (_, stderr) = self.exits(code);
        for phrase in phrases {
            assert!(stderr.contains(phrase), "no {phrase:?} in:\n{stderr}");
        }
        stderr
    }
}

impl Run for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> (String, String) {
        let Output { status, stdout, stderr } =
            self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8_lossy(&text).into());
        assert_eq!(status.code(), Some(code), "{self:?}\n{stdout}\n{stderr}");
        (stdout, stderr)
    }
}

/// Text as Notepad saves it, and as PowerShell's `>` does.
pub(crate) fn saved_on_windows(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{text}\n").replace('\n', "\r\n");
    [text.clone().into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
}
