//! The safe defaults of `addons`, `mirror` and `upload`, in the jobs of `kbake release`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::rig::kbake;
use crate::support::{Run, folder, write};

pub(super) fn release(project: &Path, tables: &str) -> Command {
    let file = format!("kubernetes = 'v1.32.3'\n{tables}\ndestination = 'store'\n");
    write(project.join("kbake.toml"), file);
    let mut command = kbake("release");
    command.current_dir(project);
    command
}

fn build_folder(project: &Path) -> PathBuf {
    let version = project.join("store/v1.32.3");
    version.join(fs::read_to_string(version.join("build.txt")).unwrap())
}

#[test]
fn a_release_keeps_secrets_at_home_and_private_manifests_private() {
    let project = folder();
    let secret = write(project.path().join("in/secret.yaml"), "kind: Secret");
    fs::set_permissions(secret, Permissions::from_mode(0o600)).unwrap();
    write(project.path().join("files/.env"), "TOKEN=secret");
    write(project.path().join("files/tool"), "tool");
    release(project.path(), "[[addons]]\npath = 'in'\n[upload]\npath = 'files'")
        .fails(0, &["left out files/.env"]);

    let build = build_folder(project.path());
    assert!(build.join("files/tool").exists() && !build.join("files/.env").exists());
    assert_eq!(build.join("addons/secret.yaml").metadata().unwrap().mode() & 0o777, 0o600);

    // Whatever lists the secret's digest is as private as the secret.
    let mode = |path: PathBuf| path.metadata().unwrap().mode() & 0o777;
    for name in ["receipts/addons.json", "release.json", "release.lock", "release.md"] {
        assert_eq!(mode(build.join(name)), 0o600, "{name}");
    }
    assert_eq!(mode(build.join("receipts/files.json")), mode(build.join("files/tool")));
    let lock = project.path().join("release.lock");
    assert_eq!(mode(lock.clone()), 0o600);
    fs::set_permissions(&lock, Permissions::from_mode(0o644)).unwrap();
    kbake("release").current_dir(&project).succeeds();
    assert_eq!(mode(lock), 0o600);
}

#[test]
fn a_release_from_a_closed_checkout_is_readable_and_needs_every_link() {
    let project = folder();
    fs::set_permissions(&project, Permissions::from_mode(0o700)).unwrap();
    let tool = write(project.path().join("files/tool"), "tool");
    write(project.path().join("disk"), "disk");
    symlink("../disk", project.path().join("files/disk")).unwrap();
    release(project.path(), "[[addons]]\n[upload]\npath = 'files'").fails(2, &["files/disk"]);
    release(project.path(), "[[addons]]\n[upload]\npath = ['files', 'files/disk']").succeeds();

    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    for name in ["files/disk", "addons/dns.yaml", "receipts/files.json", "release.json"] {
        assert_eq!(mode(&build_folder(project.path()).join(name)), mode(&tool), "{name}");
    }
}

#[test]
fn a_release_with_no_cloud_has_no_storage_class() {
    let project = folder();
    release(project.path(), "[[addons]]\n[upload]").succeeds();
    let addons = build_folder(project.path()).join("addons");
    assert!(addons.join("dns.yaml").exists() && !addons.join("storage-class.yaml").exists());
}

#[test]
fn a_release_fails_on_an_image_that_would_stay() {
    let project = folder();
    write(project.path().join("a.yaml"), "hub: docker.io/istio");
    let table = "[[addons]]\npath = 'a.yaml'\nregistry = 'r.example'\nmirror = false";
    release(project.path(), &format!("{table}\n[upload]")).fails(1, &["would stay", "`allow`"]);
    release(project.path(), &format!("{table}\nallow = 'docker.io/istio'\n[upload]")).succeeds();
}
