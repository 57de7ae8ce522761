//! The built-in scripts and keys that only an old distro would put to the test.

use std::path::{Path, PathBuf};

use super::rig::archive::Signer;
use super::rig::{folder, shell, write};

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
