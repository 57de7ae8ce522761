//! Values, secrets, debconf answers and module keys, as far as they are checked before the install.

use super::rig::archive::Signer;
use super::rig::shell;
use super::rig::tiny::Tiny;
use crate::support::Run;

/// Writes the key pair NAME.key and NAME.der, as docs/drivers.md does.
pub(super) fn make_module_key(folder: &std::path::Path, name: &str) {
    shell(
        folder,
        &format!(
            "openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN={name} \
             -addext extendedKeyUsage=codeSigning -keyout {name}.key -outform DER -out {name}.der"
        ),
    );
}

#[test]
fn a_template_gets_the_users_values_and_a_missing_or_unread_one_is_named() {
    let tiny = Tiny::new();
    tiny.write(
        "site/etc/a.j2",
        "{{ distro }}\n{% if proxy.port + 1 != 3129 %}{{ wrong }}{% endif %}",
    );
    tiny.write("values.yaml", "\u{feff}proxy:\r\n  port: 3128\r\ndistros: unused\r\n");
    let bake = |arguments: &[&str]| tiny.dry_run(&[&["--overlay=site"], arguments].concat());

    bake(&["--set=proxy.port=3128"]).succeeds();
    bake(&["--values=values.yaml"]).succeeds();
    bake(&["--values=values.yaml", "--set=proxy.port=1"]).fails(2, &["wrong has no value"]);
    bake(&[]).fails(2, &["proxy.port has no value", "a.j2:2", "--set"]);
    bake(&["--set=proxy.prot=1"]).fails(2, &["no template reads proxy.prot", "mean proxy.port?"]);
    bake(&["--set=distro=mine"]).fails(2, &["kbake sets the template value `distro`"]);
}

#[test]
fn an_overlays_zeros_take_no_room_and_its_acl_is_not_dropped_silently() {
    let tiny = Tiny::new();
    shell(tiny.path(), "mkdir -p site/srv; truncate -s 300M site/srv/sparse");
    tiny.dry_run(&["--overlay=site", "--size=400M"]).succeeds();
    shell(tiny.path(), "setfacl -d -m g:4:rx site/srv");
    tiny.dry_run(&["--overlay=site"]).fails(2, &["site/srv has an ACL", "private = false"]);
    tiny.write("site/kbake-overlay.toml", "private = false");
    tiny.dry_run(&["--overlay=site"]).succeeds();
}

#[test]
fn a_wrong_secret_or_answer_is_refused_and_never_shown() {
    let tiny = Tiny::new();
    tiny.write("empty", "\n");
    tiny.write("answers", "# A note\nagent/key password hunter2\n");
    for (arguments, phrase) in [
        (&["--secret=hunter2"][..], "is not ID=FILE"),
        (&["--secret=../a=hunter2"], "is not ID=FILE"),
        (&["--secret=id=token,src=hunter2"], "is not ID=FILE"),
        (&["--secret=token=hunter2"], "and not the secret itself"),
        (&["--secret=token=empty"], "the secret token is empty"),
        (&["--secret=token=/dev/zero"], "larger than the limit"),
        (&["--secret=a=answers", "--secret=a=answers"], "the id a twice"),
        (&["--debconf=answers"], "its line 2 is not an answer"),
    ] {
        assert!(!tiny.dry_run(arguments).fails(2, &[phrase]).contains("hunter2"), "{arguments:?}");
    }
}

#[test]
fn a_module_key_must_be_rsa_and_go_with_its_certificate() {
    let tiny = Tiny::new();
    for name in ["one", "other"] {
        make_module_key(tiny.path(), name);
    }
    shell(
        tiny.path(),
        "openssl x509 -inform DER -in one.der | cat one.key - | sed 's/$/\r/' >both.pem
         openssl pkey -in one.key -aes256 -passout pass:word -out locked.key
         openssl pkey -in one.key -outform DER -out key.der
         cat one.der key.der >joined.der
         openssl genpkey -algorithm ed25519 -out curve.key",
    );
    tiny.dry_run(&["--module-key=both.pem"]).succeeds();
    tiny.dry_run(&["--module-key=one.key", "--module-cert=one.der"]).succeeds();
    for (arguments, phrase) in [
        (&["--module-key=one.key"][..], "one.key has no certificate"),
        (&["--module-key=one.key", "--module-cert=other.der"], "not the certificate of that key"),
        (&["--module-key=one.key", "--module-cert=key.der"], "not the certificate of that key"),
        (&["--module-key=one.key", "--module-cert=joined.der"], "not the certificate of that key"),
        (&["--module-key=locked.key"], "with no passphrase"),
        (&["--module-key=curve.key"], "is not an RSA key"),
    ] {
        tiny.dry_run(arguments).fails(2, &[phrase]);
    }
}

#[test]
fn a_driver_needs_its_kernels_headers_and_under_secure_boot_a_key() {
    let packages = [
        "linux-image-6.1-a 1; Essential: yes",
        "linux-image-6.2-b 1",
        "linux-headers-6.1-a 1",
        "gcc 1",
        "dkms 1",
        "driver 1; Depends: dkms",
    ];
    let tiny = Tiny::with(Signer::new("never"), &packages);
    tiny.recipe("[when.secure-boot]");
    make_module_key(tiny.path(), "own");
    let bake = |arguments: &[&str]| tiny.dry_run(&[&["--package=driver"], arguments].concat());

    assert!(!bake(&[]).succeeds().contains("gcc"));
    assert!(bake(&["--package=gcc"]).succeeds().contains("gcc"));
    bake(&["--package=linux-image-6.2-b"]).fails(2, &["DKMS needs", "linux-headers-6.2-b"]);
    bake(&["--secure-boot"]).fails(2, &["only if it is signed", "--module-key"]);
    bake(&["--secure-boot", "--module-key=own.key", "--module-cert=own.der"]).succeeds();
}
