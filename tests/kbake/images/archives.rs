//! Signatures, hashes, retries and logins, against archives on loopback.

use std::process::Command;

use super::rig::archive::{self, Signer};
use super::rig::site::{Fault, Site};
use super::rig::tiny::{INDEX, SUITE, Tiny};
use crate::support::{Run, host_mirror, saved_on_windows, shared_data};

const IN_RELEASE: &str = "/debian/dists/tiny/InRelease";

#[test]
fn a_release_is_trusted_only_as_it_was_signed() {
    let tiny = Tiny::new();
    assert_eq!(tiny.plan(&[])["packages"]["base"], "1");

    let signed = String::from_utf8(tiny.site.take(IN_RELEASE)).unwrap();
    tiny.dry_run(&[]).fails(1, &["neither InRelease nor Release", "--mirror main=URL"]);
    tiny.site.put(IN_RELEASE, signed.replace("2019", "2020"));
    tiny.dry_run(&[]).fails(1, &["cannot be trusted", "changed after it was signed", "--mirror"]);
    tiny.site.put(IN_RELEASE, tiny.release.clone());
    tiny.dry_run(&[]).fails(1, &["not a signed message"]);

    let stranger = Signer::new("never");
    tiny.site.put(IN_RELEASE, stranger.sign(&tiny.release, "--clearsign"));
    tiny.dry_run(&[]).fails(1, &[&stranger.fingerprint, "not a key of the recipe"]);
    tiny.sign(&tiny.release, "--digest-algo SHA1");
    tiny.dry_run(&[]).fails(1, &["weaker than SHA-256"]);
    tiny.sign(&tiny.release.replace("tiny", "other"), "");
    tiny.dry_run(&[]).fails(1, &["it describes other, not tiny"]);

    tiny.site.put(IN_RELEASE, signed);
    tiny.signer.revoke();
    tiny.write("key.asc", tiny.signer.public_key());
    tiny.dry_run(&[]).fails(1, &["the key is revoked"]);
}

#[test]
fn an_armoured_key_that_was_saved_on_windows_is_read() {
    let tiny = Tiny::new();
    for key in saved_on_windows(str::from_utf8(tiny.signer.public_key().as_ref()).unwrap()) {
        tiny.write("key.asc", key);
        tiny.dry_run(&[]).succeeds();
    }
}

#[test]
fn what_has_expired_counts_only_for_an_archived_suite() {
    let old_key = Tiny::with(Signer::new("1y"), &[]);
    old_key.dry_run(&[]).fails(1, &["the key expired at 2020-06-30", "archived = true"]);
    let old_release = Tiny::new();
    old_release
        .sign(&format!("Valid-Until: Tue, 09 Jul 2019 00:00:00 UTC\n{}", old_release.release), "");
    old_release.dry_run(&[]).fails(1, &["it expired at 2019-07-09", "archived = true"]);

    for tiny in [old_key, old_release] {
        tiny.recipe("archived = true");
        tiny.dry_run(&[]).succeeds();
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn jessies_real_release_verifies_with_the_shipped_keys_on_shared_data() {
    let data = shared_data("jessie");
    let (tiny, site) = (Tiny::new(), Site::start());
    let mut release = fs_err::read(data.join("Release")).unwrap();
    site.put("/dists/jessie/Release", release.clone());
    site.put("/dists/jessie/Release.gpg", fs_err::read(data.join("Release.gpg")).unwrap());
    tiny.write("real.toml", "extends = 'jessie'\nwithout.repositories = ['security', 'docker']\nkubernetes.versions = '*'");
    let bake = || tiny.dry_run(&["--distro", "real.toml", "--mirror", &site.url("")]);

    // The indexes are not to be had here, and are asked for only once the Release is trusted.
    bake().fails(
        1,
        &["has no index main/binary-amd64/Packages", "no security fixes since 2020-06-30"],
    );
    assert!(!site.requests("Packages.xz").is_empty());

    release[1000] ^= 1;
    site.put("/dists/jessie/Release", release);
    bake().fails(1, &["its Release cannot be trusted", "changed after it was signed"]);
}

#[test]
fn an_index_or_package_with_the_wrong_hash_is_refused() {
    let tiny = Tiny::new();
    for (path, mut command) in [
        (format!("{SUITE}/{INDEX}"), tiny.dry_run(&[])),
        ("/debian/pool/base_1.deb".into(), tiny.bake(&["-o", "out"])),
    ] {
        let good = tiny.site.take(&path);
        tiny.site.put(&path, [&good[..good.len() - 1], b"!"].concat());
        command.fails(1, &[&path, "its hash is", "another mirror"]);
        tiny.site.put(&path, good);
    }
    assert!(!tiny.path().join("out").exists());
}

#[test]
fn a_download_is_retried_and_resumed_and_then_cached() {
    let (tiny, index) = (Tiny::new(), format!("{SUITE}/{INDEX}"));
    tiny.site.spoil(IN_RELEASE, &[Fault::Status(503)]);
    tiny.site.spoil(&index, &[Fault::Cut, Fault::Status(500)]);
    tiny.dry_run(&[]).succeeds();
    tiny.dry_run(&[]).succeeds();

    let resumed: Vec<_> =
        tiny.site.requests(&index).iter().map(|it| it.headers.contains_key("range")).collect();
    assert_eq!(resumed, [false, true, true]);
}

#[test]
fn packages_are_chosen_across_repositories_or_the_reason_is_given() {
    let tiny = Tiny::with(
        Signer::new("never"),
        &[
            "tool 1; Depends: library",
            "library 1",
            "needy 1; Depends: middle",
            "middle 1; Depends: library (>= 9)",
        ],
    );
    let vendor = Signer::new("never");
    let index = archive::pool(&tiny.site, "/flat", &[archive::deb("library 1+deb13u1", &[])]);
    let release = archive::release(&tiny.site, "/flat", "", ("Packages", index));
    tiny.site.put("/flat/Release.gpg", vendor.sign(&release, "--detach-sign"));
    tiny.site.put("/flat/Release", release);
    tiny.site.put("/flat/key", [tiny.signer.public_key(), vendor.public_key()].concat());
    let pin = |fingerprint: &str| {
        tiny.recipe(&format!(
            "[repositories.flat]\nurl = '{}'\nkey_url = 'key'\nfingerprint = '{fingerprint}'",
            tiny.site.url("/flat")
        ));
    };

    pin(&vendor.fingerprint);
    assert_eq!(tiny.plan(&["--package", "tool"])["packages"]["library"], "1+deb13u1");
    assert_eq!(tiny.plan(&["--package", "library=1"])["packages"]["library"], "1");
    tiny.dry_run(&["--package", "tol"])
        .fails(2, &["no repository has a package tol", "did you mean tool?"]);
    tiny.dry_run(&["--package", "needy"])
        .fails(2, &["needy 1 would require", "middle 1 would require", "library (>= 9)"]);

    // The file has the vendor's key too, but only the pinned one counts.
    pin(&tiny.signer.fingerprint);
    tiny.dry_run(&[]).fails(1, &["the repository flat", "not a key of the recipe"]);
    pin(&"0".repeat(40));
    tiny.dry_run(&[]).fails(1, &["cannot use the key at", &vendor.fingerprint]);
}

#[test]
fn logins_are_used_and_never_shown() {
    let tiny = Tiny::new();
    tiny.site.demand("Basic bWU6czNjcmV0");
    tiny.dry_run(&[]).fails(1, &["401", "auth.conf", ".netrc"]);
    assert_eq!(tiny.site.requests("").len(), 1, "a refusal is not retried");

    let netrc = tiny.write("netrc", "machine 127.0.0.1 login me password s3cret\n");
    tiny.write(
        "apt/auth.conf.d/site.conf",
        format!("machine {}\r\nlogin me\r\npassword s3cret\r\n", tiny.site.url("/debian")),
    );
    let mirror = tiny.site.url("/debian").replace("//", "//me:s3cret@");
    let ways: [&dyn Fn(&mut Command) -> &mut Command; 3] = [
        &|command| command.env("NETRC", &netrc),
        &|command| {
            command
                .env("KBAKE_APT_DIR", tiny.path().join("apt"))
                .arg(format!("--mirror=debian={}", *host_mirror::MIRROR))
        },
        &|command| command.args(["--mirror", &mirror]),
    ];
    for way in ways {
        let (stdout, stderr) = way(&mut tiny.dry_run(&["--verbose"])).exits(0);
        tiny.site.spoil(IN_RELEASE, &[Fault::Status(418)]);
        let failure = way(&mut tiny.dry_run(&["--verbose"])).fails(1, &["418"]);
        assert!(![stdout, stderr, failure].concat().contains("s3cret"));
    }
}
