//! This machine's mirror of Debian's archive.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use super::Run;

pub(crate) static MIRROR: LazyLock<String> = LazyLock::new(|| {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/debian-mirror");
    Command::new(script).succeeds().trim().to_owned()
});

/// The file at `path`, which follows the mirror's URL directly.
pub(crate) fn fetch(path: &str) -> Option<Vec<u8>> {
    let mut curl = Command::new("curl");
    let output =
        curl.args(["-sfL", "--retry", "3", &format!("{}{path}", *MIRROR)]).output().unwrap();
    output.status.success().then_some(output.stdout)
}
