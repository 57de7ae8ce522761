//! A lock that kbake 0.1.0 wrote fits the same inputs, and no edited ones.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::rig::{folder, shell, write};
use crate::support::{Run, kbake};

/// The inputs of the released image, with its lock in `stored`.
fn inputs() -> TempDir {
    let folder = folder();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kbake/releases/0.1.0");
    shell(folder.path(), &format!("cp -rT '{source}' . && chmod -R a+rX ."));
    // A dry run reads only the header of an x86-64 program.
    let program = [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[2, 0, 62, 0], &[0; 44]].concat();
    for name in ["bin/kubelet", "ecr-credential-provider"] {
        write(folder.path().join(name), &program);
    }
    folder
}

fn dry_run(folder: &Path) -> Command {
    let flags = "image --dry-run --lock=stored/kbake.lock --kubernetes=bin --overlay=overlay --run=setup
        --ca-cert=ca.pem --credential-provider=ecr-credential-provider
        --registry-mirror=docker.io=https://hub.example --registry-mirror=quay.io=https://quay.example/v2/q";
    let mut command = kbake();
    command.current_dir(folder).args(flags.split_whitespace());
    command
}

#[test]
fn an_edit_to_the_users_recipe_is_a_difference_and_a_newer_base_is_not() {
    let folder = inputs();
    let recipe = "name = 'trixie'\nextends = 'trixie'\n";
    write(folder.path().join("own.toml"), recipe);
    dry_run(folder.path()).arg("--distro=own.toml").succeeds();
    write(folder.path().join("own.toml"), format!("{recipe}packages = ['jq']"));
    dry_run(folder.path()).arg("--distro=own.toml").fails(2, &["the recipe: the content differs"]);
    write(folder.path().join("own.toml"), format!("{recipe}without.overlays = ['kbake:networkd']"));
    dry_run(folder.path())
        .arg("--distro=own.toml")
        .fails(2, &["built-in overlays and scripts: the"]);
}

#[test]
fn saying_how_to_read_the_modes_is_no_difference_and_an_edited_script_is() {
    let folder = inputs();
    shell(
        folder.path(),
        "chmod -R go= overlay; sed -i '1i private = false' overlay/kbake-overlay.toml",
    );
    dry_run(folder.path()).succeeds();
    shell(folder.path(), "echo true >>setup");
    dry_run(folder.path()).fails(2, &["script 1: the content differs"]);
}

#[test]
fn the_packages_that_the_recipe_has_gained_since_are_named() {
    let folder = inputs();
    dry_run(folder.path())
        .fails(0, &["will lack these packages", "netplan.io", "--update packages"]);
}
