//! What a bake takes from the cache, and that this changes no byte.

use super::trixie::IMAGE;
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::{folder, real_kubernetes, shell, write};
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
