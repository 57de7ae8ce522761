//! `kbake upload` to a folder, and the checks that come before any transfer.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use kbake_common::digest::Digest;
use tempfile::TempDir;

use super::rig::{MIB, kbake, noise};
use crate::support::{Run, folder, saved_on_windows, write};

struct Work(TempDir);

impl Work {
    fn with(files: &[(&str, &str)]) -> Self {
        let work = Self(folder());
        files.iter().for_each(|(name, text)| _ = write(work.0.path().join(name), text));
        work
    }

    fn upload(&self, arguments: &str) -> Command {
        let mut command = kbake("upload");
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.path().join(name)).ok()
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }
}

#[test]
fn files_arrive_with_checksums_that_sha256sum_accepts() {
    let work = Work::with(&[("in/bin/ключ a+b", "one"), ("in/empty", ""), ("lone", "two")]);
    fs::set_permissions(work.0.path().join("lone"), Permissions::from_mode(0o755)).unwrap();
    let planned = work.upload("in lone out --dry-run").succeeds();
    assert!(planned.matches("missing").count() == 3 && !work.has("out"), "{planned}");

    work.upload("in lone out").succeeds();
    for name in ["bin/ключ a+b", "empty", "lone"] {
        // As in Kubernetes' instructions for installing kubectl.
        let script = r#"echo "$(cat "$1.sha256")  $1" | sha256sum --check"#;
        Command::new("sh")
            .args(["-c", script, "-", name])
            .current_dir(work.0.path().join("out"))
            .succeeds();
    }
    assert_eq!(work.read("out/lone.sha256"), Some(Digest::of("two").hex()));
    let is_executable = |name| work.0.path().join(name).metadata().unwrap().mode() & 0o100 != 0;
    assert!(is_executable("out/lone") && !is_executable("out/empty"));
    assert_eq!(work.upload("in lone out").succeeds().matches("present").count(), 3);
}

#[test]
fn other_content_is_replaced_only_by_force_and_stops_nothing_else() {
    let work = Work::with(&[("in/a", "new"), ("in/b", "b"), ("out/a", "old")]);
    let call = "in out --marker stable.txt=v1.0.0";
    let (table, errors) = work.upload(call).exits(1);
    assert!(errors.contains("--force") && table.contains("withheld"), "{table}{errors}");
    assert_eq!([work.read("out/a").unwrap(), work.read("out/b").unwrap()], ["old", "b"]);
    assert!(!work.has("out/a.sha256") && !work.has("out/stable.txt"));

    work.upload(call).arg("--force").succeeds();
    assert_eq!(work.read("out/a").unwrap(), "new");
    assert_eq!(work.read("out/stable.txt").unwrap(), "v1.0.0");
}

#[test]
fn a_marker_moves_backwards_only_with_rollback() {
    let work = Work::with(&[("a", "a"), ("out/stable.txt", "v1.10.0\n")]);
    let older = "a out/v1.9.0 --marker ../stable.txt=v1.9.0";
    work.upload(older).fails(1, &["v1.10.0", "--rollback"]);
    assert!(!work.has("out/v1.9.0/a"));
    work.upload(older).arg("--rollback").succeeds();
    assert_eq!(work.read("out/stable.txt").unwrap(), "v1.9.0");
    work.upload("a out --marker stable.txt=v1.10.0-rc.1").succeeds();
    assert_eq!(work.read("out/stable.txt").unwrap(), "v1.10.0-rc.1");
}

#[test]
fn a_marker_that_was_saved_on_windows_is_compared_like_any_other() {
    for marker in saved_on_windows("v1.10.0") {
        let work = Work::with(&[("a", "a")]);
        write(work.0.path().join("out/stable.txt"), marker);
        work.upload("a out --marker stable.txt=v1.9.0")
            .fails(1, &["it says v1.10.0, which is newer"]);
        // Those who fetch the marker with curl need it plain, so it is written again.
        work.upload("a out --marker stable.txt=v1.10.0").succeeds();
        assert_eq!(work.read("out/stable.txt").unwrap(), "v1.10.0");
    }
}

#[test]
fn a_given_checksum_is_checked_and_kept() {
    let line = format!("{}  good\r\n", Digest::of("good").hex());
    let files = [
        ("in/good", "good"),
        ("in/good.sha256", &line),
        ("in/bad", "bad"),
        ("in/bad.sha256", &line),
    ];
    let work = Work::with(&files);
    work.upload("in out").fails(1, &["in/bad", &Digest::of("bad").hex()]);
    assert_eq!(work.read("out/good.sha256"), Some(line));
    assert_eq!(fs::read_dir(work.0.path().join("out")).unwrap().count(), 2);
}

#[test]
fn holes_stay_holes() {
    let work = Work::with(&[]);
    let disk = File::create(work.0.path().join("disk")).unwrap();
    disk.set_len(200 * MIB as u64).unwrap();
    for offset in [0, 8 * MIB - 100, 100 * MIB + 1] {
        disk.write_all_at(&noise(1, 5000), offset as u64).unwrap();
    }
    work.upload("disk out").succeeds();
    Command::new("cmp").args(["disk", "out/disk"]).current_dir(work.0.path()).succeeds();
    assert!(work.0.path().join("out/disk").metadata().unwrap().blocks() * 512 < MIB as u64);
}

#[test]
fn a_wrong_call_sends_nothing() {
    let files = [("a/x", "1"), ("b/x", "2"), ("c/x/y", "3"), ("d/z", ""), ("d/z.sha256", "<html>")];
    let work = Work::with(&files);
    fs::create_dir(work.0.path().join("empty")).unwrap();
    for (arguments, cause) in [
        ("a b out", "a/x and b/x would both be stored as x"),
        ("a c out", "both a file and the folder"),
        ("a out --marker x.sha256=v1.0.0", "written twice"),
        ("a out --marker stable.txt=latest", "not a version"),
        ("a nothing out", "cannot read nothing"),
        ("a empty out", "holds no files"),
        ("d out", "d/z.sha256 holds no SHA-256"),
        ("a/x b/x", "is a file"),
        (". out", "inside the source"),
        ("a deploy@host:/srv", "does not upload over SSH"),
        ("a r2://out", "AWS_ENDPOINT_URL"),
        ("a out --jobs 0", "--jobs"),
        ("a out --timeout soon", "300s"),
    ] {
        work.upload(arguments).fails(2, &[cause]);
        assert!(!work.has("out"), "{arguments}");
    }
}

#[test]
fn mirror_needs_a_place_and_valid_images() {
    kbake("mirror").fails(2, &["nowhere to copy", "--registry"]);
    let call = |arguments: &[&str]| {
        let mut command = kbake("mirror");
        command.args(["--registry", "127.0.0.1:9"]).args(arguments);
        command
    };
    call(&["--image", "127.0.0.1:8/a:v1+b"]).fails(2, &["not an image reference"]);
    call(&["--image", "127.0.0.1:8/a", "--keep", "127.0.0.1:8"]).fails(2, &["no image to copy"]);
    let work = Work::with(&[("images.txt", "127.0.0.1:8/a:1\n127.0.0.1:8/b 2\n")]);
    call(&["images.txt"]).current_dir(&work.0).fails(2, &["images.txt:2"]);
    call(&["--from-archive", "."]).fails(2, &["not an OCI layout"]);
    call(&["--image", "127.0.0.1:8/a", "--registry-ca", "Cargo.toml"])
        .fails(2, &["no certificate"]);
}

#[cfg(not(feature = "aws"))]
#[test]
fn a_build_without_aws_says_so() {
    Work::with(&[("a", "a")]).upload("a s3://bucket").fails(2, &["without the `aws` feature"]);
}

#[test]
fn what_a_stopped_run_has_left_is_never_published() {
    let drafts = ["in/.kbake-draft/disk.raw", "in/sub/.kbake-1-a"];
    let work = Work::with(&[("in/file", ""), (drafts[0], "half"), (drafts[1], "half")]);
    assert_eq!(work.upload("in out").succeeds().lines().count(), 2, "a header and one file");
    write(work.0.path().join("in/.kbake-ready/SHA256SUMS"), "");
    work.upload("in out").fails(2, &["has not finished replacing the image in in"]);
}

#[test]
fn secrets_and_links_that_lead_out_are_sent_only_if_they_are_named() {
    let secrets = ["in/.env", "in/sub/.git/config", "in/.aws/credentials", "outside/key"];
    let work = Work::with(&secrets.map(|name| (name, "secret")));
    write(work.0.path().join("in/.well-known/file"), "public");
    let links = [
        ("../outside", "folder"),
        ("../outside/key", "key"),
        (".env", "env"),
        (".well-known/file", "near"),
    ];
    for (target, name) in links {
        symlink(target, work.0.path().join("in").join(name)).unwrap();
    }
    let (table, notes) = work.upload("in out").exits(0);
    let keys = Vec::from_iter(table.lines().skip(1).filter_map(|row| row.split(' ').next_back()));
    assert_eq!(keys, [".well-known/file", "near"]);
    for name in [".env", "sub/.git", ".aws", "folder", "key", "env"] {
        assert!(
            notes.contains(&format!("left out in/{name}:")) && !work.has(&format!("out/{name}")),
            "{notes}"
        );
    }
    work.upload("in in/.env in/key out").fails(0, &["left out in/folder"]);
    assert_eq!([work.read("out/.env").unwrap(), work.read("out/key").unwrap()], ["secret"; 2]);
}

#[test]
fn a_copy_and_its_checksum_are_no_more_readable_than_the_source() {
    let work = Work::with(&[("in/key", "a"), ("in/closed/inner", "b"), ("in/later", "c")]);
    let set = |name, mode| {
        fs::set_permissions(work.0.path().join(name), Permissions::from_mode(mode)).unwrap()
    };
    let mode = |name: &str| work.0.path().join(name).metadata().unwrap().mode() & 0o777;
    set("in/key", 0o600);
    set("in/closed", 0o700);
    work.upload("in out").succeeds();
    assert_eq!(mode("out/later"), mode("in/later"));
    set("in/later", 0o600);
    work.upload("in out").succeeds();
    for name in ["key", "closed/inner", "later"] {
        assert_eq!(
            [mode(&format!("out/{name}")), mode(&format!("out/{name}.sha256"))],
            [0o600; 2],
            "{name}"
        );
    }
}

#[test]
fn a_closed_argument_keeps_its_files_private_and_a_closed_checkout_does_not() {
    let work = Work::with(&[("closed/a", "a"), ("open/a", "a")]);
    for name in [".", "closed"] {
        fs::set_permissions(work.0.path().join(name), Permissions::from_mode(0o700)).unwrap();
    }
    let mode = |name: &str| work.0.path().join(name).metadata().unwrap().mode() & 0o777;
    for arguments in ["closed whole", "closed/a one", "./open public"] {
        work.upload(arguments).succeeds();
    }
    assert_eq!([mode("whole/a"), mode("one/a"), mode("public/a")], [0o600, 0o600, mode("open/a")]);
}

#[test]
fn a_marker_needs_every_link_and_a_named_path_keeps_its_place() {
    let work = Work::with(&[("in/a", "a"), ("in/sub/.env", "secret"), ("disk", "disk")]);
    symlink("../../disk", work.0.path().join("in/sub/disk")).unwrap();
    work.upload("in out --marker stable.txt=v1.0.0").fails(2, &["in/sub/disk", "path of its own"]);
    assert!(!work.has("out"));

    let (_, notes) =
        work.upload("in ./in/sub/.env in/sub/disk out --marker stable.txt=v1.0.0").exits(0);
    assert!(
        !notes.contains("left out") && !work.has("out/.env") && !work.has("out/disk"),
        "{notes}"
    );
    let stored =
        ["out/sub/.env", "out/sub/disk", "out/stable.txt"].map(|name| work.read(name).unwrap());
    assert_eq!(stored, ["secret", "disk", "v1.0.0"]);
}
