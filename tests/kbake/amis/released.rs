//! AMIs that kbake 0.2.0 published to two regions, with a trial.

use serde_json::{Value, from_value};

use super::rig::{EU, FRIEND, Sample, US, ami, sole, states};
use super::stand_in::{Image, Snapshot, StandIn};
use crate::support::{Run, result, write};

fn stored(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kbake/releases/0.2.0/ec2");
    fs_err::read_to_string(format!("{folder}/{name}")).unwrap()
}

#[test]
fn they_are_reused_without_the_disk_and_stay_in_the_result_file() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    fs_err::remove_file(sample.disk()).unwrap();
    for name in ["image.json", "amis.json"] {
        write(sample.folder().join(name), stored(name));
    }
    let released = sample.json("amis.json");
    let in_ec2: Value = serde_json::from_str(&stored("regions.json")).unwrap();
    for region in [EU, US] {
        let field = |name: &str| in_ec2[region][name].clone();
        let id = |kind: &str| released["regions"][region][kind].as_str().unwrap().to_owned();
        let image = Image {
            name: from_value(field("name")).unwrap(),
            state: "available",
            attributes: from_value(field("attributes")).unwrap(),
            tags: from_value(field("tags")).unwrap(),
            snapshot: id("snapshot"),
            ..Image::default()
        };
        let snapshot = Snapshot {
            state: "completed",
            tags: from_value(field("snapshot_tags")).unwrap(),
            ..Snapshot::default()
        };
        aws.with(region, |it| {
            it.images.insert(id("ami"), image);
            it.snapshots.insert(id("snapshot"), snapshot);
        });
    }

    assert_eq!(
        states(sample.publish(&aws, &[EU, US]).args(["--test", "--dry-run"]), 0),
        ["present"; 2]
    );
    sample.publish(&aws, &[EU]).args(["--test", "--share", FRIEND]).succeeds();
    assert!(sole(&aws, EU).0.shared_with.contains(FRIEND) && aws.calls("RunInstances") == 0);
    let written = sample.json("amis.json");
    assert_eq!(written["regions"][US], released["regions"][US]);
    assert_eq!(written["regions"][EU]["ami"], released["regions"][EU]["ami"]);
    assert_eq!(
        result(&mut ami(&aws, "list", &[EU]), 0)["regions"][EU]["images"][0]["tested"],
        true
    );
}
