//! What the image tests are built from.

pub(crate) mod archive;
pub(crate) mod containers;
pub(crate) mod debian;
pub(crate) mod disk;
pub(crate) mod guest;
pub(crate) mod site;
pub(crate) mod tiny;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Run, scratch, tools};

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
    let folder = folder();
    write(
        folder.path().join("main.c"),
        format!("#include <stdio.h>\n#include <unistd.h>\nint main(void) {{ {body} }}\n"),
    );
    shell(folder.path(), "cc -static -s main.c");
    fs_err::read(folder.path().join("a.out")).unwrap()
}

/// Kubernetes 1.32.3, as `tests/fetch-kubernetes` packs it.
pub(crate) fn real_kubernetes() -> PathBuf {
    tools().join("kubernetes-server-linux-amd64.tar.gz")
}
