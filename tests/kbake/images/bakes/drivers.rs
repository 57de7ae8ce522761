//! Kernel modules that the real DKMS builds.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::scripts::in_sbom;
use super::shell::inside;
use super::turn;
use super::verdicts::verify;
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
    let listed = in_sbom(&baked);
    assert!(listed.contains(&"tiny 1.5".into()) && !listed.iter().any(|it| it.starts_with("gcc ")));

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
    // A recipe's packages are installed first, and the script leaves a stray module among the distro's.
    write(work.path().join("site.toml"), "extends = 'trixie'\npackages = ['driver']");
    let stray =
        "cd /lib/modules/*; xz -dc kernel/drivers/net/dummy.ko.xz | head -c -1 >kernel/stray.ko";
    command.args(["--distro=site.toml", "--run"]).arg(write(work.path().join("script"), stray));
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
         grep -c '^tiny ' /proc/modules; rmmod tiny; modprobe tiny; rmmod tiny; modinfo -F signer tiny /lib/modules/*/kernel/stray.ko
         xz -dc $(modinfo -n tiny) | head -c -1 >/tmp/tiny.ko; insmod /tmp/tiny.ko 2>&1 || true",
    );
    assert!(found.starts_with("1\nown\nown\n") && found.contains("Key was rejected"), "{found}");
}

#[test]
fn nvidia_brings_the_driver_without_its_compiler_to_a_recipe_that_has_it() {
    let plan = |arguments: &[&str]| {
        let mut command = kbake();
        command.args(["image", "--nvidia", "--dry-run", "--json"]).args(arguments);
        command.arg("--kubernetes").arg(real_kubernetes());
        command
    };
    let packages = plan(&[]).succeeds();
    for name in ["nvidia-open-kernel-dkms", "firmware-nvidia-gsp", "nvidia-smi", "libcuda1"] {
        assert!(packages.contains(&format!("\"{name}\"")), "{name}");
    }
    assert!(!packages.contains("linux-headers"));
    plan(&["--secure-boot"]).fails(2, &["nvidia-open-kernel-dkms builds a kernel module"]);
    plan(&["--distro=bullseye"]).fails(2, &["nothing for NVIDIA's driver"]);
}

#[test]
#[ignore = "test-full"]
fn nvidias_modules_fit_the_kernel_and_a_node_with_no_gpu_is_healthy() {
    let (_turn, work) = (turn(), folder());
    let mut command = kbake();
    command.args(["image", "--nvidia", "--size=fit", "--kubernetes"]).arg(real_kubernetes());
    command.arg("--output").arg(work.path()).succeeds();
    let baked = Baked::open(work.path());
    // The bake itself has failed if a module needs a symbol that the kernel lacks.
    let script = "for module in /lib/modules/*/updates/dkms/*; do modinfo -F vermagic $module | cut -d ' ' -f 1; done
                  test -x /usr/bin/nvidia-smi; find /lib/firmware/nvidia -name 'gsp_*' | grep -q .";
    assert_eq!(inside(&baked, script).succeeds(), format!("{}\n", baked.image.kernel).repeat(5));
    verify(work.path(), &[], 0);
}
