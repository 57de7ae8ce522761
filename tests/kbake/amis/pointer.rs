//! `--ssm-parameter`.

use std::process::Command;

use super::rig::{EU, FRIEND, Sample, US, states};
use super::stand_in::{Fault, Image, Rule, StandIn};
use crate::support::Run;

const NAME: &str = "/nodes/v1.32/ami";

fn point(aws: &StandIn, sample: &Sample, regions: &[&str]) -> Command {
    let mut command = sample.publish(aws, regions);
    command.args(["--ssm-parameter", NAME]);
    command
}

#[test]
fn it_moves_forwards_and_goes_back_only_when_told_to() {
    let aws = StandIn::start();
    let [older_version, older_date, newest] =
        [(1, "v1.32.9", 3), (2, "v1.32.10", 1), (3, "v1.32.10", 2)].map(|(seed, version, day)| {
            Sample::new(seed, version, &format!("2026-01-0{day}T00:00:00Z"))
        });
    let is_named = |sample: &Sample| {
        sample.json("amis.json")["regions"][EU]["ami"] == aws.parameter(EU, NAME).unwrap()
    };
    for sample in [&older_version, &older_date, &newest] {
        point(&aws, sample, &[EU]).succeeds();
        assert!(is_named(sample));
    }
    let changes = aws.changes();
    assert_eq!(states(&mut point(&aws, &newest, &[EU]), 0), ["present"]);
    for sample in [&older_version, &older_date, &Sample::any()] {
        point(&aws, sample, &[EU]).fails(1, &["which is newer", "--rollback"]);
    }
    assert_eq!(
        states(point(&aws, &older_date, &[EU]).args(["--rollback", "--dry-run"]), 0),
        ["to-update"]
    );
    assert_eq!(aws.changes(), changes);
    point(&aws, &older_date, &[EU]).arg("--rollback").succeeds();
    assert!(is_named(&older_date));
}

#[test]
fn it_keeps_its_architecture_and_distro_unless_told_otherwise() {
    let aws = StandIn::start();
    point(&aws, &Sample::any(), &[EU]).succeeds();
    let (amd64, changes) = (aws.parameter(EU, NAME), aws.changes());
    for (field, value) in [("architecture", "arm64"), ("distro", "noble")] {
        let other = Sample::new(2, "v1.32.4", "2026-02-01T00:00:00Z");
        other.edit(|image| image[field] = value.into());
        // Permission to go back is not permission to change the platform.
        let phrases = ["which is trixie on amd64", value, "--retarget-pointer"];
        point(&aws, &other, &[EU]).arg("--rollback").fails(1, &phrases);
    }
    assert_eq!(aws.changes(), changes);

    let arm64 = Sample::new(2, "v1.32.4", "2026-02-01T00:00:00Z").signed_for("arm64");
    point(&aws, &arm64, &[EU]).arg("--retarget-pointer").succeeds();
    assert_ne!(aws.parameter(EU, NAME), amd64);
}

#[test]
fn a_foreign_value_is_replaced_only_when_told_to_or_when_it_is_gone() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.with(EU, |it| {
        it.images.insert("ami-theirs".into(), Image { state: "available", ..Image::default() })
    });
    for (value, code) in [("a password", 1), ("ami-theirs", 1), ("ami-gone", 0)] {
        aws.with(EU, |region| region.parameters.insert(NAME.into(), value.into()));
        assert!(!point(&aws, &sample, &[EU]).exits(code).1.contains("password"));
        assert_eq!(aws.parameter(EU, NAME).unwrap() == value, code == 1);
    }
}

#[test]
fn it_stays_where_the_image_could_not_be_shared() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.inject(Rule::always("ModifyImageAttribute", Fault::Deny).only_in(EU));
    point(&aws, &sample, &[EU, US])
        .args(["--share", FRIEND])
        .fails(1, &["ec2:ModifyImageAttribute"]);
    assert_eq!([EU, US].map(|region| aws.parameter(region, NAME)), [None, aws.amis(US).pop()]);
}

#[test]
#[ignore = "test-full"]
fn a_value_that_ssm_takes_and_drops_is_a_failure() {
    let aws = StandIn::start();
    aws.with(EU, |region| region.drops_parameters = true);
    point(&aws, &Sample::any(), &[EU]).fails(1, &["does not give it back"]);
}
