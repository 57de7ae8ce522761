//! Publishing through a bad network, a slow or unwilling AWS, and kills.

use std::process::{Command, Stdio};

use super::rig::{ASIA, EU, FRIEND, Sample, US, USED, kms_key, sole, states};
use super::stand_in::{Fault, Image, Rule, StandIn};
use crate::support::Run;
use crate::support::process::kill_when;

const PARAMETER: &str = "/nodes/ami";
/// Every call that changes something, in the order of a publish.
const STEPS: [&str; 9] = [
    "StartSnapshot",
    "PutSnapshotBlock",
    "CompleteSnapshot",
    "RegisterImage",
    "CopyImage",
    "EnableImageDeprecation",
    "ModifySnapshotAttribute",
    "ModifyImageAttribute",
    "PutParameter",
];

/// A publish that takes every step.
fn publish(aws: &StandIn, sample: &Sample) -> Command {
    let mut command = sample.publish(aws, &[EU, US]);
    command.args(["--share", FRIEND, "--deprecate-after=1y", "--ssm-parameter", PARAMETER]);
    command
}

#[track_caller]
fn assert_done(aws: &StandIn, sample: &Sample) {
    sample.assert_published(aws, &[EU, US]);
    for region in [EU, US] {
        let (image, snapshot) = sole(aws, region);
        assert!(image.shared_with.contains(FRIEND) && snapshot.shared_with.contains(FRIEND));
        assert!(image.deprecated.is_some());
        assert_eq!(aws.parameter(region, PARAMETER), aws.amis(region).pop());
    }
}

/// Publishes with `rules` in force, and sees that each of them struck.
fn survives(rules: impl IntoIterator<Item = Rule>, flags: &[&str]) {
    let (aws, sample) = (StandIn::start(), Sample::any());
    rules.into_iter().for_each(|rule| aws.inject(rule));
    publish(&aws, &sample).args(flags).succeeds();
    assert_done(&aws, &sample);
    assert!(aws.state().rules.iter().all(|rule| rule.times == 0));
}

/// Kills the command once AWS has carried out a call of `step`, after `earlier` others.
fn kill_at(aws: &StandIn, command: &mut Command, step: &'static str, earlier: usize) {
    aws.inject(Rule::once(step, Fault::Hang).after(earlier));
    kill_when(command, || aws.state().hanging > 0);
}

#[test]
fn throttling_and_the_other_passing_faults_are_outlasted() {
    let put = |status, code, message| {
        Rule::once("PutSnapshotBlock", Fault::Refuse(status, code, message))
    };
    let others = [
        put(400, "RequestThrottledException", "Rate exceeded"),
        put(400, "ValidationException", "Failed to read block data"),
        put(400, "ValidationException", "WRITE_REQUEST_TIMEOUT"),
        put(400, "ValidationException", "CONFLICTING_BLOCK_UPDATE"),
        put(500, "InternalServerException", ""),
        Rule::once("DescribeImages", Fault::Throttle),
        Rule::once("CopyImage", Fault::Refuse(400, "ResourceLimitExceeded", "20 copies at once")),
        Rule::once("ModifyImageAttribute", Fault::Refuse(400, "InvalidAMIID.NotFound", "")),
    ];
    survives(STEPS.map(|step| Rule::once(step, Fault::Throttle)).into_iter().chain(others), &[]);
}

#[test]
fn a_put_that_is_never_answered_is_sent_again() {
    let rules = [Fault::Ignore, Fault::Hang].map(|fault| Rule::once("PutSnapshotBlock", fault));
    survives(rules, &["--timeout=1s"]);
}

#[test]
fn a_lost_reply_duplicates_nothing() {
    survives(STEPS.map(|step| Rule::once(step, Fault::LoseReply)), &[]);
}

#[test]
fn new_snapshots_and_images_may_be_unknown_for_a_while() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.state().lag = 3;
    publish(&aws, &sample).succeeds();
    assert_done(&aws, &sample);
    assert_eq!(aws.calls("PutSnapshotBlock"), USED.len() + 3);
}

#[test]
fn killed_at_any_step_a_rerun_ends_with_one_image_in_each_region() {
    let case = |step, keeps_cache: bool, lags: bool| {
        let (aws, sample) = (StandIn::start(), Sample::any());
        kill_at(&aws, &mut publish(&aws, &sample), step, 0);
        if !keeps_cache {
            fs_err::remove_dir_all(sample.journals()).unwrap();
        }
        // The rerun comes so soon that EC2 does not list what the last call made.
        for region in aws.state().regions.values_mut().filter(|_| lags) {
            let images = region.images.values_mut().map(|it| (it.state, &mut it.age));
            let all = images.chain(region.snapshots.values_mut().map(|it| (it.state, &mut it.age)));
            all.filter(|(state, _)| *state == "pending").for_each(|(_, age)| age.hidden = 1);
        }
        publish(&aws, &sample).succeeds();
        assert_done(&aws, &sample);
        assert!(lags || aws.calls("StartSnapshot") == 1, "{step}");
    };
    // Each case mostly waits.
    std::thread::scope(|scope| {
        for (keeps_cache, lags) in [(true, false), (false, false), (true, true)] {
            scope.spawn(move || STEPS.map(|step| case(step, keeps_cache, lags)));
        }
    });
}

#[test]
fn the_journal_spares_the_blocks_that_have_arrived() {
    for (keeps_cache, expected) in [(true, USED.len() - 4), (false, USED.len())] {
        let (aws, sample) = (StandIn::start(), Sample::any());
        kill_at(&aws, sample.publish(&aws, &[EU]).arg("--jobs=1"), "PutSnapshotBlock", 4);
        if !keeps_cache {
            fs_err::remove_dir_all(sample.journals()).unwrap();
        }
        sample.publish(&aws, &[EU]).succeeds();
        sample.assert_published(&aws, &[EU]);
        assert_eq!((aws.calls("StartSnapshot"), aws.calls("PutSnapshotBlock") - 5), (1, expected));
    }
}

#[test]
fn a_journal_of_kbake_0_1_0_spares_them_too() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    kill_at(&aws, sample.publish(&aws, &[EU]).arg("--jobs=1"), "PutSnapshotBlock", 4);
    let journal = fs_err::read_dir(sample.journals()).unwrap().next().unwrap().unwrap().path();
    fs_err::write(journal, include_str!("../releases/0.1.0/stored/journal")).unwrap();
    sample.publish(&aws, &[EU]).succeeds();
    sample.assert_published(&aws, &[EU]);
    // The journal lists four blocks, but its digest of block 1 is not that of this sample's file system.
    assert_eq!(aws.calls("PutSnapshotBlock") - 5, USED.len() - 3);
}

#[test]
fn a_snapshot_that_lacks_what_its_journal_claims_is_started_again() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    kill_at(&aws, sample.publish(&aws, &[EU]).arg("--jobs=1"), "PutSnapshotBlock", 4);
    aws.with(EU, |region| region.snapshots.values_mut().for_each(|it| it.blocks.clear()));
    sample.publish(&aws, &[EU]).fails(0, &["The checksum is wrong; starting again"]);
    sample.assert_published(&aws, &[EU]);
}

#[test]
fn two_jobs_at_once_make_one_image_in_each_region() {
    let (aws, samples) = (StandIn::start(), [Sample::any(), Sample::any()]);
    let jobs = samples.each_ref().map(|it| {
        publish(&aws, it).arg("--wait=20s").stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    });
    // One may find its own snapshot cleared away by the other, and fail.
    let passed = jobs.map(|job| job.unwrap().wait().unwrap().success());
    assert_done(&aws, &samples[passed.iter().position(|passed| *passed).unwrap()]);
}

#[test]
fn a_denied_call_is_made_once_and_names_its_action() {
    let quota = Fault::Refuse(402, "ServiceQuotaExceededException", "Too many pending");
    for (step, fault, phrase) in [
        ("StartSnapshot", quota, "Too many pending"),
        (
            "StartSnapshot",
            Fault::Refuse(409, "ConflictException", "Other parameters"),
            "Other parameters",
        ),
        ("PutSnapshotBlock", Fault::Deny, "allow ebs:PutSnapshotBlock"),
        ("RegisterImage", Fault::Deny, "allow ec2:RegisterImage"),
        ("PutParameter", Fault::Deny, "allow ssm:PutParameter"),
    ] {
        let (aws, sample) = (StandIn::start(), Sample::any());
        aws.inject(Rule::always(step, fault));
        sample
            .publish(&aws, &[EU])
            .args(["--jobs=1", "--ssm-parameter", PARAMETER])
            .fails(1, &[phrase]);
        assert_eq!(aws.calls(step), 1, "{step}");
    }
}

#[test]
fn if_the_first_region_fails_the_next_takes_the_upload() {
    let (aws, sample, regions) = (StandIn::start(), Sample::any(), [ASIA, EU, US]);
    aws.inject(Rule::always("RegisterImage", Fault::Deny).only_in(ASIA));
    assert_eq!(states(&mut sample.publish(&aws, &regions), 1), ["failed", "uploaded", "copied"]);
    aws.heal();
    assert_eq!(states(&mut sample.publish(&aws, &regions), 0), ["copied", "present", "present"]);
    sample.assert_published(&aws, &regions);
}

#[test]
fn a_failed_copy_shows_its_reason_and_is_replaced_by_the_next() {
    let (aws, sample, regions) = (StandIn::start(), Sample::any(), [EU, US, ASIA]);
    let with_key = |id| {
        let mut command = sample.publish(&aws, &regions);
        command.args(["--kms-key", &kms_key(US, id), "--ssm-parameter", PARAMETER]);
        command
    };
    for failed in 1..=2 {
        with_key("bad").fails(1, &["cannot publish to us-east-1", "The KMS key is not usable"]);
        sample.assert_published(&aws, &[EU, ASIA]);
        assert_eq!((aws.amis(US).len(), aws.parameter(US, PARAMETER)), (failed, None));
        assert_eq!(aws.parameter(ASIA, PARAMETER), aws.amis(ASIA).pop());
    }
    with_key("good").succeeds();
    sample.assert_published(&aws, &regions);
}

#[test]
fn a_copy_that_outlasts_the_wait_is_adopted_later() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU]).succeeds();
    aws.with(US, |region| region.is_stuck = true);
    sample.publish(&aws, &[EU, US]).arg("--wait=0.2s").fails(1, &["still pending", "--wait"]);
    assert_eq!(sample.json("amis.json")["regions"][US]["ami"], aws.amis(US)[0]);
    aws.with(US, |region| region.is_stuck = false);
    sample.publish(&aws, &[EU, US]).succeeds();
    sample.assert_published(&aws, &[EU, US]);
    assert_eq!(aws.calls("CopyImage"), 1);
}

#[test]
fn images_that_were_deregistered_or_failed_are_made_again() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU, US]).succeeds();
    aws.with(US, |region| region.images.clear());
    sample.publish(&aws, &[EU, US]).arg("--wait=2s").succeeds();
    sample.assert_published(&aws, &[EU, US]);

    aws.with(EU, |region| {
        region.images.values_mut().for_each(|it: &mut Image| it.state = "failed")
    });
    sample.publish(&aws, &[EU]).succeeds();
    sample.assert_published(&aws, &[EU]);
    assert_eq!(aws.calls("StartSnapshot"), 1);
}

#[test]
fn a_session_that_expires_midway_is_renewed() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let script = "#!/bin/sh\necho >>\"$0.calls\"\nprintf '{\"Version\": 1, \"AccessKeyId\": \"dummy%s\", \
                  \"SecretAccessKey\": \"dummy\", \"SessionToken\": \"dummy\"}' \"$(wc -l <\"$0.calls\")\"\n";
    // Run by the shell, since a file that another thread's child holds open cannot be executed.
    let script = crate::support::write(sample.folder().join("keys"), script);
    let config = format!("[profile role]\ncredential_process = sh {}\n", script.display());
    let config = crate::support::write(sample.folder().join("config"), config);
    aws.inject(Rule::once("PutSnapshotBlock", Fault::Refuse(403, "ExpiredTokenException", "")));
    aws.inject(Rule::once("CopyImage", Fault::Refuse(400, "RequestExpired", "")));
    publish(&aws, &sample).env("AWS_CONFIG_FILE", config).arg("--profile=role").succeeds();
    assert_done(&aws, &sample);
    assert_eq!(fs_err::read(script.with_extension("calls")).unwrap().len(), 3);
}
