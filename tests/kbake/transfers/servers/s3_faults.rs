//! `kbake upload` to MinIO through a bad network, and after a kill.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::kill_when;
use crate::images::bakes::turn;
use crate::support::{Run, folder, write};
use crate::transfers::rig::minio::{Minio, upload};
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::{MIB, noise};

const PART: usize = 8 * MIB;

/// A MinIO, and one file to send to it as `file`.
struct Case {
    minio: Minio,
    content: Vec<u8>,
    folder: TempDir,
}

impl Case {
    fn new(size: usize) -> Self {
        let case = Self { minio: Minio::start(), content: noise(1, size), folder: folder() };
        write(case.path(), &case.content);
        case
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("file")
    }

    fn upload(&self, proxy: &Proxy, prefix: &str) -> Command {
        let mut command = upload(&proxy.host);
        command.arg(self.path()).arg(format!("s3://bucket/{prefix}")).arg("--verbose");
        command
    }

    /// Kills an upload of eight parts, two at a time, when four have arrived.
    fn kill_halfway(&self, checksums: &str) {
        let mut script = vec![Action::Pass; 4];
        script.extend(vec![Action::Upstream(Harm::Stall); 2]);
        let proxy = Proxy::scripted(&self.minio.host, is_data, script);
        let mut command = self.upload(&proxy, "");
        command.arg("--jobs=2").env("AWS_REQUEST_CHECKSUM_CALCULATION", checksums);
        kill_when(&mut command, || proxy.requests(is_data).len() == 6);
        assert!(self.minio.get("file").is_none() && self.minio.get("file.sha256").is_none());
    }
}

fn is_data(request: &Request) -> bool {
    request.method == "PUT" && request.size() >= MIB
}

fn error(status: u16, code: &str) -> Action {
    Action::Reply(status, Vec::new(), format!("<Error><Code>{code}</Code></Error>"))
}

#[test]
fn each_kind_of_fault_costs_one_more_attempt() {
    let _turn = turn();
    let faults = [
        (Action::Upstream(Harm::Reset), "trying again"),
        (Action::Upstream(Harm::Stall), "trying again"),
        (Action::Upstream(Harm::Corrupt), "Mismatch"),
        (Action::LoseReply, "trying again"),
        (error(500, "InternalError"), "InternalError"),
        (error(503, "SlowDown"), "SlowDown"),
        (error(400, "RequestTimeout"), "RequestTimeout"),
    ];
    for (size, parts) in [(2 * MIB, 1), (PART + MIB, 2)] {
        let case = Case::new(size);
        for (index, (fault, trace)) in faults.iter().enumerate() {
            let proxy = Proxy::scripted(&case.minio.host, is_data, vec![fault.clone()]);
            case.upload(&proxy, &index.to_string()).arg("--timeout=2s").fails(0, &[trace]);
            case.minio.assert_holds(&format!("{index}/file"), &case.content);
            assert!(proxy.requests(is_data).len() <= parts + 1, "fault {index}");
        }
    }
}

#[test]
fn every_request_survives_a_failure_and_a_lost_reply() {
    let case = Case::new(PART + MIB);
    for (prefix, fault) in [("failed", Action::status(503)), ("lost", Action::LoseReply)] {
        let mut seen = std::collections::HashSet::new();
        let proxy = Proxy::start(&case.minio.host, move |request| {
            let first = seen.insert((request.method.clone(), request.target.clone()));
            if first { fault.clone() } else { Action::Pass }
        });
        case.upload(&proxy, prefix).args(["--marker", "stable.txt=v1.0.0"]).succeeds();
        case.minio.assert_holds(&format!("{prefix}/file"), &case.content);
        assert_eq!(case.minio.text(&format!("{prefix}/stable.txt")).unwrap(), "v1.0.0");
        assert_eq!(proxy.count("POST", "uploadId"), 2);
    }
}

#[test]
fn retry_after_is_honoured_and_an_error_inside_a_200_is_seen() {
    let case = Case::new(PART + MIB);
    let is_completion = |request: &Request| request.is("POST", "uploadId");
    let script = vec![Action::busy(2), error(200, "InternalError")];
    let proxy = Proxy::scripted(&case.minio.host, is_completion, script);
    case.upload(&proxy, "").succeeds();
    case.minio.assert_holds("file", &case.content);
    let [first, second, _] = &proxy.requests(is_completion)[..] else {
        panic!("not three attempts")
    };
    assert!(second.arrived - first.arrived >= Duration::from_secs(2));
}

#[test]
fn corruption_is_caught_without_checksum_headers_too() {
    let case = Case::new(PART + MIB);
    let proxy = Proxy::scripted(&case.minio.host, is_data, vec![Action::Upstream(Harm::Corrupt)]);
    let mut command = case.upload(&proxy, "");
    command.env("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required").fails(0, &["Mismatch"]);
    case.minio.assert_holds("file", &case.content);
}

#[test]
fn a_slow_transfer_outlives_its_timeout_many_times_over() {
    let _turn = turn();
    // The whole file fits into the socket's buffer, so only the kernel sees it move.
    let case = Case::new(3 * MIB);
    let slow = Action::Upstream(Harm::BytesPerSecond(300 << 10));
    let proxy = Proxy::scripted(&case.minio.host, is_data, vec![slow]);
    let start = Instant::now();
    case.upload(&proxy, "").arg("--timeout=2s").succeeds();
    assert!(start.elapsed() > Duration::from_secs(10));
    assert_eq!(proxy.requests(is_data).len(), 1);
    case.minio.assert_holds("file", &case.content);
}

#[test]
fn after_a_kill_another_machine_sends_only_the_missing_parts() {
    for checksums in ["when_supported", "when_required"] {
        let case = Case::new(8 * PART);
        case.kill_halfway(checksums);

        let (proxy, cache) = (Proxy::watching(&case.minio.host), folder());
        let mut rerun = case.upload(&proxy, "");
        rerun.env("KBAKE_CACHE_DIR", cache.path());
        rerun.env("AWS_REQUEST_CHECKSUM_CALCULATION", checksums).succeeds();
        assert_eq!(proxy.moved()[0] / MIB, 4 * PART / MIB);
        case.minio.assert_holds("file", &case.content);
        assert_eq!(case.minio.unfinished_uploads("file"), 0);
    }
}

#[test]
fn after_a_kill_just_before_completion_no_part_is_sent() {
    let case = Case::new(PART + MIB);
    for checksums in ["when_supported", "when_required"] {
        let is_completion = |request: &Request| request.is("POST", "uploadId");
        let proxy =
            Proxy::scripted(&case.minio.host, is_completion, vec![Action::Upstream(Harm::Stall)]);
        let mut command = case.upload(&proxy, checksums);
        command.env("AWS_REQUEST_CHECKSUM_CALCULATION", checksums);
        kill_when(&mut command, || proxy.count("POST", "uploadId") == 1);

        command.succeeds();
        assert_eq!(proxy.requests(is_data).len(), 2);
        case.minio.assert_holds(&format!("{checksums}/file"), &case.content);
        // Ceph refuses to complete an upload that has a part which the list leaves out.
        assert_eq!(
            proxy.count("PUT", "partNumber=1&") + proxy.count("PUT", "partNumber=2&"),
            proxy.count("PUT", "partNumber")
        );
    }
}

#[test]
fn an_upload_that_was_killed_before_its_stamp_is_passed_over() {
    let case = Case::new(PART + MIB);
    let stall = vec![Action::Upstream(Harm::Stall)];
    let proxy = Proxy::scripted(&case.minio.host, |request| request.method == "PUT", stall);
    kill_when(&mut case.upload(&proxy, ""), || proxy.count("PUT", "") == 1);
    case.upload(&proxy, "").succeeds();
    case.minio.assert_holds("file", &case.content);
}

#[test]
fn a_file_that_changed_after_a_kill_starts_again() {
    let mut case = Case::new(8 * PART);
    case.kill_halfway("when_supported");
    // In a part that was not sent: every part that was still matches.
    *case.content.last_mut().unwrap() ^= 1;
    write(case.path(), &case.content);

    let proxy = Proxy::watching(&case.minio.host);
    case.upload(&proxy, "").fails(0, &["has changed"]);
    assert_eq!(proxy.requests(is_data).len(), 8);
    case.minio.assert_holds("file", &case.content);
    assert_eq!(case.minio.unfinished_uploads("file"), 0);
}

#[test]
fn a_file_that_changes_midway_is_not_stored() {
    let case = Case::new(PART + MIB);
    // With neither a new time nor a store that knows CRC32, only kbake's own check can tell.
    for (seed, checksums, keeps_time) in [(2, "when_supported", false), (3, "when_required", true)]
    {
        let path = case.path();
        let time = path.metadata().unwrap().modified().unwrap();
        let proxy = Proxy::start(&case.minio.host, move |request| {
            if request.is("POST", "uploads") {
                write(&path, noise(seed, PART + MIB));
                if keeps_time {
                    File::open(&path).unwrap().set_modified(time).unwrap();
                }
            }
            Action::Pass
        });
        let mut command = case.upload(&proxy, "");
        command.env("AWS_REQUEST_CHECKSUM_CALCULATION", checksums);
        command.fails(1, &["changed during the upload"]);
        assert!(case.minio.get("file").is_none());
    }
}

#[test]
fn a_completion_is_believed_only_with_the_checksum_of_the_whole() {
    let case = Case::new(PART + MIB);
    let proxy = Proxy::watching(&case.minio.host);
    case.upload(&proxy, "confirmed").succeeds();
    case.minio.assert_holds("confirmed/file", &case.content);
    assert_eq!(proxy.count("HEAD", ""), 0);

    for claim in ["", "<ChecksumCRC32>AAAAAA==-2</ChecksumCRC32>"] {
        let reply = Action::Reply(200, Vec::new(), format!("<Result>{claim}</Result>"));
        let is_completion = |request: &Request| request.is("POST", "uploadId");
        let proxy = Proxy::scripted(&case.minio.host, is_completion, vec![reply; 3]);
        let prefix = claim.len().to_string();
        case.upload(&proxy, &prefix).fails(1, &["dropped the upload"]);
        assert!(case.minio.get(&format!("{prefix}/file.sha256")).is_none());
    }
}

#[test]
#[ignore = "test-full"]
fn corruption_that_never_ends_is_a_failure_and_stores_nothing() {
    let case = Case::new(2 * MIB);
    let proxy =
        Proxy::scripted(&case.minio.host, is_data, vec![Action::Upstream(Harm::Corrupt); 99]);
    case.upload(&proxy, "").fails(1, &["gave up after 8 attempts"]);
    assert!(case.minio.get("file").is_none() && case.minio.get("file.sha256").is_none());
}
