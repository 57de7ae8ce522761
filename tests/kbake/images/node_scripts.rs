//! The built-in scripts and keys, run on the host with small inputs in place of a bake or a boot.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use kbake_common::digest::Digest;

use super::rig::archive::Signer;
use super::rig::site::Site;
use super::rig::{folder, shell, write};
use crate::support::Run;
use crate::support::process::{Daemon, free_port, wait_for};

fn built_in(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("overlays/data").join(path)
}

#[test]
fn apts_gpgv_forgives_an_expired_key_and_nothing_else() {
    let (folder, expired, stranger) = (folder(), Signer::new("1y"), Signer::new("1y"));
    let wrapper = built_in("files/2015/usr/local/lib/kbake/gpgv-despite-expiry");
    let verdict = |program: &str, signer: &Signer, text: &str| {
        write(folder.path().join("key.asc"), expired.public_key());
        write(folder.path().join("Release.gpg"), signer.sign("signed", "--detach-sign"));
        write(folder.path().join("Release"), text);
        let script = format!(
            "gpg --homedir . --dearmor <key.asc >key.gpg
             {program} --homedir . --status-fd 3 --keyring ./key.gpg Release.gpg Release 3>status || true
             grep -oE '(GOOD|EXPKEY|REVKEY|BAD|ERR)SIG' status"
        );
        shell(folder.path(), &script)
    };
    let wrapper = &format!("bash '{}'", wrapper.display());
    assert_eq!(verdict("gpgv", &expired, "signed"), "EXPKEYSIG\n");
    assert_eq!(verdict(wrapper, &expired, "signed"), "GOODSIG\n");
    assert_eq!(verdict(wrapper, &expired, "changed"), "BADSIG\n");
    assert_eq!(verdict(wrapper, &stranger, "signed"), "ERRSIG\n");
}

#[test]
fn jessies_security_keys_include_the_subkey_that_signed_its_archive() {
    let keys = built_in("keys/jessie-security.asc");
    let script = format!("gpg --homedir . --show-keys --with-colons '{}'", keys.display());
    let listing = shell(folder().path(), &script);
    for id in [":9D6D8F6BC857C906:", ":AA8E81B4331F7F50:"] {
        assert!(listing.contains(id), "no {id} in {listing}");
    }
}

#[test]
fn an_old_mkinitramfs_gets_one_archive_whatever_the_order_and_the_times_of_its_files() {
    let folder = folder();
    let wrapper = fs_err::read(built_in("scripts/reproducible-cpio")).unwrap();
    write(folder.path().join("cpio"), wrapper);
    let script = r#"
        ln -s "$(command -v cpio)" cpio.real
        export SOURCE_DATE_EPOCH=86400
        for tree in one two; do
            mkdir -p $tree/bin $tree/var/cache/ldconfig
            echo $tree >$tree/var/cache/ldconfig/aux-cache
            echo program >$tree/bin/a; ln $tree/bin/a $tree/bin/b; ln -s a $tree/bin/link
        done
        touch -d 2001-01-01 two/bin/a
        (cd one; find . | sort | ../cpio --quiet -o -H newc) >one.cpio
        (cd two; find . | sort -r | ../cpio --quiet -o -H newc) >two.cpio
        cmp one.cpio two.cpio
        mkdir out; cd out; ../cpio --quiet -idm <../two.cpio
        stat -c '%n %h %Y' bin/a bin/b; cat bin/link; ls var/cache/ldconfig"#;
    assert_eq!(shell(folder.path(), script), "bin/a 2 86400\nbin/b 2 86400\nprogram\n");
}

/// Runs `script` in `folder` as root of its own namespaces, with an empty /var/lib and /run.
/// `$SCRIPTS` is the folder of the node's scripts.
fn as_node(folder: &Path, script: &str) -> Command {
    let script = format!("mount -t tmpfs none /var/lib; mount -t tmpfs none /run\n{script}");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "bash", "-ec", &script]).current_dir(folder);
    command.env("SCRIPTS", built_in("files/node/usr/local/lib/kbake"));
    command
}

#[test]
fn kubelets_identity_is_restored_with_a_sync_that_takes_no_option() {
    let folder = folder();
    write(folder.path().join("bin/sync"), "#!/bin/sh\n[ $# = 0 ] && echo synced\n");
    let script = r#"
        mkdir -p /var/lib/kubelet/pki; echo key >/var/lib/kubelet/pki/kubelet.key
        PATH=$PWD/bin:$PATH bash "$SCRIPTS/kubelet-identity" restore raid
        cat raid/pki/kubelet.key"#;
    assert_eq!(as_node(folder.path(), script).succeeds(), "synced\nkey\n");
}

#[test]
fn a_bootstrap_script_with_no_checksum_comes_only_over_https() {
    let (folder, site, port) = (folder(), Site::start(), free_port());
    let script = "#!/bin/sh\necho bootstrapped\n";
    site.put("/boot", script);
    // With -HTTP, openssl sends each file as the whole reply.
    write(folder.path().join("boot"), format!("HTTP/1.0 200 OK\r\n\r\n{script}"));
    let redirect = format!("HTTP/1.0 302 Found\r\nLocation: {}\r\n\r\n", site.url("/boot"));
    write(folder.path().join("redirect"), redirect);
    shell(
        folder.path(),
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=localhost",
    );
    let mut server = Command::new("openssl");
    server.args(["s_server", "-HTTP", "-key", "key", "-cert", "cert", "-accept"]);
    server.arg(format!("127.0.0.1:{port}")).current_dir(folder.path());
    let _server = Daemon::start(&mut server, &folder.path().join("log"));
    wait_for("openssl", 30, || TcpStream::connect(("127.0.0.1", port)).is_ok());

    // The script tries again for ever, so it is stopped at its first `sleep`.
    write(folder.path().join("bin/sleep"), "#!/bin/sh\nexit 9\n");
    let run = |url: &str, checksum: &str, status| {
        let mut node = as_node(folder.path(), r#"PATH=$PWD/bin:$PATH bash "$SCRIPTS/bootstrap""#);
        node.envs([("CURL_CA_BUNDLE", "cert"), ("no_proxy", "*")]);
        node.envs([("BOOTSTRAP_URL", url), ("BOOTSTRAP_SHA256", checksum)]).exits(status).0
    };
    let https = |path| format!("https://localhost:{port}/{path}");
    assert!(run(&site.url("/boot"), "", 1).contains("or set BOOTSTRAP_SHA256"));
    assert!(run(&https("redirect"), "", 9).contains("fetching the bootstrap script again"));
    assert_eq!(site.requests("/boot").len(), 0);

    assert_eq!(run(&https("boot"), "", 0), "bootstrapped\n");
    let checksum = Digest::of(script).hex();
    assert_eq!(run(&https("redirect"), &checksum, 0), "bootstrapped\n");
}

#[test]
fn the_machine_id_is_saved_while_other_programs_still_see_it() {
    let script = r#"
        mount -t tmpfs none /etc
        touch /etc/machine-id; echo id >/run/machine-id
        mount --bind /run/machine-id /etc/machine-id
        sh "$SCRIPTS/../../../../../2015/usr/local/lib/kbake/save-machine-id"
        mountpoint /etc/machine-id
        umount /etc/machine-id; cat /etc/machine-id"#;
    let output = as_node(folder().path(), script).succeeds();
    assert_eq!(output, "/etc/machine-id is a mountpoint\nid\n");
}
