//! `kbake upload` to MinIO over a good network.

use super::states;
use crate::support::{Run, folder, write};
use crate::transfers::rig::minio::{Minio, upload};
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::{MIB, noise};

#[test]
fn files_arrive_under_their_own_names_and_only_once() {
    let (minio, source) = (Minio::start(), folder());
    let files = [
        ("a b+c=d&e?f#g%20.json", noise(1, 100)),
        ("bin/кубе 鍵.tar.gz", noise(2, 17 * MIB)),
        ("empty", Vec::new()),
    ];
    files.iter().for_each(|(name, content)| _ = write(source.path().join(name), content));
    let proxy = Proxy::watching(&minio.host);
    let mut command = upload(&proxy.host);
    command.arg(source.path()).args(["s3://bucket/v1.0.0+a b/", "--json"]);
    command.args(["--marker", "../stable.txt=v1.0.0"]);

    assert_eq!(states(&command.succeeds(), "files"), ["uploaded"; 4]);
    for (name, content) in &files {
        minio.assert_holds(&format!("v1.0.0+a b/{name}"), content);
    }
    let head = |name: &str| minio.head(&format!("v1.0.0+a b/{name}"));
    assert!(head(files[0].0).contains("content-type: application/json"));
    assert!(head(files[1].0).contains("content-type: application/gzip"));
    assert!(head("empty.sha256").contains("content-type: text/plain"));
    assert!(minio.head("stable.txt").contains("cache-control: no-cache"));
    let writes = proxy.requests(|request| request.method == "PUT");
    assert_eq!(writes.last().unwrap().target, "/bucket/stable.txt");

    assert_eq!(states(&command.succeeds(), "files"), ["present"; 4]);
    assert_eq!(proxy.count("PUT", ""), writes.len());
    assert!(proxy.moved()[1] < MIB, "an object was read back to learn its digest");
}

#[test]
fn what_another_tool_wrote_is_compared_by_content() {
    let (minio, source) = (Minio::start(), folder());
    for (name, theirs) in [("other", "them"), ("same", "ours")] {
        write(source.path().join(name), "ours");
        minio.put(name, theirs);
    }
    let mut command = upload(&minio.host);
    command.arg(source.path()).args(["s3://bucket", "--json", "--marker=stable.txt=v1.0.0"]);

    let (result, errors) = command.exits(1);
    assert_eq!(states(&result, "files"), ["failed", "uploaded", "withheld"]);
    assert!(errors.contains("--force"), "{errors}");
    assert_eq!(minio.text("other").unwrap(), "them");
    assert!(minio.get("other.sha256").is_none() && minio.get("stable.txt").is_none());

    assert_eq!(
        states(&command.arg("--force").succeeds(), "files"),
        ["replaced", "present", "uploaded"]
    );
    minio.assert_holds("other", b"ours");
    minio.assert_holds("same", b"ours");
}

#[test]
fn a_job_that_comes_between_the_look_and_the_write_is_not_overwritten() {
    let (minio, source) = (std::sync::Arc::new(Minio::start()), folder());
    write(source.path().join("large"), noise(1, 9 * MIB));
    write(source.path().join("small"), "ours");
    minio.put("stable.txt", "v1.0.0");
    let rival = std::sync::Arc::downgrade(&minio);
    let proxy = Proxy::start(&minio.host, move |request| {
        if request.header("if-none-match").or(request.header("if-match")).is_some() {
            let key = request.target.trim_start_matches("/bucket/").split('?').next().unwrap();
            if !key.starts_with("free/") {
                rival.upgrade().unwrap().put(key, "v3.0.0");
            }
        }
        Action::Pass
    });

    upload(&proxy.host).arg(source.path()).arg("s3://bucket").fails(1, &["another job"]);
    let mut marker = upload(&proxy.host);
    marker
        .arg(source.path().join("small"))
        .args(["s3://bucket/free", "--marker=../stable.txt=v2.0.0"]);
    marker.fails(1, &["v3.0.0, which is newer"]);
    for key in ["large", "small", "stable.txt"] {
        assert_eq!(minio.text(key).unwrap(), "v3.0.0", "{key}");
    }
    assert_eq!(minio.unfinished_uploads("large"), 0);
}

#[test]
fn a_store_with_fewer_features_in_another_region_works() {
    let (minio, source) = (Minio::start(), folder());
    let large = noise(1, 9 * MIB);
    write(source.path().join("large"), &large);
    let proxy = Proxy::start(&minio.host, |request| {
        let newer = ["if-none-match", "x-amz-checksum-crc32", "x-amz-checksum-algorithm"];
        if !request.header("authorization").unwrap().contains("/eu-west-1/") {
            Action::Reply(301, vec!["x-amz-bucket-region: eu-west-1".into()], String::new())
        } else if newer.iter().any(|name| request.header(name).is_some()) {
            Action::status(501)
        } else {
            Action::Pass
        }
    });
    let mut command = upload(&proxy.host);
    command.arg(source.path()).arg("s3://bucket");
    command.fails(1, &["501", "AWS_REQUEST_CHECKSUM_CALCULATION=when_required"]);
    command.env("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required");
    command.fails(0, &["no conditional writes"]);
    minio.assert_holds("large", &large);
}

#[test]
fn no_more_requests_are_under_way_than_jobs() {
    let (minio, source) = (Minio::start(), folder());
    write(source.path().join("large"), noise(1, 40 * MIB));
    (0..5).for_each(|index| _ = write(source.path().join(index.to_string()), noise(2, MIB)));
    let stall = Action::Upstream(crate::transfers::rig::proxy::Harm::Stall);
    let proxy = Proxy::scripted(&minio.host, |request| request.size() >= MIB, vec![stall; 100]);

    let mut command = upload(&proxy.host);
    command.arg(source.path()).args(["s3://bucket", "--jobs=3"]);
    let stalled = || proxy.requests(|request| request.size() >= MIB);
    // A fourth would follow the third at once.
    super::kill_when(&mut command, || {
        stalled().get(2).is_some_and(|it| it.arrived.elapsed().as_secs() >= 1)
    });
    assert_eq!(stalled().len(), 3);
}

#[test]
fn a_dot_env_file_stays_out_of_the_bucket() {
    let (minio, work) = (Minio::start(), folder());
    write(work.path().join(".env"), "TOKEN=secret");
    write(work.path().join("file"), "public");
    upload(&minio.host).arg(work.path()).arg("s3://bucket").fails(0, &["left out"]);
    minio.assert_holds("file", b"public");
    assert_eq!(minio.get(".env"), None);
}
