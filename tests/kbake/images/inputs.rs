//! Mistakes in a user's own files and flags, all found before the slow part.

use std::process::Command;

use super::rig::tiny::{Tiny, any_program};
use super::rig::{archive, shell};
use crate::support::Run;

#[test]
fn a_wrong_flag_or_file_is_named_with_its_remedy() {
    let tiny = Tiny::new();
    let deb = archive::deb("own 1", &[("usr/share/own", "text")]);
    tiny.write("cut.deb", &deb[..deb.len() - 20]);
    tiny.write("arm.deb", archive::deb("own 1; Architecture: arm64", &[]));
    tiny.write("needy.deb", archive::deb("own 1; Depends: absent", &[]));
    tiny.write("undefined/etc/a.j2", "fine\n{{ kubernetes.verison }}");
    tiny.write("twice/a", "");
    tiny.write("twice/a.j2", "");
    tiny.write("mode/kbake-overlay.toml", "[paths]\n'/a' = { mode = 600 }");
    tiny.write("provider", any_program());
    tiny.write("quoted/kbake-overlay.toml", "format = '1'");
    tiny.write("space/kbake-overlay.toml", "enable\u{a0}= []");
    tiny.write("date.toml", "extends = 'tiny.toml'\nsecurity_fixes_until = '30/06/2028'");
    tiny.write("bare-date.toml", "extends = 'tiny.toml'\nsecurity_fixes_until = 30/06/2028");
    shell(
        tiny.path(),
        "openssl genrsa -out key.pem; mkdir pipe; mkfifo pipe/a; mkdir large; head -c 300M <(yes) >large/a; truncate -s 8G disk.raw",
    );

    let cases: [(&str, &[&str]); _] = [
        ("--lock disk.raw", &["disk.raw is larger than the limit of 256 MiB"]),
        ("--run disk.raw", &["disk.raw is larger than the limit"]),
        ("--ca-cert disk.raw", &["disk.raw is larger than the limit"]),
        ("--deb disk.raw", &["disk.raw is not a Debian package"]),
        ("--source disk.raw", &["disk.raw", "no tarball"]),
        ("--preload disk.raw", &["disk.raw", "no tarball"]),
        ("--containerd disk.raw", &["disk.raw", "no tarball"]),
        ("--overlay quoted", &["write 1, with no quotes"]),
        ("--overlay space", &["1:7 is a no-break"]),
        ("--distro date.toml", &["date.toml:2:", "\"2028-06-30\""]),
        ("--distro bare-date.toml", &["bare-date.toml:2:", "\"2028-06-30\""]),
        ("--deb cut.deb", &["cut.deb is not a whole Debian package"]),
        ("--deb arm.deb", &["built for arm64"]),
        ("--deb needy.deb", &["own 1 would require", "absent"]),
        ("--deb absent.deb", &["absent.deb"]),
        ("--package a,b", &["not one package"]),
        ("--overlay undefined", &["undefined/etc/a.j2:2", "docs/images.md"]),
        ("--overlay twice", &["both /a and /a.j2"]),
        ("--overlay mode", &["kbake-overlay.toml:2:", "expected a string"]),
        ("--overlay pipe", &["pipe/a is a device, pipe or socket"]),
        ("--overlay key.pem", &["not a folder"]),
        ("--run absent.sh", &["absent.sh"]),
        ("--ca-cert key.pem", &["holds no certificate"]),
        ("--size fits", &["such as 8GiB", "`fit`"]),
        ("--size 1TiB --format vhd", &["a VHD of at most 1023 GiB", "--size"]),
        ("--format qcow2,qcow2-compressed", &["both written to disk.qcow2", "--format"]),
        ("--size 10M", &["too small", "--size"]),
        ("--size 400M --overlay large", &["too small for the image's", "give --size 1GiB"]),
        ("--mirror debain=http://127.0.0.1:9", &["unknown archive", "debian-security"]),
        ("--mirror ftp://127.0.0.1:9", &["--mirror is wrong", "http://"]),
        ("--registry-mirror https://mirror.example", &["docker.io=https://"]),
        (
            "--registry-mirror docker.io=https://me:pw@mirror.example",
            &["would be baked into the image"],
        ),
        (
            "--credential-provider provider",
            &["credential-providers.yaml", "ecr-credential-provider"],
        ),
    ];
    for (arguments, phrases) in cases {
        tiny.bake(&arguments.split(' ').collect::<Vec<_>>()).fails(2, phrases);
    }
    assert!(!tiny.path().join("out").exists());
    assert_eq!(tiny.site.requests(".deb").len(), 0);
}

#[test]
fn an_output_folder_is_locked_and_a_strangers_files_are_kept() {
    let tiny = Tiny::new();
    let theirs = tiny.write("out/SHA256SUMS", "theirs");
    tiny.bake(&["-o", "out"]).fails(2, &["SHA256SUMS that is not from a kbake image"]);
    assert_eq!(shell(tiny.path(), "ls -A out; cat out/*"), "SHA256SUMS\ntheirs");

    let lock = std::fs::File::open(theirs.parent().unwrap()).unwrap();
    lock.lock().unwrap();
    tiny.bake(&["-o", "out"]).fails(1, &["another bake is writing to out"]);
}

fn confined(tiny: &Tiny, setup: &str) -> Command {
    let mut command = crate::support::confined(setup);
    command.current_dir(tiny.path()).args(tiny.bake(&["-o", "small/out"]).get_args());
    command
}

#[test]
fn a_full_disk_is_named_as_such() {
    let tiny = Tiny::new();
    let small = "mkdir -p small; mount -t tmpfs -o size=32k none small";
    confined(&tiny, small).fails(1, &["free, and the image needs", "--output"]);
    confined(&tiny, small)
        .env("KBAKE_CACHE_DIR", "small/cache")
        .fails(1, &["No space left", "KBAKE_CACHE_DIR"]);
}

#[test]
fn missing_namespace_rights_are_named_with_their_cure() {
    let tiny = Tiny::new();
    confined(&tiny, "echo 0 >/proc/sys/user/max_pid_namespaces")
        .fails(1, &["private namespaces", "--privileged"]);
    assert_eq!(tiny.site.requests("").len(), 0);
}
