//! What a bake may download over plain HTTP, and what it tells the servers that it downloads from.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use kbake_common::digest::Digest;

use crate::images::rig::site::Fault;
use crate::images::rig::tiny::{Tiny, kubernetes};
use crate::support::{Run, http};

/// A tarball on another machine. Only the stand-in, which is the bake's proxy, knows that name.
const REMOTE: &str = "http://mirror.invalid/k.tar.gz";

/// A release that no other test's cache has.
fn release(tiny: &Tiny) -> Vec<u8> {
    kubernetes("v1.32.3", &[("kubernetes/unique", tiny.signer.fingerprint.as_bytes())])
}

fn plan(tiny: &Tiny, kubernetes: &str) -> Command {
    tiny.dry_run(&["--kubernetes", kubernetes])
}

/// Starts a server on loopback that redirects `/k.tar.gz` to `target`. Returns that file's URL.
fn redirect_to(target: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/k.tar.gz", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut body = Vec::new();
            let request = http::read(&mut BufReader::new(&stream), &mut body).unwrap().unwrap();
            let status =
                if request.path.split('?').next() == Some("/k.tar.gz") { 302 } else { 404 };
            let headers = format!("Location: {target}\r\nContent-Length: 0\r\nConnection: close");
            write!(stream, "HTTP/1.1 {status} -\r\n{headers}\r\n\r\n").unwrap();
        }
    });
    url
}

#[test]
fn plain_http_is_used_only_for_a_stated_digest() {
    let tiny = Tiny::new();
    let plan = |tiny: &Tiny, kubernetes: &str| {
        let mut command = plan(tiny, kubernetes);
        command.envs(["HTTP_PROXY", "http_proxy"].map(|name| (name, tiny.site.url(""))));
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        command
    };
    // The recipe refuses this version, which shows that the tarball was accepted and unpacked.
    let unique = [("kubernetes/unique", tiny.signer.fingerprint.as_bytes())];
    let release = kubernetes("v1.40.0", &unique);
    let digest = Digest::of(&release).hex();
    tiny.site.put_with_checksum(REMOTE, ".sha256", release);
    let redirected = redirect_to(REMOTE.to_owned());

    plan(&tiny, REMOTE).fails(2, &["plain HTTP", "#sha256=HEX"]);
    plan(&tiny, &redirected).fails(1, &["redirects to plain HTTP", "#sha256=HEX"]);
    for name in ["stable", "v1.32.3"] {
        let mut from_mirror = plan(&tiny, name);
        from_mirror.env("KBAKE_KUBERNETES_URL", "http://mirror.invalid").fails(2, &["plain HTTP"]);
    }
    plan(&tiny, &format!("{REMOTE}#sha265={digest}")).fails(2, &["#sha256=HEX"]);
    assert!(tiny.site.requests("mirror.invalid").is_empty());

    let wrong = Digest::of("another release").hex();
    plan(&tiny, &format!("{REMOTE}#sha256={wrong}")).fails(1, &["its hash is", &digest, &wrong]);
    plan(&tiny, &format!("{redirected}#SHA256={}", digest.to_uppercase()))
        .fails(2, &["tiny supports Kubernetes"]);
}

#[test]
fn a_query_does_not_hide_the_checksum_file() {
    let tiny = Tiny::new();
    let url = tiny.site.url("/k.tar.gz?download=1");
    tiny.site.put("/k.tar.gz", release(&tiny));
    tiny.site.put("/k.tar.gz.sha256", Digest::of("another release").hex());
    plan(&tiny, &url).fails(1, &["its hash is"]);

    // The query may be a signature for the tarball alone, while the checksum file is public.
    tiny.site.spoil("/k.tar.gz.sha256", &[Fault::Status(403)]);
    plan(&tiny, &url).fails(1, &["its hash is"]);
    tiny.site.spoil("/k.tar.gz.sha256", &[Fault::Status(403); 2]);
    let (_, said) = plan(&tiny, &url).exits(0);
    assert!(said.contains("is not checked"), "{said}");
}

#[test]
fn a_redirect_passes_on_neither_the_first_url_nor_its_login() {
    let tiny = Tiny::new();
    tiny.site.put("/moved.tar.gz", release(&tiny));
    let url = redirect_to(tiny.site.url("/moved.tar.gz")).replace("://", "://me:secret@");
    plan(&tiny, &format!("{url}?token=secret")).succeeds();
    let [request] = &tiny.site.requests("/moved.tar.gz")[..] else { panic!("not one request") };
    assert_eq!(["referer", "authorization"].map(|name| request.headers.get(name)), [None, None]);
}
