//! Kernel modules that the real DKMS builds.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::shell::inside;
use super::turn;
use crate::images::own_inputs::make_module_key;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{archive, folder, real_kubernetes, shell, write};
use crate::support::{Run, kbake, tools};

const SOURCE: &str =
    "#include <linux/module.h>\nMODULE_LICENSE(\"GPL\");\nMODULE_DESCRIPTION(\"a test\");\n";

/// A bake with a driver that depends on neither the headers nor a compiler. Like many vendors'
/// scripts, its own leaves the choice of the kernel to `uname -r`.
fn bake(folder: &Path, output: &str, source: &str) -> Command {
    let settings = "PACKAGE_NAME=tiny\nPACKAGE_VERSION=1.5\nBUILT_MODULE_NAME[0]=tiny\nDEST_MODULE_LOCATION[0]=/updates\n";
    let files = [
        ("DEBIAN/postinst", "#!/bin/sh -e\ndkms install tiny/1.5\nmodprobe tiny\n"),
        ("usr/src/tiny-1.5/Makefile", "obj-m := tiny.o\n"),
        ("usr/src/tiny-1.5/dkms.conf", settings),
        ("usr/src/tiny-1.5/tiny.c", source),
        ("usr/share/initramfs-tools/modules.d/tiny", "tiny\n"),
    ];
    write(folder.join("driver.deb"), archive::deb("driver 1; Depends: dkms", &files));
    let mut command = kbake();
    command.current_dir(folder).args([
        "image",
        "--size=fit",
        "--deb=driver.deb",
        "--output",
        output,
    ]);
    command.arg("--kubernetes").arg(real_kubernetes());
    command
}

#[test]
#[ignore = "test-full"]
fn a_module_is_built_the_same_every_time_and_leaves_no_key_or_compiler() {
    let (_turn, work) = (turn(), folder());
    bake(work.path(), "first", SOURCE).succeeds();
    let baked = Baked::open(&work.path().join("first"));
    let script = "modinfo -k $(uname -r) tiny | grep -E '^(vermagic|sig)' | cut -c 17- | cut -d ' ' -f 1
                  dkms status | cut -d : -f 2; dpkg --audit; apt-get -qq check
                  find /var/lib/dkms /usr/bin /usr/src -name 'mok.*' -o -name make.log -o -name '*gcc*' -o -name 'linux-*'";
    let found = inside(&baked, script).succeeds().replace("/usr/bin/linux-", "");
    assert!(
        found.starts_with(&format!("{}\n installed\n", baked.image.kernel)) && !found.contains('/'),
        "{found}"
    );

    let mut elsewhere = bake(work.path(), "second", SOURCE);
    elsewhere.arg("--lock=first").env("KBAKE_CACHE_DIR", work.path().join("cache")).succeeds();
    assert_eq!(Baked::open(&work.path().join("second")).image.disk.digest, baked.image.disk.digest);
}

#[test]
#[ignore = "test-full"]
fn a_module_that_does_not_compile_shows_the_compilers_error() {
    let (_turn, work) = (turn(), folder());
    bake(work.path(), "out", "#error for another kernel\n")
        .fails(1, &["#error for another kernel"]);
}

#[test]
#[ignore = "test-full"]
fn under_secure_boot_a_node_loads_the_signed_module_and_no_other() {
    let (_turn, work) = (turn(), folder());
    make_module_key(work.path(), "own");
    let mut command = bake(work.path(), "out", SOURCE);
    command.args(["--secure-boot", "--module-key=own.key", "--module-cert=own.der"]).succeeds();
    let baked = Baked::open(&work.path().join("out"));

    let mut guest = Guest::new(&baked);
    let enrol = format!(
        "'{}' --input /usr/share/OVMF/OVMF_VARS_4M.ms.fd --output variables.fd \
         --add-mok 605dab50-e046-4300-abb6-3dd810dd8b23 '{}'",
        tools().join("amis/venv/bin/virt-fw-vars").display(),
        work.path().join("own.der").display()
    );
    shell(guest.path(), &enrol);
    let firmware = "-machine q35,smm=on -global driver=cfi.pflash01,property=secure,value=on \
        -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.ms.fd \
        -drive if=pflash,format=raw,file=variables.fd";
    let options = guest.seeded(json!({}));
    guest.boot(&format!("{firmware} {options}"), &[]);
    // The initramfs has loaded the module. Without its last byte, a copy has no signature.
    let found = guest.run(
        "ls /boot/efi/EFI/BOOT/mmx64.efi /usr/share/kbake/module-certificate.der >&2
         grep -c '^tiny ' /proc/modules; rmmod tiny; modprobe tiny; rmmod tiny; modinfo -F signer tiny
         xz -dc $(modinfo -n tiny) | head -c -1 >/tmp/tiny.ko; insmod /tmp/tiny.ko 2>&1 || true",
    );
    assert!(found.starts_with("1\nown\n") && found.contains("Key was rejected"), "{found}");
}
