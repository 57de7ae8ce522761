//! What is particular to OpenStack: its credentials, its catalog, and what Glance and Nova are told.

use std::process::Command;

use serde_json::{Value, json};

use crate::clouds::rig::openstack::{OpenStack, PASSWORD, call};
use crate::clouds::rig::{Bucket, Cloud, place, prune_all, publish_sample, sample, text};
use crate::support::trial::Behaviour;
use crate::support::{Run, folder, result, write};
use crate::transfers::rig::kbake;
use crate::transfers::rig::proxy::{Action, Proxy};

fn list() -> Command {
    let mut command = kbake("openstack");
    command.arg("list");
    command
}

#[test]
fn the_region_and_the_interface_choose_among_the_catalogs_addresses() {
    let cloud = OpenStack::new();
    let list = |region: Value, interface: Value| {
        let (mut command, mut entry) = (list(), cloud.entry());
        (entry["region_name"], entry["interface"]) = (region, interface);
        cloud.configure(&mut command, &entry);
        command
    };
    list(json!("north"), Value::Null).succeeds();
    list(json!("south"), json!("internalURL")).succeeds();
    list(json!("north"), json!("internal")).args(["--region", "south"]).succeeds();
    list(Value::Null, Value::Null).fails(1, &["in several regions", "north, south"]);
    list(json!("east"), Value::Null).fails(1, &["no region \"east\"", "north, south"]);
    list(json!("north"), json!("admin")).fails(1, &["no admin address"]);

    let sample = sample(3);
    for (flags, state, images) in [(&[][..], "withheld", 0), (&["--keep-going"], "uploaded", 1)] {
        let mut publish = kbake("openstack");
        cloud.configure(&mut publish, &cloud.entry()).arg("publish").arg(sample.folder());
        assert_eq!(
            result(publish.arg("--region=north,east").args(flags), 1)["places"]["north"]["state"],
            state
        );
        assert_eq!(cloud.images().len(), images);
    }
}

#[test]
fn passwords_tokens_and_application_credentials_work_from_variables_and_files() {
    let cloud = OpenStack::new();
    let url = format!("{}/users/{}/application_credentials", cloud.keystone(), cloud.user);
    let made =
        call("POST", &url, &cloud.token, json!({ "application_credential": { "name": "ci" } }));
    let [id, secret] = ["id", "secret"].map(|it| text(&made["application_credential"][it]));
    let with = |variables: &[(&str, &str)]| {
        let mut command = list();
        command.envs([
            ("OS_AUTH_URL", cloud.keystone().trim_end_matches("v3")),
            ("OS_REGION_NAME", "north\r"),
        ]);
        command
            .envs([("OS_USER_DOMAIN_NAME", &*cloud.domain), ("OS_PROJECT_ID", &cloud.project)])
            .envs(variables.to_vec());
        command
    };
    with(&[("OS_USERNAME", "baker"), ("OS_PASSWORD", PASSWORD)]).succeeds();
    with(&[("OS_TOKEN", &cloud.token)]).succeeds();
    // The project is set too, and Keystone would refuse it as a scope.
    with(&[("OS_APPLICATION_CREDENTIAL_ID", &id), ("OS_APPLICATION_CREDENTIAL_SECRET", &secret)])
        .succeeds();
    with(&[
        ("OS_APPLICATION_CREDENTIAL_NAME", "ci"),
        ("OS_USERNAME", "baker"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", &secret),
    ])
    .succeeds();
    with(&[("OS_USERNAME", "baker")]).fails(2, &["lack `password`", "OS_PASSWORD"]);
    with(&[("OS_AUTH_TYPE", "v3oidcpassword")])
        .fails(2, &["cannot log in to OpenStack by", "application credential"]);
    let said = with(&[("OS_USERNAME", "baker"), ("OS_PASSWORD", "hunter2")])
        .fails(1, &["cannot log in", "401"]);
    assert!(!said.contains("hunter2"));

    // As Horizon writes it, saved on Windows, with the secret in the user's own folder.
    let (here, home) = (folder(), folder());
    let yaml = format!(
        "\u{feff}clouds:\n  lab:\n    auth:\n      auth_url: {}\n      application_credential_id: \"{id}\"\n\n    \
         region_name: north\n    identity_api_version: 3\n    auth_type: \"v3applicationcredential\"\n",
        cloud.keystone()
    );
    write(here.path().join("clouds.yaml"), yaml.replace('\n', "\r\n"));
    write(
        home.path().join(".config/openstack/secure.yaml"),
        format!("clouds: {{lab: {{auth: {{application_credential_secret: '{secret}'}}}}}}"),
    );
    let mut from_files = list();
    from_files
        .current_dir(here.path())
        .env("HOME", home.path())
        .env_remove("OS_CLIENT_CONFIG_FILE")
        .succeeds();
    from_files.arg("--cloud=other").fails(2, &["no cloud called \"other\"", "it has lab"]);
    list().fails(2, &["no OpenStack credentials"]);
}

#[test]
fn a_token_that_is_refused_is_replaced() {
    let cloud = OpenStack::new();
    let proxy = Proxy::scripted(&cloud.host(), |_| true, vec![Action::status(401)]);
    cloud.verb_through(&proxy.host, "list").succeeds();
    let sent = proxy.requests(|_| true);
    assert_ne!(sent[0].header("x-auth-token"), sent[1].header("x-auth-token"));
}

#[test]
fn openstacks_own_client_sees_the_properties_and_a_name_is_matched_exactly() {
    let (cloud, sample) = (OpenStack::new(), sample(3));
    cloud.glance("POST", "", json!({ "name": "in:Node", "os_hidden": true }));
    cloud.publish(&sample).arg("--name=in:Node").fails(1, &["is taken by", "another disk"]);
    cloud.publish(&sample).arg("--property=status=active").fails(2, &["no property"]);
    cloud
        .publish(&sample)
        .args(["--name=in:node", "--raw", "--property=hw_disk_bus=scsi"])
        .succeeds();
    let more = ["--name=in:node", "--visibility=community", "--property=a/b~c=\"é\""];
    let id = text(&place(cloud.publish(&sample).args(more), 0)["id"]);

    let shown: Value =
        serde_json::from_str(&cloud.client(&["image", "show", "--format=json", &id]).succeeds())
            .unwrap();
    assert_eq!(
        [&shown["disk_format"], &shown["visibility"], &shown["min_disk"]],
        [&json!("raw"), &json!("community"), &json!(1)]
    );
    let properties = ["architecture", "hw_disk_bus", "a/b~c", "os_hash_algo"]
        .map(|it| text(&shown["properties"][it]));
    assert_eq!(properties, ["x86_64", "scsi", "\"é\"", "sha512"]);
    cloud.client(&["image", "save", &id, "--file"]).arg(sample.folder().join("saved")).succeeds();
    assert!(
        fs_err::read(sample.folder().join("saved")).unwrap()
            == fs_err::read(sample.disk()).unwrap()
    );

    cloud.publish(&sample).args(["--name=in:node", "--visibility=public"]).fails(1, &["403"]);
    cloud.publish(&self::sample(4)).succeeds();
    let prune = || cloud.verb("prune").args(["--keep=0", "--older-than=0d", "--yes"]).succeeds();
    assert!(prune().contains("public") && cloud.images().len() == 3);
}

#[test]
fn the_trial_takes_the_smallest_flavor_or_a_volume_and_says_what_nova_says() {
    let (cloud, sample) = (OpenStack::new(), sample(3));
    cloud
        .publish(&sample)
        .args(["--test", "--flavor=huge"])
        .fails(1, &["no flavor called \"huge\""]);
    cloud.publish(&sample).args(["--test", "--network=other"]).fails(1, &["0 networks are called"]);
    cloud.publish(&sample).arg("--test").fails(1, &["2 networks are available", "--network"]);
    assert!(cloud.images().is_empty());
    cloud.nova.state().has_one_network = true;
    cloud.publish(&sample).arg("--test").succeeds();

    let test = |flags: &[&str]| {
        let mut command = cloud.verb("test");
        command.arg(&cloud.images()[0]).args(OpenStack::TRIAL).args(flags);
        command
    };
    test(&["--flavor=diskless"]).succeeds();
    let started = cloud.nova.state().started.clone();
    assert!(
        started[0]["flavorRef"] == "id-small"
            && started[1]["block_device_mapping_v2"][0]["delete_on_termination"] == true
    );
    cloud.nova.state().is_full = true;
    test(&[]).fails(1, &["No valid host was found"]);
    assert_eq!(cloud.machines(), (0, 3));
}

#[test]
#[ignore = "test-full"]
fn a_lock_that_a_killed_job_left_in_swift_is_taken_over() {
    let (bucket, files) = (OpenStack::start(), folder());
    let file = write(files.path().join("file"), "");
    bucket.upload(&file, "v1").arg("--marker=stable.txt=v1.32.1").succeeds();
    bucket.write("v1/stable.txt.kbake-lock", &write(files.path().join("lock"), "-"));
    bucket.upload(&file, "v1").arg("--marker=stable.txt=v1.32.2").fails(0, &["taking over"]);
    assert!(
        bucket.read("v1/stable.txt") == b"v1.32.2" && !bucket.names().concat().contains("lock")
    );
}

#[test]
fn nova_is_told_of_the_architecture_and_of_secure_boot() {
    let cloud = OpenStack::new();
    for (architecture, expected) in [
        ("amd64", "x86_64 uefi optional q35 scsi virtio-scsi"),
        ("arm64", "aarch64 uefi optional virt scsi virtio-scsi"),
    ] {
        let mut publish = cloud.verb("publish");
        let sample = sample(3).signed_for(architecture);
        let image = cloud.glance(
            "GET",
            &format!("/{}", text(&place(publish.arg(sample.folder()), 0)["id"])),
            Value::Null,
        );
        let told = [
            "hw_architecture",
            "hw_firmware_type",
            "os_secure_boot",
            "hw_machine_type",
            "hw_cdrom_bus",
            "hw_scsi_model",
        ]
        .map(|it| text(&image[it]));
        assert_eq!(told.join(" "), expected);
    }
}

#[test]
fn a_snapshot_that_has_inherited_kbakes_properties_is_not_kbakes() {
    let cloud = OpenStack::new();
    let id = text(&place(&mut cloud.publish(&sample(3)), 0)["id"]);
    let mut snapshot = cloud.glance("GET", &format!("/{id}"), Value::Null);
    snapshot.as_object_mut().unwrap().retain(|key, _| key.starts_with("kbake"));
    snapshot["name"] = "backup".into();
    cloud.glance("POST", "", snapshot);
    let pruned = place(cloud.verb("prune").args(["--keep=0", "--older-than=0d", "--yes"]), 0);
    assert_eq!((pruned["items"].as_array().unwrap().len(), cloud.images().len()), (1, 2));
}

#[test]
fn an_arm64_image_itself_asks_for_the_config_drive_that_it_needs() {
    let (cloud, sample) = (OpenStack::new(), sample(3).signed_for("arm64"));
    let id = text(&place(cloud.publish(&sample).arg("--test").args(OpenStack::TRIAL), 0)["id"]);
    assert!(cloud.nova.state().started[0]["config_drive"].is_null());

    // kbake 0.2.0 did not set the property.
    cloud.client(&["image", "unset", "--property=img_config_drive", &id]).succeeds();
    assert_eq!(place(&mut cloud.publish(&sample), 0)["state"], "updated");
    assert_eq!(
        cloud.glance("GET", &format!("/{id}"), Value::Null)["img_config_drive"],
        "mandatory"
    );
}

#[test]
fn no_look_up_finds_an_image_until_it_has_passed_its_trial() {
    let (cloud, sample) = (OpenStack::new(), sample(3));
    let mut publish = cloud.publish(&sample);
    publish.args(["--name=node", "--property=team=a", "--test"]).args(OpenStack::TRIAL);
    let found = || ["?name=node", "?team=a"].map(|query| cloud.ids(query).len());
    cloud.behave(Behaviour::Fails);
    publish.fails(1, &["has failed its trial"]);
    assert_eq!((cloud.images().len(), found()), (1, [0, 0]));
    cloud.behave(Behaviour::Passes);
    publish.succeeds();
    assert_eq!(found(), [1, 1]);
}

#[test]
fn the_image_of_a_boot_volume_is_spared() {
    let cloud = OpenStack::new();
    let [old, _] = [1, 2].map(|patch| publish_sample(&cloud, patch, &[]));
    let boot = json!({ "id": "c", "volume_image_metadata": { "image_id": old } });
    cloud.nova.state().volumes = vec![json!({ "id": "a" }), json!({ "id": "b" }), boot];
    assert_eq!(prune_all(&cloud, &[])[&old], "named by the volume c");
}

#[test]
fn a_second_trial_has_the_new_properties_and_a_hidden_image_takes_no_place() {
    let (cloud, sample) = (OpenStack::new(), sample(3));
    let visible = publish_sample(&cloud, 2, &[]);
    cloud.behave(Behaviour::Fails);
    let try_with = |property: &str| {
        let mut publish = cloud.publish(&sample);
        let id = text(&place(publish.args(["--test", property]).args(OpenStack::TRIAL), 1)["id"]);
        cloud.glance("GET", &format!("/{id}"), Value::Null)
    };
    try_with("--property=hw_disk_bus=ide");
    let hidden = try_with("--property=hw_disk_bus=scsi");
    assert_eq!(hidden["hw_disk_bus"], "scsi");

    cloud.behave(Behaviour::Passes);
    cloud.verb("test").arg(text(&hidden["id"])).args(OpenStack::TRIAL).succeeds();
    let plan = place(cloud.verb("prune").args(["--keep=1", "--older-than=0d"]), 0);
    for item in plan["items"].as_array().unwrap() {
        let reason = if item["id"] == visible { "among the newest 1" } else { "pending" };
        assert_eq!(item["reason"], reason, "{plan}");
    }
}

#[test]
fn an_upload_that_is_resumed_with_a_trial_is_hidden() {
    let (cloud, sample) = (OpenStack::new(), sample(3));
    let proxy = Proxy::scripted(
        &cloud.host(),
        |request| request.method == "PUT",
        vec![Action::status(403)],
    );
    cloud.publish_through(&proxy.host, &sample).exits(1);
    assert_eq!(cloud.leftovers(), 1);

    // The trial reaches no verdict, so it changes no property itself.
    cloud.nova.state().is_full = true;
    let id = text(&place(cloud.publish(&sample).arg("--test").args(OpenStack::TRIAL), 1)["id"]);
    let image = cloud.glance("GET", &format!("/{id}"), Value::Null);
    assert_eq!(
        [&image["status"], &image["os_hidden"], &image["kbake-trial-state"]],
        [&json!("active"), &json!(true), &json!("pending")]
    );
}

#[test]
fn the_result_file_keeps_two_accounts_whose_regions_have_one_name() {
    let (lab, prod, sample) = (OpenStack::new(), OpenStack::new(), sample(3));
    let stored_ids = || {
        let file = sample.json("openstack.json");
        let places = file["places"].as_object().unwrap();
        let others = places.iter().filter(|(key, _)| key.starts_with("north@"));
        let results = [&places["north"]].into_iter().chain(others.map(|(_, result)| result));
        Value::from_iter(results.map(|result| result["id"].clone()))
    };
    let in_lab = place(&mut lab.publish(&sample), 0)["id"].take();
    prod.publish(&sample).args(["--test", "--flavor=huge"]).exits(1);
    assert_eq!(stored_ids(), json!([null, in_lab]));
    let in_prod = place(&mut prod.publish(&sample), 0)["id"].take();
    assert_eq!(stored_ids(), json!([in_prod, in_lab]));
    lab.publish(&sample).succeeds();
    assert_eq!(stored_ids(), json!([in_lab, in_prod]));
}
