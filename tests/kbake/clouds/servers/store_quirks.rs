//! What only Azure or only Swift does to an upload.

use crate::clouds::rig::Bucket;
use crate::clouds::rig::azure::Azurite;
use crate::clouds::rig::openstack::OpenStack;
use crate::support::{Run, folder, write};
use crate::transfers::rig::proxy::Proxy;
use crate::transfers::rig::{MIB, noise};

#[test]
fn azure_takes_a_file_beside_another_tools_blocks_and_no_backslash() {
    let (azurite, files) = (Azurite::start(), folder());
    let file = write(files.path().join("disk"), noise(1, 9 * MIB));
    for (prefix, id_length) in [("short", 6), ("long", 64)] {
        let blob = format!("container.get_blob_client('{prefix}/disk')");
        azurite.client(&format!("{blob}.stage_block('0' * {id_length}, b'x')")).succeeds();
        azurite.upload(&file, prefix).succeeds();
        assert!(azurite.read(&format!("{prefix}/disk")) == noise(1, 9 * MIB));
    }
    let odd = write(files.path().join(r"a\b"), "");
    azurite.upload(&odd, "odd").fails(1, &["has a backslash"]);
    azurite.upload(&file, r"odd\er").fails(2, &["has a backslash"]);
    assert!(azurite.names().iter().all(|name| !name.starts_with("odd")));
}

#[test]
fn swift_gets_a_lost_segment_again_and_deletes_old_ones_under_the_lock() {
    let (swift, files) = (OpenStack::start(), folder());
    let file = write(files.path().join("disk"), noise(1, 9 * MIB));
    swift.upload(&file, "v1").succeeds();
    let segment = swift.names().into_iter().find(|name| name.contains(".kbake-parts/")).unwrap();
    swift.client(&["object", "delete", "releases", &segment]).succeeds();
    assert!(swift.upload(&file, "v1").arg("--dry-run").succeeds().contains("missing"));
    swift.upload(&file, "v1").succeeds();
    assert!(swift.read("v1/disk") == noise(1, 9 * MIB));

    // A job that joins segments and one that deletes them must take turns.
    write(&file, noise(2, 9 * MIB));
    let proxy = Proxy::watching(&swift.store_host());
    swift.upload_through(&proxy.host, &file, "v1").arg("--force").succeeds();
    let (mut is_locked, mut guarded) = (false, 0);
    for request in proxy.requests(|request| matches!(&*request.method, "PUT" | "DELETE")) {
        if request.target.ends_with("/disk.kbake-lock") {
            is_locked = request.method == "PUT";
        } else if request.is("PUT", "multipart-manifest") || request.is("DELETE", ".kbake-parts/") {
            assert!(is_locked, "{} {}", request.method, request.target);
            guarded += 1;
        }
    }
    assert_eq!(guarded, 3);
}
