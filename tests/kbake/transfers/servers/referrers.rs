//! The referrers that `kbake mirror` copies, held against the real cosign and oras.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{mirror, states};
use crate::support::{Run, folder, write};
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::{Registry, crane};
use crate::transfers::rig::{kbake, tool};

/// A folder with a key. Neither tool can reach past loopback, as their proxy leads nowhere.
struct Signer(TempDir);

impl Signer {
    fn new() -> Self {
        let signer = Self(folder());
        signer.run("cosign", "generate-key-pair").succeeds();
        signer
    }

    fn run(&self, program: &str, arguments: &str) -> Command {
        let mut command = tool("signatures", program);
        command.args(arguments.split_whitespace()).current_dir(&self.0).env("HOME", self.0.path());
        command
            .env("COSIGN_PASSWORD", "")
            .envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|it| (it, "http://127.0.0.1:9")));
        command
    }

    /// As a referrer, or else under cosign's tag.
    fn sign(&self, image: &str, as_referrer: bool) {
        let offline = "--key cosign.key --tlog-upload=false --use-signing-config=false";
        self.run("cosign", &format!("sign {offline} --new-bundle-format={as_referrer} {image}"))
            .succeeds();
    }

    fn verifies(&self, image: &str, as_referrer: bool) -> bool {
        let call = format!(
            "verify --key cosign.pub --insecure-ignore-tlog --new-bundle-format={as_referrer} {image}"
        );
        self.run("cosign", &call).output().unwrap().status.success()
    }

    /// Returns the attachment's own reference.
    fn attach(&self, image: &str, kind: &str) -> String {
        write(self.0.path().join("note"), kind);
        let call =
            format!("attach --plain-http --format json --artifact-type test/{kind} {image} note");
        let result: Value = serde_json::from_str(&self.run("oras", &call).succeeds()).unwrap();
        result["reference"].as_str().unwrap().to_owned()
    }

    /// The kinds of what is attached to `image`, after each has been pulled.
    fn attached(&self, image: &str) -> BTreeSet<String> {
        let listed =
            self.run("oras", &format!("discover --plain-http --format json {image}")).succeeds();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let pull = |entry: &Value| {
            self.run(
                "oras",
                &format!("pull --plain-http {}", entry["reference"].as_str().unwrap()),
            )
            .succeeds();
            entry["artifactType"].as_str().unwrap().trim_start_matches("test/").to_owned()
        };
        let entries = listed.get("referrers").or(listed.get("manifests"));
        entries.and_then(Value::as_array).into_iter().flatten().map(pull).collect()
    }
}

fn with_referrers(from: &str, to: &str, flags: &[&str], status: i32) -> Vec<String> {
    let mut command = mirror(from, &["app:1"], to);
    states(&command.args(["--json"]).args(flags).exits(status).0, "images")
}

#[test]
fn cosign_verifies_the_copy_also_across_an_air_gap() {
    let (from, signer) = (Registry::start(), Signer::new());
    from.seed_index("app:1", (1, 100));
    for as_referrer in [false, true] {
        let (to, far, archive) = (Registry::start(), Registry::start(), folder());
        signer.sign(&from.image("app:1"), as_referrer);
        mirror(&from.host, &["app:1"], &to.host).arg("--referrers=false").succeeds();
        assert!(!signer.verifies(&to.image("app:1"), as_referrer));

        let run = |flags: &[&str], status| with_referrers(&from.host, &to.host, flags, status);
        assert_eq!(
            [run(&["--check"], 1), run(&[], 0), run(&["--check"], 0)],
            [["missing"], ["copied"], ["present"]]
        );
        assert!(signer.verifies(&to.image("app:1"), as_referrer));

        let mut pack = kbake("mirror");
        pack.args(["--image", &from.image("app:1"), "--to-archive"]).arg(archive.path()).succeeds();
        let mut unpack = kbake("mirror");
        unpack.args(["--referrers", "--registry", &far.host, "--from-archive"]).arg(archive.path());
        unpack.fails(0, &["1 copied"]);
        assert!(signer.verifies(&far.image("app:1"), as_referrer));
    }
}

#[test]
fn referrers_of_children_and_of_referrers_go_too_and_the_copys_own_stay() {
    let (from, to, signer, ours) =
        (Registry::start(), Registry::start(), Signer::new(), Signer::new());
    from.seed_index("app:1", (1, 100));
    let child = crane()
        .args(["digest", "--full-ref", "--platform=linux/arm64", &from.image("app:1")])
        .succeeds();
    let sbom = signer.attach(child.trim(), "sbom");
    signer.attach(&sbom, "signature");
    signer.attach(&from.image("app:1"), "provenance");
    signer.sign(&from.image("app:1"), false);
    mirror(&from.host, &["app:1"], &to.host).arg("--referrers=false").succeeds();
    signer.attach(&to.image("app:1"), "scan");
    ours.sign(&to.image("app:1"), false);

    let runs = [(); 2].map(|()| with_referrers(&from.host, &to.host, &[], 0));
    assert_eq!(runs, [["copied"], ["present"]]);
    let attached =
        |name: &str| Vec::from_iter(signer.attached(&name.trim().replace(&from.host, &to.host)));
    assert_eq!(attached(&to.image("app:1")), ["provenance", "scan"]);
    assert_eq!([attached(&child), attached(&sbom)], [["sbom"], ["signature"]]);
    assert!([ours, signer].iter().all(|it| it.verifies(&to.image("app:1"), false)));
}

#[test]
fn an_sbom_that_was_attached_to_the_copy_stays() {
    let (from, to) = (Registry::start(), Registry::start());
    let tag = format!("app:{}.sbom", from.seed("app:1", &[(1, 100)]).replace(':', "-"));
    let (upstream, own) = (from.seed(&tag, &[(2, 100)]), to.seed(&tag, &[(3, 100)]));
    with_referrers(&from.host, &to.host, &[], 0);
    assert_eq!(to.verified_digest(&tag), own);
    with_referrers(&from.host, &to.host, &["--force"], 0);
    assert_eq!(to.verified_digest(&tag), upstream);
}

#[test]
fn a_registry_that_lists_referrers_itself_is_read_page_by_page_and_gets_no_tag() {
    let (from, signer) = (Registry::start(), Signer::new());
    let digest = from.seed("app:1", &[(1, 100)]);
    let notes = ["one", "two"].map(|kind| signer.attach(&from.image("app:1"), kind));
    let tag = format!("app:{}", digest.replace(':', "-"));
    let list: Value =
        serde_json::from_str(&crane().args(["manifest", &from.image(&tag)]).succeeds()).unwrap();
    let page = |entries: Value, headers| {
        Action::Reply(200, headers, json!({ "manifests": entries }).to_string())
    };
    let source =
        Proxy::start(&from.host, move |request| match request.target.split_once("/referrers/") {
            Some((_, subject)) if subject == digest => page(
                json!([list["manifests"][0]]),
                vec![format!(r#"Link: <{}?last=1>; rel="next""#, request.target)],
            ),
            Some((_, subject)) if subject.ends_with("?last=1") => {
                page(json!([list["manifests"][1]]), Vec::new())
            }
            Some(_) => page(json!([]), Vec::new()),
            None if request.target.contains("/manifests/sha256-") => Action::status(404),
            None => Action::Pass,
        });

    let plain = Registry::start();
    with_referrers(&source.host, &plain.host, &[], 0);
    assert_eq!(Vec::from_iter(signer.attached(&plain.image("app:1"))), ["one", "two"]);

    let to = Registry::start();
    let modern = Proxy::start(&to.host, move |request| match request.is("GET", "/referrers/") {
        true => page(json!([]), Vec::new()),
        false => Action::Pass,
    });
    with_referrers(&source.host, &modern.host, &[], 0);
    assert!(notes.iter().all(|note| to.has(note.split_once('/').unwrap().1)) && !to.has(&tag));
}
