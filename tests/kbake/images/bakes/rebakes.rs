//! What a bake takes from the cache, and that this changes no byte.

use super::trixie::{self, IMAGE};
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{archive, folder, real_kubernetes, shell, write};
use crate::support::{Run, kbake, scratch};

#[test]
fn one_more_package_is_installed_on_the_cached_base_and_a_damaged_tree_is_made_again() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    // The initramfs cannot be made with this until the package is there.
    write(
        folder.path().join("site/etc/initramfs-tools/conf.d/ed"),
        "ed --version >/etc/ed-version\n",
    );
    let bake = |output: &str| {
        let mut command = kbake();
        command.current_dir(folder.path()).args([
            "image",
            "--verbose",
            "--size=fit",
            "--package=ed",
            "--overlay=site",
        ]);
        let (_, said) =
            command.args(["--output", output, "--kubernetes"]).arg(real_kubernetes()).exits(0);
        (said, Baked::open(&folder.path().join(output)))
    };
    let (_, first) = bake("first");
    assert!(first.read("/var/lib/dpkg/status").contains("Package: ed\n"));
    assert!(first.read("/etc/ed-version").contains("GNU ed"));

    // The trees are the largest entries, and this bake's is the one that has ed.
    let damage = "for tree in $(find . -size +400M); do
        if tar -tf $tree usr/bin/ed; then echo damage | dd of=$tree bs=1M seek=300 conv=notrunc; fi
    done";
    assert!(shell(&scratch().join("cache/v1/blobs"), damage).contains("usr/bin/ed"));
    let (said, second) = bake("second");
    assert!(
        said.contains("Installing 1 package:") && !said.contains("Setting up systemd"),
        "{said}"
    );
    assert_eq!(second.image.disk.digest, first.image.disk.digest);
}

#[test]
fn the_last_tree_is_restored_while_a_new_tarball_is_unpacked_and_is_dropped_if_it_is_wrong() {
    let (_turn, _base, folder) = (turn(), &*IMAGE, folder());
    let bake = |name: &str| {
        // What follows the tar's end makes the tarball new, and changes no file.
        let release = real_kubernetes();
        let copy = format!("{{ cat '{}'; date +%s%N | gzip; }} >{name}.tar.gz", release.display());
        shell(folder.path(), &copy);
        let mut command = kbake();
        command.current_dir(folder.path()).args(["image", "--verbose", "--size=fit"]);
        command.args(["--output", name]).arg(format!("--kubernetes={name}.tar.gz"));
        let (_, said) = command.exits(0);
        let (before, after) = said.split_once("Resolving the packages").unwrap();
        let restores = [before, after].map(|part| part.contains("Taking the installed packages"));
        (restores, Baked::open(&folder.path().join(name)))
    };
    trixie::bake(&folder.path().join("with-lvm")).arg("--size=fit").succeeds();

    let (restores, after_a_wrong_guess) = bake("first");
    assert_eq!(restores, [true, true]);
    assert_eq!(after_a_wrong_guess.stat("/usr/sbin/lvm"), None);
    // With no file of the user's on it, the disk is as open as any new file.
    after_a_wrong_guess.shell("test $(stat -c %a disk.raw) = $(stat -c %a image.json)");
    // The install puts off making this, and nothing later in this bake does.
    assert!(after_a_wrong_guess.read("/etc/ssl/certs/ca-certificates.crt").len() > 100_000);

    let (restores, after_a_right_guess) = bake("second");
    assert_eq!(restores, [true, false]);
    assert_eq!(after_a_right_guess.image, after_a_wrong_guess.image);
}

#[test]
#[ignore = "test-full"]
fn a_package_in_the_base_gets_the_certificate_bundle_when_it_asks() {
    let (_turn, folder) = (turn(), folder());
    let script = "#!/bin/sh -e
        update-ca-certificates; cp /etc/ssl/certs/ca-certificates.crt /etc/copy.crt";
    // As it replaces a package of the base, it is installed with them.
    let deb = archive::deb("ethtool 9:1; Depends: ca-certificates", &[("DEBIAN/postinst", script)]);
    write(folder.path().join("own.deb"), deb);
    let mut command = kbake();
    command.current_dir(folder.path()).args(["image", "--verbose", "--size=fit", "--deb=own.deb"]);
    let (_, said) = command.args(["--output=out", "--kubernetes"]).arg(real_kubernetes()).exits(0);
    assert!(!said.contains("Installing 1 package:"), "{said}");
    let baked = Baked::open(&folder.path().join("out"));
    assert_eq!(baked.read("/etc/copy.crt"), baked.read("/etc/ssl/certs/ca-certificates.crt"));
}

#[test]
#[ignore = "test-full"]
fn the_users_list_of_files_to_leave_out_holds_for_the_essential_the_base_and_the_added_packages() {
    let (_turn, folder) = (turn(), folder());
    let rules = [
        "path-exclude=/usr/share/common-licenses/*",
        "path-include /usr/share/common-licenses/GPL-3",
        "path-exclude='/usr/share/bash-completion/*'",
        "path-exclude=/usr/share/info/ed.*",
    ];
    write(folder.path().join("site/etc/dpkg/dpkg.cfg.d/kbake-lean"), rules.join("\r\n") + "\r\n");
    write(
        folder.path().join("site/kbake-overlay.toml"),
        "paths.'/etc/dpkg/dpkg.cfg.d/kbake-lean'.owner = 'root'",
    );
    let mut command = kbake();
    command.current_dir(folder.path()).args([
        "image",
        "--size=fit",
        "--package=ed",
        "--overlay=site",
    ]);
    command.args(["--output=out", "--kubernetes"]).arg(real_kubernetes()).succeeds();
    let baked = Baked::open(&folder.path().join("out"));
    for (file, is_kept) in [
        // base-files, util-linux and bash are essential.
        ("common-licenses/GPL-2", false),
        ("common-licenses/GPL-3", true),
        ("bash-completion/completions/lsblk", false),
        ("man/man1/bash.1.gz", true),
        ("bash-completion/completions/systemctl", false),
        ("man/man1/systemctl.1.gz", true),
        ("info/ed.info.gz", false),
        ("man/man1/ed.1.gz", true),
    ] {
        assert_eq!(baked.stat(&format!("/usr/share/{file}")).is_some(), is_kept, "{file}");
    }
}
