//! mmdebstrap, which kbake's speed and installed tree are measured against.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Installs the archives' packages of `lock` into `target`, a folder or a tar file.
///
/// `mirror` is the URL of the main archive, to which that of the security one adds `-security`.
pub(crate) fn mmdebstrap(lock: &Value, mirror: &str, target: &Path) -> Command {
    let batches = lock["packages"]["batches"].as_array().unwrap();
    let packages = batches.iter().flat_map(|batch| batch.as_array().unwrap());
    let wanted: Vec<_> = packages
        .filter(|package| !package["archive"].is_null())
        .map(|package| ["name", "version"].map(|key| package[key].as_str().unwrap()).join("="))
        .collect();
    let keys = Path::new(env!("CARGO_MANIFEST_DIR")).join("overlays/data/keys");
    let source = |key: &str, archive: &str, suite: &str| {
        format!("deb [signed-by={}] {mirror}{archive} {suite} main", keys.join(key).display())
    };
    let mut command = Command::new("mmdebstrap");
    command.args(["--quiet", "--variant=essential", "--dpkgopt=force-unsafe-io"]);
    let lean = keys.join("../files/lean/etc/dpkg/dpkg.cfg.d/kbake-lean");
    command.arg(format!("--dpkgopt={}", lean.display()));
    // apt's own user may not be able to read the checkout.
    command.args(["--aptopt=APT::Sandbox::User \"root\"", "--aptopt=Acquire::Languages \"none\""]);
    command.arg(format!("--include={}", wanted.join(","))).arg("trixie").arg(target).args([
        source("debian.asc", "", "trixie"),
        source("debian.asc", "", "trixie-updates"),
        source("debian-security.asc", "-security", "trixie-security"),
    ]);
    command
}
