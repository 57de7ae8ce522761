//! `kbake ami test`, and `publish --test`.

use std::process::Command;

use super::rig::{ASIA, EU, FRIEND, Sample, US, ami, sole, states};
use super::stand_in::{Fault, Image, Rule, StandIn};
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
    assert!(sole(&aws, EU).0.shared_with.is_empty() && aws.amis(US).is_empty());
    assert_eq!((aws.parameter(EU, "/node"), running(&aws)), (None, 0));

    aws.state().behaviour = Behaviour::Passes;
    assert_eq!(states(&mut publish(), 0), ["updated", "copied"]);
    assert!(sole(&aws, US).0.shared_with.contains(FRIEND) && aws.parameter(EU, "/node").is_some());
    assert_eq!(states(&mut publish(), 0), ["present", "present"]);
    assert_eq!((aws.calls("RunInstances"), running(&aws)), (2, 0));
}

/// The AMIs that a look-up by a name's prefix, or by a tag's value, would find.
fn found_by_users(aws: &StandIn) -> usize {
    let is_found = |image: &&Image| {
        image.name.contains("nodes") || image.tags.values().any(|value| value.contains("nodes"))
    };
    aws.with(EU, |region| region.images.values().filter(is_found).count())
}

fn publish_named(aws: &StandIn, sample: &Sample) -> Command {
    let mut command = sample.publish(aws, &[EU, US]);
    command.args([
        "--name=nodes-1",
        "--tag=role=nodes",
        "--share",
        FRIEND,
        "--ssm-parameter=/node",
    ]);
    command
}

#[test]
fn no_look_up_finds_an_ami_before_it_has_passed_and_leaving_out_the_trial_does_not_help() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.state().behaviour = Behaviour::StaysSilent;
    kill_when(publish_named(&aws, &sample).arg("--test"), || running(&aws) == 1);
    publish_named(&aws, &sample).fails(1, &["has not yet passed the trial", "--test"]);
    assert_eq!(found_by_users(&aws), 0);

    aws.state().behaviour = Behaviour::Fails;
    publish_named(&aws, &sample).arg("--test").exits(1);
    publish_named(&aws, &sample)
        .arg("--keep-going")
        .fails(1, &["has failed its trial", "--ignore-failed-checks"]);
    assert_eq!(
        (found_by_users(&aws), aws.amis(US).len(), aws.parameter(EU, "/node")),
        (0, 0, None)
    );
    assert!(ami(&aws, "list", &[EU]).succeeds().contains("failed its trial"));

    aws.state().behaviour = Behaviour::Passes;
    publish_named(&aws, &sample).arg("--test").succeeds();
    sample.assert_published(&aws, &[EU, US]);
    let (image, _) = sole(&aws, EU);
    assert_eq!(
        [&image.name, &image.tags["role"], &image.tags["kbake-tested"]],
        ["nodes-1", "nodes", "true"]
    );
    assert_eq!(aws.calls("StartSnapshot"), 1);
    assert_eq!(states(&mut publish_named(&aws, &sample), 0), ["present", "present"]);
}

#[test]
fn a_run_that_is_killed_after_the_trial_does_not_repeat_it() {
    for (step, earlier_calls) in [("CreateTags", 0), ("RegisterImage", 1), ("DeregisterImage", 0)] {
        let (aws, sample) = (StandIn::start(), Sample::any());
        aws.inject(Rule::once(step, Fault::Hang).after(earlier_calls));
        kill_when(publish_named(&aws, &sample).arg("--test"), || aws.state().hanging > 0);
        publish_named(&aws, &sample).arg("--test").succeeds();
        sample.assert_published(&aws, &[EU, US]);
        assert_eq!((aws.calls("RunInstances"), found_by_users(&aws)), (1, 1), "{step}");
    }
}

#[test]
fn the_user_can_publish_an_ami_that_has_failed() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.state().behaviour = Behaviour::Fails;
    publish_named(&aws, &sample).arg("--test").exits(1);
    publish_named(&aws, &sample).arg("--ignore-failed-checks").succeeds();
    sample.assert_published(&aws, &[EU, US]);
    assert_eq!(aws.parameter(EU, "/node"), aws.amis(EU).pop());
    assert!(!sole(&aws, EU).0.tags.contains_key("kbake-tested"));
}

#[test]
fn a_published_ami_that_fails_a_later_trial_is_not_shared_until_it_passes() {
    let sample = Sample::any();
    let (aws, test) = published(&sample);
    let share = || {
        let mut command = sample.publish(&aws, &[EU]);
        command.args(["--share", FRIEND]);
        command
    };
    // A lack of capacity says nothing about the image.
    aws.with(EU, |it| it.shortages = 2);
    test(&aws).arg("--instance-type=c5.large").fails(1, &["cannot complete the trial"]);
    share().arg("--dry-run").succeeds();

    test(&aws).succeeds();
    aws.state().behaviour = Behaviour::Panics;
    test(&aws).exits(1);
    assert_eq!(sole(&aws, EU).0.tags["kbake-tested"], "false");
    share().fails(1, &["has failed its trial"]);
    assert!(sole(&aws, EU).0.shared_with.is_empty());

    aws.state().behaviour = Behaviour::Passes;
    test(&aws).succeeds();
    share().succeeds();
    assert!(sole(&aws, EU).0.shared_with.contains(FRIEND));
}

#[test]
fn a_console_whose_base64_is_wrapped_is_read() {
    let (aws, test) = published(&Sample::any());
    aws.with(EU, |it| it.wraps_console = true);
    test(&aws).succeeds();
}

#[test]
fn the_most_tags_that_a_user_may_give_leave_room_for_the_trials() {
    let (aws, sample) = (StandIn::start(), Sample::any().signed_for("amd64"));
    let tags = (0..35).map(|number| format!("--tag=key{number}=value"));
    sample.publish(&aws, &[EU, US]).arg("--test").args(tags).succeeds();
    assert_eq!(sole(&aws, EU).0.tags.len(), 50);
}

#[test]
fn an_account_on_the_free_plan_gets_a_type_that_it_may_start() {
    let (aws, test) = published(&Sample::any());
    aws.with(EU, |it| it.is_on_free_plan = true);
    test(&aws).succeeds();
    assert_eq!(aws.with(EU, |it| it.asked.clone()), ["t3.small subnet-default-a on-demand"]);
    test(&aws).arg("--instance-type=m5.large,t3.small").succeeds();
}

#[test]
fn a_signed_image_is_tried_only_by_uefi_and_must_show_secure_boot() {
    let asks_for_secure_boot = |aws: &StandIn| {
        aws.with(EU, |it| {
            it.started.values().all(|it| it.user_data.contains("kbake-trial/secure-boot\""))
        })
    };
    let (aws, test) = published(&Sample::any().signed_for("amd64"));
    assert_eq!(sole(&aws, EU).0.attributes["BootMode"], "uefi");
    test(&aws).arg("--instance-type=m4.large,m5.large").succeeds();
    assert_eq!(aws.with(EU, |it| it.asked.clone()), ["m5.large subnet-default-a on-demand"]);
    assert!(asks_for_secure_boot(&aws));

    let (aws, test) = published(&Sample::any());
    test(&aws).succeeds();
    assert!(!asks_for_secure_boot(&aws));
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
        ["--spot", "--instance-type=c5.large", "--subnet=subnet-own-b", "--security-group=sg-own"];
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
    assert!(publish("--security-group=sg-gone").contains("none of the security groups sg-gone"));
    assert!(publish("--security-group=sg-own").contains("not all in the VPC"));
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

#[test]
fn a_disk_that_has_not_passed_in_one_region_is_refused_in_the_others_until_it_passes() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let elsewhere = || {
        let mut command = sample.publish(&aws, &[US]);
        command.args(["--share", FRIEND, "--ssm-parameter=/node"]);
        command
    };
    aws.state().behaviour = Behaviour::StaysSilent;
    kill_when(sample.publish(&aws, &[EU]).arg("--test"), || running(&aws) == 1);
    elsewhere().fails(1, &["has not yet passed the trial", EU]);

    aws.state().behaviour = Behaviour::Fails;
    sample.publish(&aws, &[EU]).arg("--test").exits(1);
    elsewhere().fails(1, &["has failed its trial", EU, "--ignore-failed-checks"]);
    assert_eq!((aws.amis(US).len(), aws.parameter(US, "/node")), (0, None));
    elsewhere().args(["--ignore-failed-checks", "--dry-run"]).succeeds();

    aws.state().behaviour = Behaviour::Passes;
    sample.publish(&aws, &[ASIA]).arg("--test").succeeds();
    assert!(!sample.folder().join("amis-trial-failed.json").exists());
    elsewhere().succeeds();
}

#[test]
fn a_pass_by_the_test_command_clears_the_record_at_the_next_publish_there() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.state().behaviour = Behaviour::Fails;
    sample.publish(&aws, &[EU]).arg("--test").exits(1);
    aws.state().behaviour = Behaviour::Passes;
    ami(&aws, "test", &[EU]).arg(&aws.amis(EU)[0]).succeeds();
    sample.publish(&aws, &[EU]).succeeds();
    sample.publish(&aws, &[US]).succeeds();
}
