//! A preloaded image that is large enough for the bake to unpack it.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::kubelet::{API_PORT, APP, assert_runs_a_pod};
use super::shell::inside;
use super::turn;
use crate::images::rig::disk::Baked;
use crate::images::rig::guest::Guest;
use crate::images::rig::{containers, folder, real_kubernetes, shell, write};
use crate::support::cluster::Cluster;
use crate::support::{Run, kbake};

/// Two layers with every kind of entry, and a third that makes the image large.
const MAKE_LAYERS: &str = r#"
import io, tarfile
def layer(name, mode, entries):
    with tarfile.open(name, mode) as tar:
        for path, fields in entries:
            info, data = tarfile.TarInfo(path), fields.pop("data", b"")
            info.size, info.mtime = len(data), 2_000_000_000
            for field, value in fields.items():
                setattr(info, field, value)
            tar.addfile(info, io.BytesIO(data))
folder = lambda **more: dict(type=tarfile.DIRTYPE, mode=0o751, **more)
capability = "\x01\0\0\x02\0\x20" + "\0" * 14
layer("lower.tar.gz", "w:gz", [
    ("./home/", folder(uid=3_000_000, gid=7)),
    ("home/gone", {}), ("home/kept", dict(data=b"old")), ("hidden/", folder()), ("hidden/old", {}),
    ("ping", dict(data=b"ping", mode=0o4755)), ("able", dict(pax_headers={"SCHILY.xattr.security.capability": capability})),
    ("pong", dict(type=tarfile.LNKTYPE, linkname="ping", mode=0o4755)),
    ("long/" + "n" * 200, dict(type=tarfile.SYMTYPE, linkname="t" * 300)),
    ("null", dict(type=tarfile.CHRTYPE, devmajor=1, devminor=3)), ("pipe", dict(type=tarfile.FIFOTYPE)),
])
layer("upper.tar", "w", [
    ("home/.wh.gone", {}), ("home/kept", dict(data=b"new")),
    ("hidden/", folder()), ("hidden/.wh..wh..opq", {}), ("hidden/new", {}),
])
layer("large.tar", "w", [("large", dict(data=bytes(257 << 20) + b"end"))])
"#;

/// The bake's snapshots outlast a garbage collection, and show what containerd's own do.
const COMPARE: &str = r#"
ctr -n k8s.io leases create --id tidy >&2
ctr -n k8s.io leases delete --sync tidy >&2
test "$(find /srv/run*/*.overlayfs/snapshots -maxdepth 1 -type l | wc -l)" = 4
ctr -n own images import small.tar >&2
mkdir baked own
ctr -n k8s.io images mount app.example/app:1 baked >&2
ctr -n own images mount app.example/small:1 own >&2
list() (
    cd $1
    find . -mindepth 1 ! -name large -printf '%p %M %U:%G %l\n' ! -type d -printf '%p %n %s %Ts\n' | sort
    stat -c '%t:%T' null; getcap able; cat home/kept; echo
)
diff <(list own) <(list baked) >&2
tail -c 3 baked/large; list baked
"#;

fn bake(work: &Path) -> Command {
    Command::new("python3").args(["-c", MAKE_LAYERS]).current_dir(work).succeeds();
    let layers = ["lower.tar.gz", "upper.tar", "large.tar"].map(|name| work.join(name));
    containers::oci_layout_with(&work.join("images"), APP, &layers);
    containers::oci_layout(&work.join("images"), "registry.k8s.io/pause:3.10");
    containers::oci_layout_with(&work.join("small"), "app.example/small:1", &layers[..2]);

    let mut command = kbake();
    command.current_dir(work).args(["image", "--size=fit", "--preload=./images", "--output=out"]);
    command.arg("--kubernetes").arg(real_kubernetes());
    command
}

/// The paths of what the folder `name` of the preloaded images holds, in order.
fn stored_in(baked: &Baked, name: &str) -> Vec<String> {
    let folder = format!("/var/lib/kbake/images/{name}");
    let listing = baked.debugfs(&format!("ls -p {folder}"));
    let names = listing.lines().filter_map(|line| line.split('/').nth(5)).skip(2);
    names.map(|name| format!("{folder}/{name}")).collect()
}

#[test]
fn it_is_stored_once_and_stays_packed_for_another_snapshotter() {
    let (_turn, work) = (turn(), folder());
    let mut command = bake(work.path());
    // Pause shares its layer with the large image.
    let mut stored = |more: &[&str]| {
        command.args(more).succeeds();
        let baked = Baked::open(&work.path().join("out"));
        (stored_in(&baked, "snapshots"), stored_in(&baked, "blobs/sha256"), baked)
    };

    let (snapshots, blobs, baked) = stored(&[]);
    assert_eq!((snapshots.len(), blobs.len()), (4, 5));
    assert_eq!(baked.read(&format!("{}/fs/home/kept", snapshots[2])), "new");
    assert_eq!(baked.stat(&snapshots[1]).unwrap(), "directory 0700 0:0");
    assert_eq!(
        inside(&baked, "cut -d ' ' -f 2 /var/lib/kbake/images/list").succeeds(),
        "registry.k8s.io/pause:3.10\n"
    );

    let setting = "[plugins.'io.containerd.grpc.v1.cri'.containerd]\nsnapshotter = 'native'\n";
    write(work.path().join("site/etc/containerd/conf.d/native.toml"), setting);
    let (snapshots, blobs, _) = stored(&["--overlay=site"]);
    assert_eq!((snapshots.len(), blobs.len()), (0, 8));
}

#[test]
#[ignore = "test-full"]
fn a_pod_runs_it_from_a_moved_root_and_its_files_are_those_that_containerd_unpacks() {
    let (_turn, work) = (turn(), folder());
    bake(work.path()).succeeds();
    let baked = Baked::open(&work.path().join("out"));
    assert_eq!(stored_in(&baked, "snapshots").len(), 4);
    let (cluster, mut guest) = (Cluster::start(), Guest::new(&baked));
    let move_root = "sed -i '1i root = \"/srv/run time\"' /etc/containerd/config.toml";
    let seeded = guest.seeded(json!({ "bootcmd": [move_root] }));
    guest.boot(&seeded, &[(API_PORT, cluster.port)]);
    guest.assert_healthy();
    assert_runs_a_pod(&guest, &cluster, "");

    shell(work.path(), "tar -cf small.tar -C small .");
    guest.copy_in(work.path(), "small.tar");
    let found = guest.run(COMPARE);
    assert!(
        found.starts_with("end") && !found.contains("gone") && !found.contains("/old"),
        "{found}"
    );
    for phrase in [
        "./home drwxr-x--x 3000000:7",
        "./hidden/new",
        "able cap_net_raw=ep",
        "./pong 2 4 2000000000",
    ] {
        assert!(found.contains(phrase), "no {phrase:?} in {found}");
    }
}
