//! `kbake ami test`, and `publish --test`.

use std::process::Command;

use super::rig::{EU, FRIEND, Sample, US, ami, sole, states};
use super::stand_in::{Fault, Rule, StandIn};
use crate::support::Run;
use crate::support::process::kill_when;
use crate::support::trial::Behaviour;

fn running(aws: &StandIn) -> usize {
    aws.with(EU, |it| it.instances.values().filter(|(_, state)| *state == "running").count())
}

fn published(sample: &Sample) -> (StandIn, impl Fn(&StandIn) -> Command + use<>) {
    let aws = StandIn::start();
    sample.publish(&aws, &[EU]).succeeds();
    (aws, |aws: &StandIn| {
        let mut command = ami(aws, "test", &[EU]);
        command.arg(&aws.amis(EU)[0]);
        command
    })
}

#[test]
fn nothing_is_copied_shared_or_pointed_at_until_the_trial_has_passed() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let publish = || {
        let mut command = sample.publish(&aws, &[EU, US]);
        command.args(["--test", "--share", FRIEND, "--ssm-parameter", "/node"]);
        command
    };
    aws.state().behaviour = Behaviour::Fails;
    let said =
        publish().fails(1, &["has failed its trial", "the runtime does not answer: no socket"]);
    assert!(!said.contains("Nothing was changed"), "{said}");
    assert!(sole(&aws, EU).0.audience.is_empty() && aws.amis(US).is_empty());
    assert_eq!((aws.parameter(EU, "/node"), running(&aws)), (None, 0));

    aws.state().behaviour = Behaviour::Passes;
    assert_eq!(states(&mut publish(), 0), ["updated", "copied"]);
    assert!(sole(&aws, US).0.audience.contains(FRIEND) && aws.parameter(EU, "/node").is_some());
    assert_eq!(states(&mut publish(), 0), ["present", "present"]);
    assert_eq!((aws.calls("RunInstances"), running(&aws)), (2, 0));
}

#[test]
fn types_are_asked_for_in_order_in_the_zones_that_offer_them() {
    let (aws, test) = published(&Sample::any());
    aws.with(EU, |it| it.shortages = 2);
    test(&aws).arg("--instance-type=m6g.large,m4.large,no.such,c5.large").succeeds();
    let expected =
        ["m4.large subnet-default-a", "c5.large subnet-default-a", "c5.large subnet-default-b"];
    assert_eq!(aws.with(EU, |it| it.asked.clone()), expected.map(|it| format!("{it} on-demand")));

    aws.with(EU, |it| it.shortages = 2);
    test(&aws)
        .arg("--instance-type=c5.large")
        .fails(1, &["no room", "InsufficientInstanceCapacity"]);
}

#[test]
fn a_spot_instance_is_asked_for_again_and_a_quota_ends_that() {
    let (aws, test) = published(&Sample::any());
    let spot =
        ["--spot", "--instance-type=c5.large", "--subnet=subnet-own-b", "--security-group=sg-1"];
    aws.with(EU, |it| it.shortages = 3);
    test(&aws).args(spot).succeeds();
    assert_eq!(aws.with(EU, |it| it.asked.clone()), ["c5.large subnet-own-b spot"; 4]);

    aws.inject(Rule::always(
        "RunInstances",
        Fault::Refuse(400, "MaxSpotInstanceCountExceeded", "No"),
    ));
    test(&aws).args(spot).fails(1, &["raise the quota"]);
    assert_eq!(aws.calls("RunInstances"), 5);
}

#[test]
fn an_image_of_2015_gets_a_type_that_boots_it_and_has_no_latest_console() {
    let (aws, test) = published(&Sample::old());
    test(&aws).succeeds();
    assert_eq!(aws.with(EU, |it| it.asked.clone()), ["m4.large subnet-default-a on-demand"]);
}

#[test]
fn what_a_trial_lacks_shows_before_the_upload() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let publish = |flag| sample.publish(&aws, &[EU]).args(["--test", flag]).exits(1).1;
    assert!(publish("--instance-type=m6g.large").contains("none of m6g.large can boot"));
    assert!(publish("--subnet=subnet-gone").contains("none of those subnets"));
    aws.with(EU, |it| it.lacks_default_vpc = true);
    assert!(publish("--spot").contains("no default VPC"));
    assert_eq!(aws.changes(), 0);
}

#[test]
fn the_instance_of_a_killed_run_is_terminated_by_the_next_and_a_lost_reply_starts_no_second() {
    let (aws, test) = published(&Sample::any());
    aws.state().behaviour = Behaviour::StaysSilent;
    kill_when(&mut test(&aws), || running(&aws) == 1);
    test(&aws).arg("--dry-run").succeeds();
    assert_eq!(running(&aws), 1);

    aws.state().behaviour = Behaviour::Passes;
    aws.inject(Rule::once("RunInstances", Fault::LoseReply));
    test(&aws).succeeds();
    assert_eq!((running(&aws), aws.with(EU, |it| it.started.len())), (0, 2));
}
