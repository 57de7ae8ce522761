//! `kbake upload` with credentials that are wrong, too weak, or short-lived.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::images::bakes::turn;
use crate::support::{Run, folder, write};
use crate::transfers::rig::minio::{Minio, upload};
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::{MIB, noise};

/// Makes `command` take its credentials from a process that hands out `sessions` in turn.
fn with_sessions(command: &mut Command, folder: &Path, sessions: &[Value]) {
    let (list, config) = (folder.join("sessions"), folder.join("config"));
    write(&list, sessions.iter().map(|session| format!("{session}\n")).collect::<String>());
    let process = format!("grep -m1 . {0} && sed -i 1d {0}", list.display());
    write(&config, format!("[default]\ncredential_process = {process}\n"));
    command.env("AWS_CONFIG_FILE", config);
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
}

/// Refuses a token from two seconds after its first use. A part takes a second or more.
///
/// If it `hangs_up` on a large body, as servers do, the refusal is never read.
fn expiring(minio: &Minio, hangs_up: bool) -> Proxy {
    let mut born = HashMap::new();
    Proxy::start(&minio.host, move |request| {
        let token = request.header("x-amz-security-token").unwrap();
        let born = *born.entry(token.to_owned()).or_insert(request.arrived);
        if request.arrived - born < Duration::from_secs(2) {
            return Action::Upstream(Harm::BytesPerSecond(8 * MIB));
        }
        if request.size() >= MIB && hangs_up {
            return Action::Upstream(Harm::Reset);
        }
        let body = format!("<Error><Code>ExpiredToken</Code><Message>{token}</Message></Error>");
        Action::Reply(400, Vec::new(), body)
    })
}

fn stored_parts(proxy: &Proxy) -> usize {
    proxy.requests(|request: &Request| request.size() >= MIB && request.status == Some(200)).len()
}

#[test]
fn a_lasting_cause_fails_at_once_and_is_named() {
    let (minio, work) = (Minio::start(), folder());
    let file = work.path().join("file");
    write(&file, "text");
    let refused = |destination, adjust: &dyn Fn(&mut Command), phrases: &[&str], requests| {
        let proxy = Proxy::watching(&minio.host);
        let mut command = upload(&proxy.host);
        adjust(command.arg(&file).args([destination, "--verbose"]));
        let errors = command.fails(1, phrases);
        assert!(!errors.contains("dummy-secret"), "{errors}");
        assert_eq!(proxy.requests(|_| true).len(), requests, "{errors}");
    };
    let set = |name| move |command: &mut Command| _ = command.env(name, "wrong");
    refused("s3://nothing", &|_| {}, &["NoSuchBucket", "s3://nothing"], 1);
    refused("s3://bucket", &set("AWS_ACCESS_KEY_ID"), &["InvalidAccessKeyId", "credentials"], 1);
    refused("s3://bucket", &set("AWS_SECRET_ACCESS_KEY"), &["SignatureDoesNotMatch"], 1);
    let none = |command: &mut Command| _ = command.env_remove("AWS_ACCESS_KEY_ID");
    refused("s3://bucket", &none, &["no AWS credentials", "AWS_PROFILE"], 0);
    let reader = [minio.session(&["s3:ListBucket", "s3:GetObject"])];
    let weak = |command: &mut Command| with_sessions(command, work.path(), &reader);
    refused("s3://bucket", &weak, &["AccessDenied", "allow s3:PutObject"], 2);
}

#[test]
fn credentials_that_expire_are_loaded_again() {
    let (minio, work, content) = (Minio::start(), folder(), noise(1, 40 * MIB));
    write(work.path().join("file"), &content);
    let proxy = expiring(&minio, true);
    let mut command = upload(&proxy.host);
    command.arg(work.path().join("file")).args(["s3://bucket", "--jobs=1"]);
    let sessions = Vec::from_iter((0..9).map(|_| minio.session(&["s3:*"])));
    with_sessions(&mut command, work.path(), &sessions);

    command.succeeds();
    minio.assert_holds("file", &content);
    let tokens = proxy.requests(|_| true);
    let mut tokens = Vec::from_iter(tokens.iter().map(|it| it.header("x-amz-security-token")));
    tokens.dedup();
    assert!(tokens.len() >= 3);
}

#[test]
fn when_that_fails_a_rerun_resumes() {
    let _turn = turn();
    let (minio, work, content) = (Minio::start(), folder(), noise(1, 40 * MIB));
    write(work.path().join("file"), &content);
    let (first, session) = (expiring(&minio, false), minio.session(&["s3:*"]));
    let mut command = upload(&first.host);
    command.arg(work.path().join("file")).args(["s3://bucket", "--jobs=1", "--verbose", "--json"]);
    with_sessions(&mut command, work.path(), std::slice::from_ref(&session));

    let (result, errors) = command.exits(1);
    assert!(errors.contains("credentials have expired") && errors.contains("resumes"), "{errors}");
    assert!(!(result + &errors).contains(session["SessionToken"].as_str().unwrap()));

    let second = Proxy::watching(&minio.host);
    upload(&second.host).arg(work.path().join("file")).arg("s3://bucket").succeeds();
    minio.assert_holds("file", &content);
    assert!(stored_parts(&first) > 0);
    assert_eq!(stored_parts(&first) + second.requests(|it| it.size() >= MIB).len(), 5);
}
