//! How `kbake mirror` gets into a registry, and whom it shows its secrets to.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::mirror;
use crate::support::{Run, folder, saved_on_windows, write};
use crate::transfers::rig::MIB;
use crate::transfers::rig::proxy::{Action, Harm, Proxy};
use crate::transfers::rig::registry::Registry;

const PASSWORD: &str = "pass:wörd";

fn basic(password: &str) -> String {
    BASE64_STANDARD.encode(format!("me:{password}"))
}

/// Gives `command` this `config.json`, in a folder that is also first on its `PATH`.
fn log_in(command: &mut Command, config: Value) -> TempDir {
    let folder = folder();
    write(folder.path().join("config.json"), config.to_string());
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    command.env("DOCKER_CONFIG", folder.path()).env("PATH", path);
    folder
}

/// A front that wants bearer tokens, which last two seconds whatever it `claims`.
fn token_front(registry: &Registry, claims: u32) -> Proxy {
    let mut issued = HashMap::new();
    Proxy::start(&registry.host, move |request| {
        let shown = request.header("authorization").unwrap_or_default();
        if request.target.starts_with("/token") {
            let asked = format!("{}&{}", request.target, String::from_utf8_lossy(&request.body));
            if shown != format!("Basic {}", basic(PASSWORD)) && !asked.contains("=refresh-secret") {
                return Action::status(401);
            }
            let token = format!("token-secret-{}", issued.len());
            issued.insert(format!("Bearer {token}"), (request.arrived, asked));
            return Action::Reply(
                200,
                Vec::new(),
                json!({ "token": token, "expires_in": claims }).to_string(),
            );
        }
        let repository = request.target.split('/').nth(2).unwrap_or_default();
        let allowed = issued.get(shown).is_some_and(|(born, asked)| {
            request.arrived.duration_since(*born) < Duration::from_secs(2)
                && asked.contains(&format!("repository%3A{repository}%3Apull%2Cpush"))
                && repository != "denied"
        });
        if allowed {
            return Action::Upstream(Harm::BytesPerSecond(MIB));
        }
        let realm = format!("http://{}/token", request.header("host").unwrap());
        let challenge = format!(r#"WWW-Authenticate: Bearer realm="{realm}",service="test""#);
        let error =
            json!({ "errors": [{ "code": "DENIED", "message": format!("not with {shown}") }] });
        Action::Reply(401, vec![challenge], error.to_string())
    })
}

#[test]
fn a_password_comes_from_the_file_or_a_helper() {
    let from = Registry::start();
    from.seed("app:1", &[(1, 100)]);
    let to = Registry::with(|config, folder| {
        let path = folder.join("htpasswd");
        Command::new("htpasswd").arg("-Bbc").arg(&path).args(["me", PASSWORD]).succeeds();
        config["auth"] = json!({ "htpasswd": { "realm": "test", "path": path } });
    });
    let proxy = Proxy::watching(&to.host);
    let host = &proxy.host;
    let run = |config: Value, code, phrase: &str| {
        let mut command = mirror(&from.host, &["app:1"], host);
        let folder = log_in(command.arg("--verbose"), config);
        let helper = folder.path().join("docker-credential-test");
        let reply = json!({ "Username": "me", "Secret": PASSWORD });
        write(helper, format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {host}' ] && echo '{reply}'\n"));
        let errors = command.fails(code, &[phrase]);
        assert!(!errors.contains("trying again") && !errors.contains("wörd"), "{errors}");
    };
    run(json!({}), 1, &format!("may need credentials: run `docker login {host}`"));
    run(json!({ "auths": { host: { "auth": basic("wrong wörd") } } }), 1, "are wrong");
    run(json!({ "credsStore": "absent" }), 1, "helper does not run");
    run(json!({ "credHelpers": { host: "test" } }), 0, "1 copied");
    run(json!({ "auths": { host: {} }, "credsStore": "test" }), 0, "1 present");
    run(json!({ "auths": { host: { "auth": basic(PASSWORD) } } }), 0, "1 present");
}

#[test]
fn tokens_that_expire_after_two_seconds_are_renewed() {
    let from = Registry::start();
    let digest = from.seed("app:1", &[(1, 3 * MIB), (2, 2 * MIB)]);
    let logins = [json!({ "auth": basic(PASSWORD) }), json!({ "identitytoken": "refresh-secret" })];
    for (claims, login) in [2, 300].into_iter().zip(logins) {
        let to = Registry::start();
        let front = token_front(&to, claims);
        let mut command = mirror(&from.host, &["app:1"], &front.host);
        let _config = log_in(command.arg("--jobs=1"), json!({ "auths": { &front.host: login } }));
        command.succeeds();
        assert_eq!(to.verified_digest("app:1"), digest);
        assert!(front.requests(|request| request.target.starts_with("/token")).len() >= 3);
    }
}

#[test]
fn a_refusal_is_final_and_shows_no_token() {
    let (from, to) = (Registry::start(), Registry::start());
    from.seed("denied:1", &[(1, 100)]);
    for (password, cause) in [(PASSWORD, "not with Bearer ***"), ("wrong", "cannot get a token")] {
        let front = token_front(&to, 300);
        let mut command = mirror(&from.host, &["denied:1"], &front.host);
        let config = json!({ "auths": { &front.host: { "auth": basic(password) } } });
        let _config = log_in(command.args(["--verbose", "--json"]), config);
        let (result, errors) = command.exits(1);
        assert!(errors.contains(cause) && errors.contains("docker login"), "{errors}");
        assert!(!errors.contains("trying again") && !(result + &errors).contains("token-secret"));
    }
}

#[test]
fn credentials_do_not_follow_a_redirect_and_its_signature_is_not_shown() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 100)]);
    let echo = Action::Reply(403, Vec::new(), "<Error>signature=url-secret</Error>".into());
    let script = vec![Action::Downstream(Harm::Reset), Action::status(503), echo];
    let storage = Proxy::scripted(&from.host, |_| true, script);
    let storage_host = storage.host.clone();
    let front = Proxy::start(&from.host, move |request| match request.header("authorization") {
        None => Action::Reply(
            401,
            vec![r#"WWW-Authenticate: Basic realm="test""#.into()],
            String::new(),
        ),
        Some(_) if request.is("GET", "/blobs/") => {
            let location =
                format!("Location: http://{storage_host}{}?signature=url-secret", request.target);
            Action::Reply(307, vec![location], String::new())
        }
        Some(_) => Action::Pass,
    });
    let mut command = mirror(&front.host, &["app:1"], &to.host);
    let config = json!({ "auths": { &front.host: { "auth": basic(PASSWORD) } } });
    let _config = log_in(command.args(["--verbose", "--json", "--jobs=1"]), config);

    let (result, errors) = command.exits(1);
    assert!(errors.contains("403") && !(result + &errors).contains("url-secret"), "{errors}");
    command.succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
    assert_eq!(storage.requests(|request| request.header("authorization").is_some()).len(), 0);
}

#[test]
fn a_private_ca_is_trusted_only_when_named() {
    let (from, (to, ca)) = (Registry::start(), Registry::with_private_ca());
    from.seed("app:1", &[(1, 100)]);
    let command = || mirror(&from.host, &["app:1"], &to.host);
    command().fails(1, &["invalid peer certificate", "--registry-ca"]);
    command().arg("--registry-ca").arg(&ca).fails(0, &["1 copied"]);
    command().env("SSL_CERT_FILE", &ca).fails(0, &["1 present"]);
    for saved in saved_on_windows(&fs_err::read_to_string(&ca).unwrap()) {
        let file = write(ca.with_extension("crt.txt"), saved);
        command().arg("--registry-ca").arg(file).fails(0, &["1 present"]);
    }
}

#[test]
fn plain_http_beyond_loopback_needs_asking() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 100)]);
    // The name leads nowhere: the proxy variables take it to the registry on loopback.
    let proxy = Proxy::start(&to.host, |request| match request.method == "CONNECT" {
        true => Action::Tunnel,
        false => Action::Pass,
    });
    let mut command = mirror(&from.host, &["app:1"], "registry.invalid");
    command
        .envs(["http_proxy", "HTTPS_PROXY"].map(|name| (name, format!("http://{}", proxy.host))));
    command.fails(1, &["does not speak HTTPS", "--plain-http registry.invalid"]);
    assert_eq!(proxy.requests(|_| true).len(), 1);
    command.args(["--plain-http", "registry.invalid"]).succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
}

#[test]
fn a_repository_that_is_refused_until_it_exists_counts_as_missing_after_a_good_login() {
    let (from, to) = (Registry::start(), Registry::start());
    for status in [401, 403] {
        let name = format!("new-{status}:1");
        let digest = from.seed(&name, &[(1, 100)]);
        let mut exists = false;
        let front = Proxy::start(&to.host, move |request| {
            let challenge = vec![r#"WWW-Authenticate: Basic realm="test""#.into()];
            if request.header("authorization") != Some(&format!("Basic {}", basic(PASSWORD))) {
                return Action::Reply(401, challenge, String::new());
            }
            exists |= request.is("PUT", "/manifests/");
            let is_hidden = !exists && request.target.contains("/manifests/");
            if is_hidden { Action::Reply(status, challenge, String::new()) } else { Action::Pass }
        });
        let run = |password, flags: &[&str], code, phrase| {
            let mut command = mirror(&from.host, &[&name], &front.host);
            let config = json!({ "auths": { &front.host: { "auth": basic(password) } } });
            let _config = log_in(command.args(flags), config);
            command.fails(code, &[phrase]);
        };
        run("wrong", &["--dry-run"], 1, "docker login");
        run(PASSWORD, &["--dry-run"], 0, "1 missing");
        run(PASSWORD, &[], 0, "1 copied");
        assert_eq!(to.verified_digest(&name), digest);
    }
}

#[test]
fn a_second_registry_behind_a_redirect_gets_its_own_login() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("app:1", &[(1, 100)]);
    let guard = |password: &'static str, admitted: Box<dyn Fn(&str) -> Action + Send>| {
        Proxy::start(&from.host, move |request| {
            match request.header("authorization") == Some(&format!("Basic {}", basic(password))) {
                true => admitted(&request.target),
                false => Action::Reply(
                    401,
                    vec![r#"WWW-Authenticate: Basic realm="a""#.into()],
                    String::new(),
                ),
            }
        })
    };
    let second = guard("second", Box::new(|_| Action::Pass));
    let host = second.host.clone();
    let redirect = move |path: &str| {
        Action::Reply(307, vec![format!("Location: http://{host}{path}")], String::new())
    };
    let first = guard("first", Box::new(redirect));

    let mut command = mirror(&first.host, &["app:1"], &to.host);
    let logins = json!({ &first.host: { "auth": basic("first") }, &second.host: { "auth": basic("second") } });
    let _config = log_in(&mut command, json!({ "auths": logins }));
    command.succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
    let is_leak = |shown: &str| shown.ends_with(&basic("first"));
    assert!(second.requests(|it| it.header("authorization").is_some_and(is_leak)).is_empty());
}

#[test]
fn podmans_files_are_read_and_a_path_has_its_own_login() {
    let (from, to) = (Registry::start(), Registry::start());
    let names = ["team/app:1", "teammate/app:1"];
    names.iter().for_each(|name| drop(from.seed(name, &[(1, 100)])));
    let front = Proxy::start(&to.host, |request| {
        let password = if request.target.starts_with("/v2/team/") { "team's" } else { PASSWORD };
        if request.header("authorization") == Some(&format!("Basic {}", basic(password))) {
            return Action::Pass;
        }
        Action::Reply(401, vec![r#"WWW-Authenticate: Basic realm="test""#.into()], String::new())
    });
    let run = |variable: &str, value: &str, file: &str, registry_key: &str| {
        let home = folder();
        let auths = json!({
            format!("{}{registry_key}", front.host): { "auth": basic(PASSWORD) },
            format!("{}/team", front.host): { "auth": basic("team's") },
        });
        write(home.path().join(file), json!({ "auths": auths }).to_string());
        let mut command = mirror(&from.host, &names, &front.host);
        command.env(variable, home.path().join(value)).output().unwrap().status.success()
    };
    assert!(run("REGISTRY_AUTH_FILE", "logins", "logins", ""));
    assert!(run("XDG_RUNTIME_DIR", "", "containers/auth.json", ""));
    assert!(run("HOME", "", ".config/containers/auth.json", ""));
    // To Docker a key with any path is a login for the registry, and to Podman it is not.
    assert!(run("DOCKER_CONFIG", "", "config.json", "/any/"));
    assert!(!run("XDG_RUNTIME_DIR", "", "containers/auth.json", "/any/"));
}
