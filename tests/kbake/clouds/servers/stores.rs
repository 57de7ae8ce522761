//! What `kbake upload` promises of every store.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::clouds::rig::ceph::Ceph;
use crate::clouds::rig::{Bucket, for_each_cloud, lose_each_reply_once};
use crate::support::process::{Daemon, kill_when, wait_for};
use crate::support::{Run, folder, write};
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::{MIB, noise};

for_each_cloud!(
    [
        azurite: crate::clouds::rig::azure::Azurite,
        google: crate::clouds::rig::google::Google,
        swift: crate::clouds::rig::openstack::OpenStack
    ],
    [
        files_arrive_whole_and_only_force_replaces_them,
        a_bad_network_changes_nothing,
        a_killed_upload_sends_only_what_is_missing,
        another_job_that_comes_between_is_not_overwritten,
    ]
);

const ODD_NAME: &str = "a b+c%20d?e#f&é.txt";
const LARGE: usize = 20 * MIB;

fn one_file(name: &str, bytes: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = folder();
    let file = write(folder.path().join(name), bytes);
    (folder, file)
}

fn is_part(request: &Request) -> bool {
    request.size() > MIB
}

fn files_arrive_whole_and_only_force_replaces_them<B: Bucket>() {
    let (bucket, (files, large)) = (B::start(), one_file("disk.raw", noise(1, LARGE)));
    let odd = write(files.path().join(ODD_NAME), "odd");
    write(files.path().join("bin/empty"), "");
    // Only its bytes tell that another tool's file is the same.
    bucket.write("v1/foreign", &write(files.path().join("foreign"), "theirs"));
    let upload = || bucket.upload(files.path(), "v1");

    upload().arg("--dry-run").succeeds();
    assert_eq!(bucket.names(), ["v1/foreign"]);
    upload().arg("--marker=../stable.txt=v1.32.3").succeeds();
    assert!(bucket.read("v1/disk.raw") == noise(1, LARGE));
    assert_eq!(bucket.read("stable.txt"), b"v1.32.3");
    assert!(
        [format!("v1/{ODD_NAME}"), "v1/bin/empty.sha256".into()]
            .iter()
            .all(|it| bucket.names().contains(it))
    );

    let (proxy, count) = (Proxy::watching(&bucket.store_host()), bucket.names().len());
    bucket.upload_through(&proxy.host, files.path(), "v1").succeeds();
    assert_eq!(proxy.count("PUT", "") + proxy.count("POST", ""), 0);

    write(large, noise(2, LARGE));
    write(odd, "new");
    upload().fails(1, &["disk.raw is already there with other content", "--force"]);
    upload().arg("--force").succeeds();
    assert!(bucket.read("v1/disk.raw") == noise(2, LARGE));
    assert_eq!(bucket.names().len(), count, "parts of what was replaced, or a lock, are left");

    let mut elsewhere = crate::transfers::rig::kbake("upload");
    bucket.point_at_store(&mut elsewhere, &bucket.store_host());
    elsewhere
        .arg(files.path())
        .arg(bucket.url() + "-not")
        .fails(1, &["there is no such", "make it with"]);
}

fn a_bad_network_changes_nothing<B: Bucket>() {
    let (bucket, (_files, file)) = (B::start(), one_file("disk.raw", noise(1, LARGE)));
    let harms = [Harm::Corrupt, Harm::Reset, Harm::Stall].map(Action::Upstream);
    let (mut faults, mut lose) =
        (harms.into_iter().chain([Action::status(503), Action::busy(1)]), lose_each_reply_once());
    let proxy = Proxy::start(&bucket.store_host(), move |request| {
        is_part(request).then(|| faults.next()).flatten().unwrap_or_else(|| lose(request))
    });
    for version in ["v1.32.3", "v1.32.4"] {
        let mut upload = bucket.upload_through(&proxy.host, &file, "v1");
        upload.args(["--timeout=8s", &format!("--marker=stable.txt={version}")]).succeeds();
    }
    assert!(bucket.read("v1/disk.raw") == noise(1, LARGE));
    assert_eq!(bucket.read("v1/stable.txt"), b"v1.32.4");
    assert!(proxy.requests(is_part).len() >= 3 + 5);
}

fn a_killed_upload_sends_only_what_is_missing<B: Bucket>() {
    let (bucket, (_files, file)) = (B::start(), one_file("disk.raw", noise(1, 5 * 8 * MIB)));
    let stall = Action::Upstream(Harm::Stall);
    let proxy = Proxy::scripted(
        &bucket.store_host(),
        is_part,
        [vec![Action::Pass; 3], vec![stall; 2]].concat(),
    );
    let arrived = || proxy.requests(|it| is_part(it) && it.status.is_some()).len();
    kill_when(&mut bucket.upload_through(&proxy.host, &file, "v1"), || arrived() == 3);
    assert!(!bucket.names().contains(&"v1/disk.raw".to_owned()));

    let proxy = Proxy::watching(&bucket.store_host());
    bucket.upload_through(&proxy.host, &file, "v1").succeeds();
    assert_eq!(proxy.requests(is_part).len(), 2);
    assert!(bucket.read("v1/disk.raw") == noise(1, 5 * 8 * MIB));
}

/// A proxy that runs `rival` just before the first write whose address or body has `sign`.
fn overtaken(host: &str, sign: &'static str, rival: std::process::Command) -> Proxy {
    let mut rival = Some(rival);
    Proxy::start(host, move |request| {
        let has_sign =
            request.target.contains(sign) || String::from_utf8_lossy(&request.body).contains(sign);
        if let Some(mut rival) =
            rival.take_if(|_| has_sign && matches!(&*request.method, "PUT" | "POST"))
        {
            rival.succeeds();
        }
        Action::Pass
    })
}

fn another_job_that_comes_between_is_not_overwritten<B: Bucket>() {
    let (bucket, (_ours, ours), (_theirs, theirs)) =
        (B::start(), one_file("file", "ours"), one_file("file", "theirs"));
    let proxy = overtaken(&bucket.store_host(), "file", bucket.upload(&theirs, "v1"));
    bucket.upload_through(&proxy.host, &ours, "v1").fails(1, &["holds other content"]);
    assert_eq!(bucket.read("v1/file"), b"theirs");

    let mark = |host: &str, version: &str| {
        let mut upload = bucket.upload_through(host, &theirs, "v1");
        upload.arg(format!("--marker=stable.txt={version}"));
        upload
    };
    mark(&bucket.store_host(), "v1.32.1").succeeds();
    let proxy =
        overtaken(&bucket.store_host(), "stable.txt", mark(&bucket.store_host(), "v1.32.3"));
    mark(&proxy.host, "v1.32.2").fails(1, &["it says v1.32.3, which is newer"]);
    assert_eq!(bucket.read("v1/stable.txt"), b"v1.32.3");
}

#[test]
fn ceph_overwrites_no_other_job_though_it_ignores_conditions() {
    another_job_that_comes_between_is_not_overwritten::<Ceph>();
}

#[test]
fn a_job_on_ceph_waits_while_another_holds_the_lock() {
    let (ceph, (files, file)) = (Ceph::start(), one_file("file", "ours"));
    let claim = "v1/file.kbake-lock/0";
    ceph.write(claim, &file);
    let mut upload = Daemon::start(&mut ceph.upload(&file, "v1"), &files.path().join("log"));
    wait_for("three tries for the lock", 60, || ceph.gateway.count("PUT", "kbake-lock/") >= 3);
    assert!(!ceph.names().contains(&"v1/file".to_owned()));

    ceph.swift.client(&["object", "delete", "releases", claim]).succeeds();
    assert!(upload.child().wait().unwrap().success());
    assert_eq!(ceph.names(), ["v1/file", "v1/file.sha256"]);
}
