//! Signed releases, held against the real cosign.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use kbake_common::digest::Digest;
use serde_json::{Value, json};

use super::{Project, states, text, tree};
use crate::images::rig::shell;
use crate::support::{NOWHERE, Run};
use crate::transfers::rig::registry::{Registry, crane};
use crate::transfers::rig::tool;

const RECORD: &str = "release.json";
const SIGNATURE: &str = "release.json.sigstore.json";
const PROVENANCE: &str = "provenance.sigstore.json";
const PASSWORD: (&str, &str) = ("COSIGN_PASSWORD", "p\u{e4}ss word");
pub(super) const NEW_KEY: &str = "openssl ecparam -genkey -name prime256v1 -out key.pem
                       openssl pkey -in key.pem -pubout -out cosign.pub";

fn project(top: &str) -> Project {
    let project = Project::new(&format!(
        "kubernetes = 'v1.32.3'\n{top}\n[upload]\ndestination = 'store'\npath = 'bin'"
    ));
    project.write("bin/tool", "tool");
    project
}

impl Project {
    /// Runs cosign, whose proxy leads nowhere so that it reaches nothing past loopback.
    pub(super) fn cosign(&self, arguments: &str) -> Command {
        let mut command = tool("signatures", "cosign");
        command.args(arguments.split_whitespace()).current_dir(self.path(""));
        command.env("HOME", self.path("home")).envs([PASSWORD]);
        command.envs([("HTTP_PROXY", NOWHERE), ("HTTPS_PROXY", NOWHERE)]);
        command
    }

    pub(super) fn cosign_accepts(&self, arguments: &str) -> bool {
        let arguments = format!("{arguments} --key cosign.pub --insecure-ignore-tlog");
        self.cosign(&arguments).output().unwrap().status.success()
    }

    /// The path of the current build's file `name` in the store.
    fn stored(&self, name: &str) -> String {
        format!("store/v1.32.3/{}/{name}", self.build())
    }

    fn has_valid_signature(&self) -> bool {
        let [bundle, file] = [SIGNATURE, RECORD].map(|name| self.stored(name));
        self.cosign_accepts(&format!("verify-blob --bundle {bundle} {file}"))
    }

    fn has_provenance_for(&self, name: &str) -> bool {
        let [bundle, file] = [PROVENANCE, name].map(|name| self.stored(name));
        let call = "verify-blob-attestation --type slsaprovenance1";
        self.cosign_accepts(&format!("{call} --bundle {bundle} {file}"))
    }

    fn provenance(&self) -> Value {
        let bundle = self.json(&self.stored(PROVENANCE));
        let payload = BASE64_STANDARD.decode(text(&bundle["dsseEnvelope"]["payload"])).unwrap();
        serde_json::from_slice(&payload).unwrap()
    }
}

#[test]
fn a_wrong_key_is_refused_before_anything_is_written() {
    let project = project("");
    let keys = "openssl genpkey -algorithm ed25519 -out ed25519.pem
                openssl ecparam -genkey -name secp384r1 -out p384.pem
                openssl ecparam -genkey -name secp256k1 -out k256.pem
                openssl pkey -in key.pem -aes256 -passout pass:word -out locked.pem";
    shell(&project.path(""), &format!("{NEW_KEY}\n{keys}"));
    for (key, cause) in [
        ("absent.pem", "No such file"),
        ("kbake.toml", "no key in PEM format"),
        ("cosign.pub", "it is a public key"),
        ("ed25519.pem", "P-256"),
        ("p384.pem", "P-256"),
        ("k256.pem", "P-256"),
        ("locked.pem", "encrypted, and not by cosign"),
        ("gcpkms://projects/a", "expected a file, or awskms:///"),
    ] {
        project.release(&["--sign-key", key]).fails(2, &[cause]);
    }
    assert!(!project.path("release.lock").exists() && !project.path("store").exists());
}

#[test]
fn only_finish_needs_the_key_and_the_lock_does_not_know_it() {
    let project = project("sign-key = 'key.pem'");
    project.release(&["--plan"]).fails(0, &["cannot finish the release", "key.pem"]);
    project.release(&["--plan", "--sign-key=key.pem"]).fails(2, &["cannot sign with"]);
    assert_eq!(states(&mut project.release(&["--only=files"]), 0), ["files done"]);
    project.release(&["--only=finish"]).fails(2, &["cannot sign with key.pem"]);
    assert!(!project.path("store/v1.32.3/build.txt").exists());

    // A flag's path is relative to where kbake is called, and not to kbake.toml.
    let build = project.build();
    project.edit("sign-key = 'key.pem'", "");
    shell(&project.path("bin"), &format!("mkdir ../keys; cd ../keys; {NEW_KEY}"));
    let mut finish = project.release(&["../kbake.toml", "--only=finish", "--sign-key=key.pem"]);
    finish.current_dir(project.path("keys")).succeeds();
    assert!(project.build() == build && project.path(&project.stored(SIGNATURE)).exists());
}

mod servers {
    use super::*;

    #[test]
    fn cosign_accepts_a_release_that_its_own_key_signed_until_a_file_changes() {
        let project = project("sign-key = 'cosign.key'");
        project.cosign("generate-key-pair").succeeds();
        project.release(&[]).env_remove(PASSWORD.0).fails(2, &["needs a password"]);
        project.release(&[]).env(PASSWORD.0, "wrong").fails(2, &["does not decrypt"]);

        let commit = "git init -q; git add kbake.toml bin
            git remote add origin https://ci:secret@git.example/team/nodes
            git -c user.name=a -c user.email=a@example.org commit -qm a; git rev-parse HEAD";
        let commit = shell(&project.path(""), commit);
        let job = [
            ("GITHUB_SERVER_URL", "https://git.example"),
            ("GITHUB_REPOSITORY", "team/nodes"),
            ("GITHUB_WORKFLOW_REF", "team/nodes/release.yml@main"),
            ("GITHUB_RUN_ID", "7"),
            ("GITHUB_RUN_ATTEMPT", "2"),
            ("GITHUB_JOB", "build"),
        ];
        project.release(&[]).envs([PASSWORD]).envs(job).succeeds();
        // Signing it again from a later commit, outside of CI, names the same origin.
        fs_err::remove_file(project.path(&project.stored(PROVENANCE))).unwrap();
        shell(
            &project.path(""),
            "git -c user.name=a -c user.email=a@example.org commit --allow-empty -qm b",
        );
        project.release(&[]).envs([PASSWORD]).succeeds();
        assert!(project.has_valid_signature());
        assert!(project.has_provenance_for(RECORD) && project.has_provenance_for("files/tool"));

        let predicate = &project.provenance()["predicate"];
        let lock = Digest::of(project.read("release.lock")).hex();
        let sources = json!([
            { "name": "release.lock", "digest": { "sha256": lock } },
            {
                "name": "source",
                "uri": "git+https://git.example/team/nodes",
                "digest": { "gitCommit": commit.trim() },
                "annotations": { "trackedFilesModified": false },
            },
        ]);
        assert_eq!(predicate["buildDefinition"]["resolvedDependencies"], sources);
        let run = "https://git.example/team/nodes/actions/runs/7/attempts/2";
        assert_eq!(predicate["runDetails"]["metadata"]["invocationId"], run);

        // A rerun writes nothing.
        let before = tree(&project.path("store"));
        project.release(&[]).envs([PASSWORD]).succeeds();
        assert_eq!(tree(&project.path("store")), before);

        for name in [RECORD, "files/tool"].map(|name| project.stored(name)) {
            project.write(&name, project.read(&name) + " ");
        }
        assert!(!project.has_valid_signature());
        assert!(!project.has_provenance_for(RECORD) && !project.has_provenance_for("files/tool"));
    }

    #[test]
    fn a_run_without_the_key_never_leaves_a_signature_that_does_not_fit() {
        let project = project("");
        shell(&project.path(""), NEW_KEY);
        project
            .write("key.pem", format!("\u{feff}{}", project.read("key.pem").replace('\n', "\r\n")));
        project.release(&["--sign-key=key.pem"]).succeeds();
        project.release(&[]).succeeds();
        assert!(project.has_valid_signature());

        let first_signature = project.read(&format!("out/release/{SIGNATURE}"));
        project.write("bin/tool", "newer");
        project.release(&["--update=edits"]).succeeds();
        assert!(!project.path("out/release").join(SIGNATURE).exists());

        project.write(&project.stored(SIGNATURE), first_signature);
        project.release(&[]).fails(1, &["is signed, and this run would change"]);
        project.release(&["--sign-key=key.pem"]).succeeds();
        assert!(project.has_valid_signature());
    }

    #[test]
    fn a_built_image_is_signed_in_its_registry_before_its_tag_moves() {
        let (project, registry) = (project(""), Registry::start());
        shell(&project.path(""), NEW_KEY);
        project.release(&["--plan"]).succeeds();
        project.release(&["--only=files"]).succeeds();

        // Add an image to the receipt as hyperkube's job would, which saves building one.
        let [name, pointer] = ["app:build", "app:v1"].map(|name| registry.image(name));
        let digest = registry.seed("app:build", &[(1, 100)]);
        let path = project.stored("receipts/files.json");
        let mut receipt = project.json(&path);
        receipt["outputs"]["containers"] =
            json!([{ "name": name, "digest": digest, "pointer": pointer }]);
        project.write(&path, receipt.to_string());

        // No pointer moves while a folder is in the way of the signature.
        let list = format!("app:{}", digest.replace(':', "-"));
        let blocked = project.stored(SIGNATURE) + "/in-the-way";
        project.write(&blocked, "");
        let mut finish = project.release(&["--only=finish", "--sign-key=key.pem"]);
        finish.exits(1);
        assert!(!registry.has("app:v1") && !project.path("store/v1.32.3/build.txt").exists());
        fs_err::remove_dir_all(project.path(&project.stored(SIGNATURE))).unwrap();

        finish.succeeds();
        assert!(project.cosign_accepts(&format!("verify {pointer}")));
        let signatures = || crane().args(["manifest", &registry.image(&list)]).succeeds();
        let before = signatures();
        finish.succeeds();
        assert_eq!(signatures(), before);

        registry.seed("app:v1", &[(2, 100)]);
        assert!(!project.cosign_accepts(&format!("verify {pointer}")));
    }

    #[cfg(feature = "aws")]
    mod kms {
        use std::io::{BufReader, Write};
        use std::net::{TcpListener, TcpStream};
        use std::path::{Path, PathBuf};

        use super::*;
        use crate::support::process::{Daemon, free_port, wait_for};
        use crate::support::{http, tools, write};
        use crate::transfers::rig::without_settings;

        const ARN: &str = "arn:aws:kms:eu-west-1:123456789012:key/1";

        #[test]
        fn a_key_in_motos_kms_signs() {
            let (project, port) = (project(""), free_port());
            let mut server = Command::new(tools().join("amis/venv/bin/moto_server"));
            without_settings(&mut server).args(["--host=127.0.0.1", &format!("--port={port}")]);
            let _moto = Daemon::start(&mut server, &project.path("moto.log"));
            wait_for("moto", 120, || TcpStream::connect(("127.0.0.1", port)).is_ok());
            let endpoint = format!("http://127.0.0.1:{port}");
            let call = |action: &str, input: Value| -> Value {
                let mut curl = Command::new("curl");
                without_settings(&mut curl).args(["-sf", "--aws-sigv4", "aws:amz:eu-west-1:kms"]);
                curl.args(["-u", "dummy:dummy", "-H", "content-type: application/x-amz-json-1.1"]);
                curl.args(["-H", &format!("x-amz-target: TrentService.{action}"), &endpoint]);
                serde_json::from_str(&curl.args(["-d", &input.to_string()]).succeeds()).unwrap()
            };
            let release_with = |spec: &str| {
                let key = call("CreateKey", json!({ "KeySpec": spec, "KeyUsage": "SIGN_VERIFY" }));
                let arn = text(&key["KeyMetadata"]["Arn"]);
                let public = call("GetPublicKey", json!({ "KeyId": arn }));
                let der = BASE64_STANDARD.decode(text(&public["PublicKey"])).unwrap();
                project.write("key.der", der);
                shell(&project.path(""), "openssl pkey -pubin -in key.der -out cosign.pub");
                let mut release = project.release(&["--sign-key", &format!("awskms:///{arn}")]);
                release.env("AWS_ENDPOINT_URL", &endpoint);
                release
            };
            release_with("ECC_NIST_P384").fails(2, &["ECC_NIST_P256"]);
            release_with("ECC_NIST_P256").succeeds();
            assert!(project.has_valid_signature() && project.has_provenance_for(RECORD));
        }

        /// moto signs digests wrongly, so a stand-in serves the messages that KMS finds too long.
        #[test]
        fn a_long_record_is_signed_by_its_digest_and_a_denial_comes_first() {
            let project = project(&format!("sign-key = 'awskms:///{ARN}'"));
            (0..50).for_each(|number| project.write(&format!("bin/{number}"), "tool"));
            shell(&project.path(""), NEW_KEY);
            let mut release = project.release(&[]);
            release.env("AWS_ENDPOINT_URL", start_stand_in(project.path("")));

            project.write("denied", "");
            release.fails(1, &["allow kms:Sign"]);
            assert!(!project.path("store").exists());
            fs_err::remove_file(project.path("denied")).unwrap();
            release.succeeds();
            assert!(project.read(&project.stored(RECORD)).len() > 4096);
            assert!(project.has_valid_signature() && project.has_provenance_for(RECORD));
        }

        /// Serves `key.pem` of `folder`, and returns the endpoint.
        fn start_stand_in(folder: PathBuf) -> String {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let endpoint = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                for mut stream in listener.incoming().flatten() {
                    let mut buffer = Vec::new();
                    let request = http::read(&mut BufReader::new(&stream), &mut buffer);
                    let Ok(Some(request)) = request else { continue };
                    let input = serde_json::from_slice(request.body).unwrap();
                    let (status, body) =
                        match answer(&folder, request.header("x-amz-target"), &input) {
                            Ok(reply) => (200, reply),
                            Err(code) => (400, json!({ "__type": code })),
                        };
                    write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}")
                        .unwrap();
                }
            });
            endpoint
        }

        fn answer(folder: &Path, action: &str, input: &Value) -> Result<Value, &'static str> {
            let openssl = |call: &str| shell(folder, &format!("openssl {call} | base64 -w0"));
            if action == "TrentService.GetPublicKey" {
                let key = openssl("pkey -in key.pem -pubout -outform der");
                return Ok(json!({ "PublicKey": key, "KeyUsage": "SIGN_VERIFY" }));
            }
            let message = BASE64_STANDARD.decode(text(&input["Message"])).unwrap();
            write(folder.join("message"), &message);
            let call = match (text(&input["MessageType"]), message.len()) {
                _ if input["KeyId"] != ARN => return Err("NotFoundException"),
                _ if folder.join("denied").exists() => return Err("AccessDeniedException"),
                _ if input["DryRun"] == true => return Err("DryRunOperationException"),
                ("RAW", 1..=4096) => "dgst -sha256 -sign key.pem message",
                ("DIGEST", 32) => "pkeyutl -sign -inkey key.pem -in message",
                _ => return Err("ValidationException"),
            };
            Ok(json!({ "Signature": openssl(call) }))
        }
    }
}
