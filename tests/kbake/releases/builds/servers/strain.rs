//! `kbake builds` on a bad network, when it is killed, beside other jobs, and with many builds.

use serde_json::json;

use crate::releases::builds::rig::Team;
use crate::releases::list;
use crate::support::process::kill_when;
use crate::support::{Run, result};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::{MIB, noise};

fn team(minio: &Minio) -> Team<'_> {
    Team::new("s3://bucket/staging", "").connected(|command| {
        point_at(command, &minio.host);
    })
}

fn is_download(request: &Request) -> bool {
    request.method == "GET" && request.target.ends_with("files/notes")
}

#[test]
fn a_killed_promotion_is_completed_and_a_broken_download_is_resumed() {
    let minio = Minio::start();
    let (team, notes) = (team(&minio), [noise(1, 20 * MIB), vec![0; 14 * MIB]].concat());
    let key = format!("v1.32.3/{}/files/notes", team.release(&notes));
    let promote = |proxy: &Proxy| {
        let mut command =
            team.builds("promote s3://bucket/staging stable.txt --to s3://bucket/live");
        point_at(&mut command, &proxy.host).env("TMPDIR", team.path("tmp"));
        command
    };
    team.shell("mkdir tmp");

    let corrupting =
        Proxy::scripted(&minio.host, is_download, vec![Action::Downstream(Harm::Corrupt)]);
    promote(&corrupting).fails(1, &["files/notes has changed"]);
    assert_eq!(corrupting.count("PUT", ""), 0);
    for step in ["partNumber=2", "notes.sha256", "release.json", "stable.txt"] {
        let stalling = Proxy::start(&minio.host, move |request| match request.is("PUT", step) {
            true => Action::Upstream(Harm::Stall),
            false => Action::Pass,
        });
        kill_when(&mut promote(&stalling), || stalling.count("PUT", step) > 0);
        assert_eq!(minio.get("live/stable.txt"), None, "{step}");
    }
    promote(&Proxy::watching(&minio.host)).succeeds();
    minio.assert_holds(&format!("live/{key}"), &notes);
    assert_eq!(team.shell("ls -A tmp"), "");

    let breaking = Proxy::scripted(&minio.host, is_download, vec![Action::Downstream(Harm::Reset)]);
    let mut to_folder = team.builds("promote s3://bucket/live stable.txt --to usb");
    point_at(&mut to_folder, &breaking.host).succeeds();
    assert_eq!(breaking.requests(is_download)[1].status, Some(206));
    assert!(fs_err::read(team.path("usb").join(&key)).unwrap() == notes);
}

#[test]
fn a_promotion_asks_for_the_encryption() {
    const HEADER: &str = "x-amz-server-side-encryption";
    let minio = Minio::start();
    let team = team(&minio);
    team.release("notes");
    // This MinIO has no keys to encrypt with, so the proxy answers the first write.
    let proxy = Proxy::start(&minio.host, |request| match request.is("PUT", "") {
        true => Action::status(403),
        false => Action::Pass,
    });
    let mut promote =
        team.builds("promote s3://bucket/staging stable.txt --to s3://bucket/live --sse aes256");
    point_at(&mut promote, &proxy.host).exits(1);
    assert_eq!(proxy.requests(|it| it.is("PUT", ""))[0].header(HEADER), Some("AES256"));
}

#[test]
fn a_check_reads_the_bytes_and_not_what_the_store_says_of_them() {
    let minio = Minio::start();
    let team = team(&minio);
    let build = team.release("notes");
    let proxy = Proxy::scripted(&minio.host, is_download, vec![Action::Downstream(Harm::Corrupt)]);
    let (said, _) = point_at(&mut team.builds("check s3://bucket/staging"), &proxy.host).exits(1);
    assert!(said.contains(&format!("changed  file  v1.32.3/{build}/files/notes")), "{said}");

    // --force looks at the bytes too, and so repairs a file whose noted digest is still right.
    let promote =
        || team.builds("promote s3://bucket/staging stable.txt --to s3://bucket/live --force");
    promote().succeeds();
    let proxy = Proxy::scripted(&minio.host, is_download, vec![Action::Downstream(Harm::Corrupt)]);
    point_at(&mut promote(), &proxy.host).succeeds();
    assert_eq!(proxy.count("PUT", "live/v1.32.3/"), 1);
}

#[test]
fn a_private_file_is_private_again_when_it_leaves_a_bucket() {
    let minio = Minio::start();
    let team = team(&minio);
    team.project.edit("'notes'", "['notes', 'token']");
    team.shell("echo secret >token; chmod 600 token");
    let build = team.release("notes");
    team.builds("promote s3://bucket/staging stable.txt --to usb").succeeds();
    let readable = team.shell(&format!("cd usb/v1.32.3/{build}; find . -type f -perm /044 | sort"));
    assert_eq!(readable, "./files/notes\n./files/notes.sha256\n");
}

#[test]
fn a_prune_yields_to_a_rollback_and_completes_a_killed_one() {
    let minio = Minio::start();
    let team = team(&minio);
    let [old, middle, new] = ["1", "2", "3"].map(|notes| team.release(notes));
    let prune = |proxy: &Proxy| {
        let mut command = team.builds("prune s3://bucket/staging --keep 1 --older-than 0d --yes");
        point_at(&mut command, &proxy.host);
        command
    };
    // The rollback comes after the prune has listed the store, and has read the pointer.
    let mut rollback =
        Some(team.builds(&format!(
            "promote s3://bucket/staging {old} --to s3://bucket/staging --rollback"
        )));
    let upload = format!("staging/v1.32.3/{middle}/images/disk.raw");
    let uploads = format!("<R><Upload><Key>{upload}</Key><UploadId>lost</UploadId></Upload></R>");
    let racing = Proxy::start(&minio.host, move |request| {
        if request.is("GET", "release.json") {
            rollback.take().map(|mut command| command.succeeds());
        }
        // Unlike S3, MinIO lists unfinished uploads only by their whole key.
        match &*request.method {
            "GET" if request.target.contains("uploads") => {
                Action::Reply(200, Vec::new(), uploads.clone())
            }
            "GET" if request.target.contains("uploadId") => Action::status(404),
            "DELETE" if request.target.contains("uploadId") => Action::status(204),
            _ => Action::Pass,
        }
    });
    assert!(prune(&racing).succeeds().contains("named by v1.32.3/build.txt"));
    assert_eq!(
        team.states("s3://bucket/staging", 0),
        [format!("{new} finished"), format!("{old} current")]
    );
    assert_eq!(racing.count("DELETE", &format!("{upload}?uploadId=lost")), 1);

    let newest = team.release("4");
    let refusing =
        Proxy::start(&minio.host, |request| match request.is("DELETE", "release.json") {
            true if request.target.ends_with(".json") => Action::status(403),
            _ => Action::Pass,
        });
    prune(&refusing).fails(1, &["cannot remove", "s3:DeleteObject"]);
    assert_eq!(team.states("s3://bucket/staging", 1)[1], format!("{new} incomplete"));
    prune(&Proxy::watching(&minio.host)).succeeds();
    assert_eq!(team.states("s3://bucket/staging", 0), [format!("{newest} current")]);
}

#[test]
fn a_prune_keeps_a_build_whose_old_upload_has_been_resumed() {
    let minio = Minio::start();
    let team = team(&minio);
    let [old, new] = ["1", "2"].map(|notes| team.release(notes));
    let prune_with_part_of = |time: &str| {
        let uploads = format!(
            "<R><Upload><Key>staging/v1.32.3/{old}/images/disk.raw</Key><UploadId>resumed</UploadId>\
             <Initiated>2020-01-01T00:00:00.000Z</Initiated></Upload></R>"
        );
        let parts = format!(
            "<R><Part><PartNumber>1</PartNumber><ETag>a</ETag><Size>1</Size>\
             <LastModified>{time}</LastModified></Part></R>"
        );
        let proxy = Proxy::start(&minio.host, move |request| match &*request.method {
            "GET" if request.target.contains("uploads") => {
                Action::Reply(200, Vec::new(), uploads.clone())
            }
            "GET" if request.target.contains("uploadId") => {
                Action::Reply(200, Vec::new(), parts.clone())
            }
            "DELETE" if request.target.contains("uploadId") => Action::status(204),
            _ => Action::Pass,
        });
        let mut prune = team.builds("prune s3://bucket/staging --keep 1 --older-than 0d --yes");
        point_at(&mut prune, &proxy.host).succeeds()
    };
    let plan = prune_with_part_of(&jiff::Timestamp::now().to_string());
    assert!(plan.contains("has an upload in progress"), "{plan}");
    assert_eq!(team.states("s3://bucket/staging", 0).len(), 2);

    prune_with_part_of("2020-01-01T00:01:00.000Z");
    assert_eq!(team.states("s3://bucket/staging", 0), [format!("{new} current")]);
}

#[test]
fn a_release_whose_receipt_is_pruned_meanwhile_moves_no_pointer() {
    let minio = Minio::start();
    let mut is_stored = false;
    let pruning = Proxy::start(&minio.host, move |request| {
        is_stored |= request.is("PUT", "receipts/");
        if is_stored && request.is("GET", "receipts/") { Action::status(404) } else { Action::Pass }
    });
    let team = team(&minio);
    team.write("notes", "one");
    point_at(&mut team.kbake("release"), &pruning.host).fails(1, &["was removed during this run"]);
    assert_eq!(minio.get("staging/stable.txt"), None);
}

#[test]
#[ignore = "test-full"]
fn a_thousand_builds_are_listed_with_a_bounded_number_of_requests() {
    let minio = Minio::start();
    let team = team(&minio);
    for number in 0..1000 {
        let build = format!("20260101T000000Z-{number:08x}");
        let record = json!({
            "format": 1, "version": "v1.32.3", "build": build,
            "images": [], "files": [], "containers": [], "markers": [],
        });
        team.write(&format!("many/v1.32.3/{build}/release.json"), record.to_string());
    }
    team.kbake("upload many s3://bucket").succeeds();
    let list_through = |proxy: &Proxy| {
        let mut command = team.builds("list s3://bucket --jobs 4");
        point_at(&mut command, &proxy.host);
        command
    };

    let proxy = Proxy::watching(&minio.host);
    let listed = result(&mut list_through(&proxy), 0);
    assert_eq!(list(&listed["builds"]).filter(|it| it["state"] == "finished").count(), 1000);
    assert!(proxy.requests(|_| true).len() <= 1000 + 4);

    // While no record arrives, only the first four are asked for, again and again.
    let is_record = |request: &Request| request.is("GET", "release.json");
    let busy = Proxy::start(&minio.host, move |request| match is_record(request) {
        true => Action::status(503),
        false => Action::Pass,
    });
    kill_when(&mut list_through(&busy), || busy.requests(is_record).len() >= 8);
    let asked = busy.requests(is_record).into_iter().take(8).map(|request| request.target);
    assert_eq!(std::collections::BTreeSet::from_iter(asked).len(), 4);
}
