//! What the image tests are built from.

pub(crate) mod account;
pub(crate) mod archive;
pub(crate) mod arm64;
pub(crate) mod containers;
pub(crate) mod debian;
pub(crate) mod disk;
pub(crate) mod guest;
pub(crate) mod peer;
pub(crate) mod site;
pub(crate) mod tiny;
pub(crate) mod upstream;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Run, tools};
pub(crate) use crate::support::{folder, write};

/// Runs `script` in `folder`, with the administrator's programs on the path, and returns its output.
#[track_caller]
pub(crate) fn shell(folder: &Path, script: &str) -> String {
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(folder).env("PATH", path).succeeds()
}

/// A gzipped tarball of `files`.
pub(crate) fn tarball(files: &[(&str, &[u8])]) -> Vec<u8> {
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        tar.append_data(&mut header, path, *content).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// A real, static program whose `main` is `body`.
pub(crate) fn program(body: &str) -> Vec<u8> {
    compile("cc", body)
}

fn compile(compiler: &str, body: &str) -> Vec<u8> {
    let folder = folder();
    write(
        folder.path().join("main.c"),
        format!("#include <stdio.h>\n#include <unistd.h>\nint main(void) {{ {body} }}\n"),
    );
    shell(folder.path(), &format!("{compiler} -static -s main.c"));
    fs_err::read(folder.path().join("a.out")).unwrap()
}

/// Kubernetes 1.32.3, as `tests/fetch-kubernetes` packs it.
pub(crate) fn real_kubernetes() -> PathBuf {
    tools().join("kubernetes-server-linux-amd64.tar.gz")
}
