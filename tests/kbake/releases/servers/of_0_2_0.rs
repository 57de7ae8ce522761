//! A release that kbake 0.2.0 published to a folder and to all four clouds is still read whole.
//!
//! `0.2.0/release` has its inputs, and `stored` in it has what 0.2.0 wrote, which is never rewritten.
//! The clouds were moto, the real Glance, and the stand-ins for GCE and Azure.

use std::process::Command;

use kbake_bake::Lock;
use serde_json::{Value, json, to_value};

use crate::amis::stand_in::StandIn;
use crate::clouds::rig::Cloud;
use crate::clouds::rig::azure::Azure;
use crate::clouds::rig::google::Google;
use crate::clouds::rig::openstack::OpenStack;
use crate::releases::{Project, states, text};
use crate::support::Run;
use crate::transfers::rig::kbake;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kbake/releases/0.2.0/release");
const BUILD: &str = "v1.32.3/20261231T205035Z-3679266a";
const IMAGE_RECEIPT: &str = "receipts/image-site-v1.32.3.json";

/// The release's inputs and its lock, with the stored build at its destination.
fn project() -> Project {
    let project = Project::new("");
    Command::new("cp").args(["-aT", SOURCE]).arg(project.path("")).succeeds();
    // A bake looks only at the header of an x86-64 program.
    let header = [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[2, 0, 62, 0], &[0; 44]];
    project.write("bin/kubelet", header.concat());
    project.write("release.lock", project.read("stored/release.lock"));
    project.write("releases/v1.32.3/build.txt", project.build());
    let mut copy = Command::new("cp");
    copy.args(["-aT", "stored", &format!("releases/{BUILD}")]).current_dir(project.path(""));
    copy.succeeds();
    project
}

#[test]
fn the_images_lock_opens_whole_and_fits_its_inputs() {
    let project = project();
    let lock = to_value(Lock::load(&project.path("stored")).unwrap()).unwrap();
    assert_eq!(lock, project.json("stored/kbake.lock"));

    let mut bake = kbake("image");
    bake.args(["--dry-run", "--lock=stored/kbake.lock", "--kubernetes=bin", "--distro=site.toml"]);
    bake.current_dir(project.path("")).succeeds();
    project.write("overlay/etc/motd.j2", "Another");
    bake.fails(2, &["overlay"]);
}

#[test]
fn its_lock_and_receipts_are_adopted_down_to_each_clouds_image() {
    let project = project();
    let (aws, openstack) = (StandIn::start(), OpenStack::new());
    let (google, azure) = (Google::new(), Azure::new());
    let release = |flag| {
        let mut command = project.release(&[flag]);
        aws.point(&mut command);
        openstack.point(&mut command, &openstack.host());
        google.point(&mut command, &google.host());
        azure.point(&mut command, &azure.host());
        command
    };
    release("--plan").succeeds();
    assert_eq!(project.read("release.lock"), project.read("stored/release.lock"));
    assert_eq!(states(&mut release("--only=addons"), 0), ["addons present"]);
    assert_eq!(states(&mut release("--only=files"), 0), ["files present"]);

    // These clouds are empty, so each names the image that its part of the receipt holds.
    let record = project.json("stored/release.json");
    let clouds = ["amis", "openstack", "gce", "azure"];
    for cloud in clouds {
        let mut receipt = project.json(&format!("stored/{IMAGE_RECEIPT}"));
        let outputs = &mut receipt["outputs"];
        // The disk is too large to keep among the tests' files.
        outputs["files"] = json!([]);
        for other in clouds.into_iter().filter(|&other| other != cloud) {
            outputs[other] = Value::Null;
        }
        project.write(&format!("releases/{BUILD}/{IMAGE_RECEIPT}"), receipt.to_string());
        release("--only=finish").fails(1, &[text(&record[cloud][0]["id"]), "is missing"]);
    }
}

#[test]
fn the_next_build_follows_it_and_keeps_the_keys_of_its_record() {
    let project = project();
    fs_err::remove_file(project.path("release.lock")).unwrap();
    project.write(
        "kbake.toml",
        "kubernetes = 'v1.32.3'\n[upload]\ndestination = 'releases'\npath = 'notes.txt'",
    );
    // With --rollback, the test also passes on a machine whose clock is behind the stored build.
    project.release(&["--rollback"]).succeeds();

    let (old, new) =
        (project.json("stored/release.json"), project.json("out/release/release.json"));
    assert_eq!(new["previous"], BUILD);
    assert!(new["changes"].is_object() || new["changes"].is_array(), "{new}");
    let keys = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned());
    for list in ["files", "markers"] {
        assert_eq!(keys(&new[list][0]), keys(&old[list][0]), "{list}");
    }
}
