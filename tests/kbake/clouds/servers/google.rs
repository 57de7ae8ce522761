//! What is particular to Google: its credentials, objects of many parts, and what an image is told.

use std::os::unix::fs::FileExt;

use serde_json::json;

use crate::clouds::rig::google::Google;
use crate::clouds::rig::{Bucket, Cloud, place, prune_all, publish_sample, sample, text};
use crate::images::rig::shell;
use crate::support::process::kill_when;
use crate::support::trial::Behaviour;
use crate::support::{Run, folder, write};
use crate::transfers::rig::MIB;
use crate::transfers::rig::proxy::Proxy;

#[test]
fn a_service_accounts_key_signs_the_requests() {
    let (cloud, home) = (Google::new(), folder());
    let key = json!({
        "type": "service_account", "project_id": "platform", "client_email": "ci@platform.test", "private_key_id": "1",
        "private_key": shell(home.path(), "openssl genpkey -quiet -algorithm RSA"),
    });
    let mut list = cloud.verb("list");
    list.env_remove("CLOUDSDK_AUTH_ACCESS_TOKEN")
        .env("GOOGLE_APPLICATION_CREDENTIALS", home.path().join("key.json"));
    list.fails(2, &["cannot read Google's credentials", "gcloud auth"]);
    write(home.path().join("key.json"), key.to_string());
    list.succeeds();
    assert_eq!(cloud.0.state().authorization.split('.').count(), 3, "it is no JWT");
}

#[test]
fn more_parts_than_one_compose_takes_are_joined_in_order() {
    let (bucket, files) = (Google::start(), folder());
    let file = std::fs::File::create(files.path().join("disk")).unwrap();
    for part in 0..34 {
        file.write_all_at(&[part as u8], part * 8 * MIB as u64).unwrap();
    }
    bucket.upload(&files.path().join("disk"), "v1").succeeds();
    assert!(bucket.read("v1/disk") == fs_err::read(files.path().join("disk")).unwrap());
    assert_eq!(bucket.names(), ["v1/disk", "v1/disk.sha256"]);
}

#[test]
fn an_image_has_its_features_and_one_that_failed_is_made_anew() {
    let (cloud, sample) = (Google::new(), sample(3));
    cloud.publish(&sample).arg("--name=Nodes").fails(2, &["cannot be a name in GCE"]);
    cloud.publish(&sample).arg("--share=nodes@example.com").fails(2, &["not a principal"]);
    cloud.publish(&sample).arg("--test").fails(1, &["needs a zone", "--zone"]);
    cloud.publish(&sample).args(["--test", "--zone=mars-a"]).fails(1, &["no zone mars-a"]);
    let name = text(
        &place(cloud.publish(&sample).args(["--label=team=a", "--storage-location=EU"]), 0)["name"],
    );
    assert!(name.starts_with("kbake-v1-32-3-trixie-amd64-20260102-"), "{name}");
    let image = cloud.0.state().compute.images[&name].described.clone();
    let features =
        ["VIRTIO_SCSI_MULTIQUEUE", "UEFI_COMPATIBLE", "GVNIC"].map(|it| json!({ "type": it }));
    assert_eq!(
        [&image["guestOsFeatures"], &image["labels"]],
        [&json!(features), &json!({ "team": "a" })]
    );

    let mut elsewhere = cloud.verb("publish");
    elsewhere
        .arg(sample.folder())
        .args(["--bucket=releases", "--family=stable"])
        .fails(1, &["in the family nodes already"]);

    cloud.0.state().compute.images.get_mut(&name).unwrap().described["status"] = "FAILED".into();
    cloud.publish(&sample).arg("--public").succeeds();
    assert_eq!(cloud.0.state().compute.images[&name].described["status"], "READY");
    cloud.publish(&self::sample(4)).succeeds();
    let prune = |flags: &[&str]| {
        cloud.verb("prune").args(["--keep=1", "--older-than=0d", "--yes"]).args(flags).succeeds()
    };
    assert!(prune(&[]).contains("public") && prune(&["--include-shared"]).contains("removed"));
}

#[test]
fn an_arm64_image_is_tried_on_an_arm64_machine_that_asks_for_secure_boot() {
    let (cloud, sample) = (Google::new(), sample(3).signed_for("arm64"));
    cloud.behave(Behaviour::StaysSilent);
    kill_when(cloud.publish(&sample).arg("--test").args(Google::TRIAL), || cloud.machines().0 == 1);
    let compute = &cloud.0.state().compute;
    let (image, (instance, _)) =
        (compute.images.values().next().unwrap(), compute.instances.values().next().unwrap());
    assert!(
        image.described["architecture"] == "ARM64"
            && text(&instance["machineType"]).ends_with("t2a-standard-1")
    );
    assert_eq!(instance["shieldedInstanceConfig"]["enableSecureBoot"], true);
}

#[test]
fn pruning_spares_what_a_template_or_a_group_names_and_stops_if_a_zone_is_unreachable() {
    let cloud = Google::new();
    let ids = [1, 2, 3, 4].map(|patch| publish_sample(&cloud, patch, &[]));
    let disks =
        |image: &str| json!({ "disks": [{ "initializeParams": { "sourceImage": image } }] });
    let selections = json!({ "instanceSelections": { "arm": disks(&ids[1]) } });
    cloud.0.state().compute.templates = vec![json!({ "name": "a", "properties": disks(&ids[0]) })];
    cloud.0.state().compute.groups =
        vec![json!({ "name": "b", "instanceFlexibilityPolicy": selections })];

    cloud.0.state().compute.has_outage = true;
    cloud.verb("prune").args(["--keep=0", "--older-than=0d", "--yes"]).fails(1, &["us-east1-b"]);
    assert_eq!(cloud.images(), ids);
    cloud.verb("test").arg(&ids[3]).args(Google::TRIAL).succeeds();

    cloud.0.state().compute.has_outage = false;
    let reasons = prune_all(&cloud, &[]);
    assert_eq!(reasons[&ids[0]], "named by the template a");
    assert_eq!(reasons[&ids[1]], "named by the instance group b");
    assert!(!cloud.images().contains(&ids[2]));
}

#[test]
fn an_image_that_a_role_on_the_project_shares_or_may_share_is_spared() {
    let cloud = Google::new();
    let [old, _] = [1, 2].map(|patch| publish_sample(&cloud, patch, &[]));
    cloud.0.state().project_role = Some("roles/compute.imageUser");
    assert!(prune_all(&cloud, &[])[&old].starts_with("shared by a role on the project"));
    cloud.0.state().hides_project_policy = true;
    assert!(prune_all(&cloud, &[])[&old].starts_with("may be shared"));
    prune_all(&cloud, &["--include-shared"]);
    assert!(!cloud.images().contains(&old));
}

#[test]
fn a_refusal_to_share_is_shown_and_is_not_retried() {
    let cloud = Google::new();
    cloud.0.state().compute.forbids_sharing = true;
    let proxy = Proxy::watching(&cloud.host());
    cloud
        .publish_through(&proxy.host, &sample(3))
        .arg("--public")
        .fails(1, &["412", "The stand-in refuses that"]);
    assert_eq!(proxy.count("POST", "setIamPolicy"), 1);
}

#[test]
fn the_trials_network_and_machine_type_are_checked_before_the_upload() {
    let (cloud, sample) = (Google::new(), sample(3));
    cloud.0.state().compute.lacks_default_network = true;
    let publish = |flags: &[&str]| {
        let mut command = cloud.publish(&sample);
        command.args(["--test", "--dry-run"]).args(Google::TRIAL).args(flags);
        command
    };
    publish(&[]).fails(1, &["no default network in europe-west4", "--subnet"]);
    publish(&["--subnet=other"]).fails(1, &["no subnet \"other\" in europe-west4"]);
    publish(&["--machine-type=t2a-standard-1"]).fails(1, &["another architecture"]);
    publish(&["--subnet=nodes"]).succeeds();
    publish(&["--subnet=projects/platform/regions/europe-west4/subnetworks/nodes"]).succeeds();
}
