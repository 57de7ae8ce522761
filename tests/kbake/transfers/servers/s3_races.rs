//! Conditional writes to S3: beside another job, and on stores with habits of their own.

use crate::support::{Run, folder, write};
use crate::transfers::rig::minio::{Minio, upload};
use crate::transfers::rig::proxy::{Action, Proxy, Request};
use crate::transfers::rig::{MIB, noise};

fn refusal(status: u16, code: &str) -> Action {
    Action::Reply(status, Vec::new(), format!("<Error><Code>{code}</Code></Error>"))
}

#[test]
fn of_two_jobs_that_replace_a_file_the_one_whose_file_stays_has_the_checksum() {
    let (minio, work) = (Minio::start(), folder());
    let send = |host: &str, text: &str| {
        let mut command = upload(host);
        command
            .arg(write(work.path().join(text).join("file"), text))
            .args(["s3://bucket", "--force"]);
        command
    };
    send(&minio.host, "old").succeeds();
    let mut overtaker = Some(send(&minio.host, "second"));
    let proxy = Proxy::start(&minio.host, move |request| {
        if let Some(mut other) = overtaker.take_if(|_| request.is("PUT", "file.sha256")) {
            other.succeeds();
        }
        Action::Pass
    });
    send(&proxy.host, "first").fails(1, &["another job has replaced file"]);
    assert_eq!(minio.text("file").unwrap(), "second");
    assert_eq!(
        minio.text("file.sha256").unwrap(),
        kbake_common::digest::Digest::of("second").hex()
    );
}

#[test]
fn a_marker_moves_on_a_store_that_takes_no_quotes_around_an_etag() {
    let (minio, work) = (Minio::start(), folder());
    let ceph = Proxy::start(&minio.host, |request| match request.header("if-match") {
        Some(tag) if tag.starts_with('"') => refusal(412, "PreconditionFailed"),
        _ => Action::Pass,
    });
    let file = write(work.path().join("file"), "");
    for version in ["v1.0.0", "v1.1.0"] {
        let marker = format!("--marker=stable.txt={version}");
        upload(&ceph.host).arg(&file).args(["s3://bucket", &marker]).succeeds();
        assert_eq!(minio.text("stable.txt").unwrap(), version);
    }
}

#[test]
fn an_upload_whose_completion_met_a_conflict_is_begun_anew() {
    let (minio, work, content) = (Minio::start(), folder(), noise(1, 9 * MIB));
    let mut spoiled = None;
    let proxy = Proxy::start(&minio.host, move |request: &Request| {
        let is_spoiled = request.is("POST", "uploadId=")
            && *spoiled.get_or_insert_with(|| request.target.clone()) == request.target;
        if is_spoiled { refusal(409, "ConditionalRequestConflict") } else { Action::Pass }
    });
    upload(&proxy.host)
        .arg(write(work.path().join("file"), &content))
        .arg("s3://bucket")
        .succeeds();
    minio.assert_holds("file", &content);
    assert_eq!(proxy.count("POST", "uploadId="), 2);
}

#[test]
#[ignore = "test-full"]
fn a_store_that_fails_every_request_is_given_up_on_for_all_files() {
    let (minio, work) = (Minio::start(), folder());
    (0..1000).for_each(|number| drop(write(work.path().join(number.to_string()), "")));
    let proxy = Proxy::start(&minio.host, |request| {
        match request.method == "PUT" || request.method == "HEAD" {
            true => refusal(503, "ServiceUnavailable"),
            false => Action::Pass,
        }
    });
    upload(&proxy.host).arg(work.path()).arg("s3://bucket").fails(1, &["failing for 120s"]);
    assert!(proxy.requests(|_| true).len() < 2000, "each file had its eight attempts");
}
