//! kbake beside the real `openstack`: the same settings must give the same login and the same Glance.

use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Run, folder, tools, write};
use crate::transfers::rig::proxy::{Action, Proxy, Request};
use crate::transfers::rig::{kbake, without_settings};

const LOGIN: &str = "auth_url: 'URL/v3', username: me, password: dummy";

/// A Keystone that takes any login, and an empty Glance for each region and interface.
fn answer(request: &Request) -> Action {
    let url = format!("http://{}", request.header("host").unwrap());
    let first = request.target.split('/').nth(1).unwrap();
    let link = |path: &str| json!([{ "rel": "self", "href": format!("{url}/{path}/") }]);
    let endpoint = |(region, interface): (&str, &str)| {
        let url = format!("{url}/{region}-{interface}");
        json!({ "region": region, "region_id": region, "interface": interface, "url": url })
    };
    let body = if request.method == "POST" {
        let places = [("north", "public"), ("south", "public"), ("south", "internal")];
        json!({ "token": {
            "expires_at": "2099-01-01T00:00:00.000000Z", "methods": ["password"],
            "project": { "id": "p" }, "user": { "id": "u" },
            "catalog": [{ "type": "image", "endpoints": places.map(endpoint) }],
        } })
    } else if request.target.contains("/images") {
        json!({ "images": [] })
    } else if let Some((before, _)) = request.target.split_once("/v3") {
        let links = link(format!("{before}/v3").trim_start_matches('/'));
        json!({ "version": { "id": "v3.14", "status": "stable", "links": links } })
    } else {
        json!({ "versions": [{ "id": "v2.9", "status": "CURRENT", "links": link(&format!("{first}/v2")) }] })
    };
    let headers = ["Content-Type: application/json", "X-Subject-Token: token"];
    Action::Reply(200, headers.map(str::to_owned).into(), body.to_string())
}

/// Runs `command` with `cloud` in `clouds.yaml`. Returns where it logged in, as whom, and the Glance that it asked.
fn requests_of(mut command: Command, cloud: &str, variables: &str) -> Result<Vec<Value>, String> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let server = Proxy::start("127.0.0.1:9", move |request| {
        if request.method == "POST" {
            let login: Value = serde_json::from_slice(&request.body).unwrap();
            log.lock().unwrap().push(json!([request.target, login]));
        } else if request.target.contains("/images") {
            log.lock().unwrap().push(json!(request.target.split('/').nth(1)));
        }
        answer(request)
    });
    let home = folder();
    let cloud = cloud.replace("LOGIN", LOGIN).replace("URL", &format!("http://{}", server.host));
    let file = write(home.path().join("clouds.yaml"), format!("clouds: {{lab: {{{cloud}}}}}"));
    command.current_dir(&home).env("HOME", home.path()).env("OS_CLIENT_CONFIG_FILE", file);
    command
        .env("OS_CLOUD", "lab")
        .envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
    let output = command.output().unwrap();
    let mut seen = seen.lock().unwrap().clone();
    seen.dedup();
    if output.status.success() {
        Ok(seen)
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

fn list() -> Command {
    let mut command = kbake("openstack");
    command.arg("list");
    command
}

#[test]
fn kbake_logs_in_and_asks_as_the_openstack_client_does() {
    let regions = "auth: {LOGIN, project_name: web, domain_name: corp}, \
        regions: [north, {name: south, values: {interface: internal, auth: {project_name: web-south}}}]";
    for (cloud, variables) in [
        (regions, ""),
        (regions, "OS_REGION_NAME=south"),
        (regions, "OS_REGION_NAME=south OS_INTERFACE=public"),
        (
            "auth: {LOGIN, project-name: inner, domain_id: d, user_domain_name: n}, tenant_name: outer, region-name: 'south,north'",
            "",
        ),
        (
            "auth: {auth_url: 'URL/{region_name}/v3'}, username: me, identity_api_version: 3, region_name: south, image_interface: internal",
            "OS_PASSWORD=dummy OS_TENANT_NAME=web OS_DEFAULT_DOMAIN=d",
        ),
        (
            "auth: {LOGIN, user_domain_id: d, project_id: p}, region_name: north, image_endpoint_override: 'URL/{region_name}-own'",
            "OS_USERNAME=me",
        ),
    ] {
        let mut client = Command::new(tools().join("openstack/venv/bin/openstack"));
        without_settings(&mut client).args(["image", "list"]);
        let expected = requests_of(client, cloud, variables).expect(cloud);
        assert_eq!(expected.len(), 2, "{expected:?}");
        assert_eq!(requests_of(list(), cloud, variables), Ok(expected), "{cloud} {variables}");
    }

    let mut both = list();
    both.arg("--region=north,south");
    let asked = Value::from(requests_of(both, regions, "").unwrap()).to_string();
    assert!(
        ["\"web\"", "web-south", "south-internal"].iter().all(|it| asked.contains(it)),
        "{asked}"
    );
}

#[test]
fn what_kbake_cannot_follow_is_refused_by_name() {
    for (more, variables, name) in [
        ("profile: vendor", "", "`profile`"),
        ("trust_id: t", "", "`trust_id`"),
        ("image_region_name: south", "", "`image_region_name`"),
        ("regions: [north]", "OS_REGION_NAME=south", "`regions`"),
        ("", "OS_SYSTEM_SCOPE=all", "`system_scope`"),
        ("", "OS_PROJECT_ID=other", "OS_PROJECT_ID would override `project_name`"),
        ("", "OS_PASSWORD=other", "OS_PASSWORD would override"),
    ] {
        let cloud = format!("auth: {{LOGIN, project_name: web}}, {more}");
        let said = requests_of(list(), &cloud, variables).unwrap_err();
        assert!(said.contains(name), "{said}");
    }
}

#[test]
fn the_ca_comes_from_the_home_folder_or_from_the_variable() {
    let home = folder();
    let cloud = "clouds: {lab: {auth: {auth_url: 'https://127.0.0.1:9'}, cacert: ~/file.pem}}";
    let mut command = list();
    command.env("OS_CLIENT_CONFIG_FILE", write(home.path().join("clouds.yaml"), cloud));
    // Neither file exists, so the error tells which one was wanted.
    command.env("HOME", home.path()).fails(2, &[home.path().join("file.pem").to_str().unwrap()]);
    command.env("OS_CACERT", "variable.pem").fails(2, &["variable.pem"]);
}
