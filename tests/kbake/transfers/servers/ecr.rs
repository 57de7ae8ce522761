//! `kbake mirror` to ECR: a stand-in for its API and its passwords, before a real registry.

use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::mirror;
use crate::support::Run;
use crate::transfers::rig::MIB;
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::registry::Registry;

/// No such region exists, and the proxy variables keep every request on loopback.
const HOST: &str = "000000000000.dkr.ecr.xx-test-1.amazonaws.com";
const LIFETIME: Duration = Duration::from_secs(2);

struct Ecr {
    repositories: HashSet<String>,
    tokens: HashMap<String, Instant>,
    denied: &'static str,
}

impl Ecr {
    /// It has the repository `old`, whose tags are immutable, makes those below `auto` at their
    /// first push, and refuses the action `denied`.
    fn start(registry: &Registry, denied: &'static str) -> Proxy {
        let mut ecr = Self { repositories: ["old".into()].into(), tokens: HashMap::new(), denied };
        Proxy::start(&registry.host, move |request| match request.header("x-amz-target") {
            Some(target) => ecr.api(target.rsplit('.').next().unwrap(), request),
            None => ecr.guard(request),
        })
    }

    fn api(&mut self, action: &str, request: &Request) -> Action {
        let reply = |status, body: Value| Action::Reply(status, Vec::new(), body.to_string());
        let refuse = |code: &str| reply(400, json!({ "__type": code, "message": "no" }));
        let input: Value = serde_json::from_slice(&request.body).unwrap();
        let signed =
            request.header("authorization").unwrap().contains("/xx-test-1/ecr/aws4_request");
        let name = input["repositoryName"].as_str().or(input["repositoryNames"][0].as_str());
        match (action, name) {
            _ if !signed || action == self.denied => refuse("AccessDeniedException"),
            ("GetAuthorizationToken", _) => {
                let token = BASE64_STANDARD.encode(format!("AWS:secret-{}", self.tokens.len()));
                self.tokens.insert(format!("Basic {token}"), request.arrived);
                let expiry = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + LIFETIME).as_secs_f64();
                let data = json!({ "authorizationToken": token, "expiresAt": expiry });
                reply(200, json!({ "authorizationData": [data] }))
            }
            ("DescribeRepositoryCreationTemplates", _) => {
                let template = |prefix, event| json!([{ "prefix": prefix, "appliedFor": [event] }]);
                reply(
                    200,
                    match input["nextToken"].is_null() {
                        true => {
                            json!({ "repositoryCreationTemplates": template("ROOT", "REPLICATION"), "nextToken": "2" })
                        }
                        false => {
                            json!({ "repositoryCreationTemplates": template("auto", "CREATE_ON_PUSH") })
                        }
                    },
                )
            }
            _ if input["registryId"] != HOST[..12] => refuse("InvalidParameterException"),
            ("DescribeRepositories", Some(name)) if self.repositories.contains(name) => {
                let mutability = if name == "old" { "IMMUTABLE" } else { "MUTABLE" };
                reply(200, json!({ "repositories": [{ "imageTagMutability": mutability }] }))
            }
            ("DescribeRepositories", _) => refuse("RepositoryNotFoundException"),
            ("CreateRepository", Some(name)) if self.repositories.insert(name.into()) => {
                reply(200, json!({}))
            }
            _ => refuse("RepositoryAlreadyExistsException"),
        }
    }

    fn guard(&self, request: &Request) -> Action {
        let born = request.header("authorization").and_then(|shown| self.tokens.get(shown));
        let is_ours = |name| request.target.contains(&format!("/v2/{name}/"));
        if born.is_none_or(|born| request.arrived.duration_since(*born) > LIFETIME) {
            Action::Reply(401, vec![r#"WWW-Authenticate: Basic realm="ecr""#.into()], String::new())
        } else if self.repositories.iter().any(is_ours) || request.target.contains("/v2/auto/") {
            Action::Upstream(Harm::BytesPerSecond(MIB))
        } else {
            Action::status(404)
        }
    }
}

fn to_ecr(from: &Registry, images: &[&str], ecr: &Proxy) -> Command {
    let mut command = mirror(&from.host, images, HOST);
    let variables = ["HTTP_PROXY", "HTTPS_PROXY", "AWS_ENDPOINT_URL_ECR"];
    command.envs(variables.map(|name| (name, format!("http://{}", ecr.host))));
    command.args(["--plain-http", HOST]);
    command
}

#[test]
fn missing_repositories_are_listed_first_and_created_on_request() {
    let (from, to) = (Registry::start(), Registry::start());
    let names = ["new/a:1", "new/b:1", "old:1"];
    let digests = names.map(|name| from.seed(name, &[(1, 3 * MIB)]));
    let ecr = Ecr::start(&to, "");
    let listed = [&*format!("{HOST}/new/a\n"), &format!("{HOST}/new/b\n"), "--create-repositories"];
    to_ecr(&from, &names, &ecr).fails(1, &listed);
    assert_eq!(ecr.count("PUT", ""), 0);
    to_ecr(&from, &names, &ecr).args(["--check", "--create-repositories"]).fails(1, &["3 missing"]);
    to_ecr(&from, &names, &ecr).fails(1, &listed);

    // The layer takes longer than a token lasts.
    to_ecr(&from, &names, &ecr).arg("--create-repositories").succeeds();
    assert_eq!(names.map(|name| to.verified_digest(name)), digests);
}

#[test]
fn a_denied_action_is_named() {
    let (from, to) = (Registry::start(), Registry::start());
    for action in ["DescribeRepositories", "CreateRepository", "GetAuthorizationToken"] {
        let ecr = Ecr::start(&to, action);
        let mut command = to_ecr(&from, &["new:1"], &ecr);
        command.arg("--create-repositories").fails(1, &[&format!("allow ecr:{action}")]);
        let calls =
            ecr.requests(|it| it.header("x-amz-target").is_some_and(|it| it.ends_with(action)));
        assert_eq!(calls.len(), 1);
    }
    let ecr = Ecr::start(&to, "");
    let mut command = to_ecr(&from, &["old:1"], &ecr);
    command
        .env_remove("AWS_ACCESS_KEY_ID")
        .fails(1, &["cannot log in to ECR", "no AWS credentials"]);
}

#[test]
fn a_repository_that_a_template_makes_on_push_need_not_exist() {
    let (from, to) = (Registry::start(), Registry::start());
    let digest = from.seed("auto/a:1", &[(1, 100)]);
    let denied = Ecr::start(&to, "DescribeRepositoryCreationTemplates");
    to_ecr(&from, &["auto/a:1"], &denied).fails(1, &["do not exist"]);
    let ecr = Ecr::start(&to, "CreateRepository");
    to_ecr(&from, &["automatic/a:1"], &ecr).fails(1, &["do not exist"]);
    to_ecr(&from, &["auto/a:1"], &ecr).succeeds();
    assert_eq!(to.verified_digest("auto/a:1"), digest);
}

#[test]
fn an_immutable_tag_is_found_before_anything_is_sent() {
    let (from, to) = (Registry::start(), Registry::start());
    from.seed("old:1", &[(1, 100)]);
    to.seed("old:1", &[(2, 100)]);
    let ecr = Ecr::start(&to, "");
    to_ecr(&from, &["old:1"], &ecr).fails(1, &["its tag is immutable", "let this tag move"]);
    assert_eq!(ecr.count("PUT", ""), 0);
}
