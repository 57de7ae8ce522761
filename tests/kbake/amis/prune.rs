//! `kbake ami prune`.

use std::collections::BTreeSet;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use super::rig::{EU, FRIEND, Sample, US, ami, sole};
use super::stand_in::{Fault, Image, Region, Rule, Snapshot, StandIn};
use crate::support::{Run, result};

fn ago(hours: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours)
}

/// Gives each region a history, made of variations on one image that kbake really published.
fn history(aws: &StandIn) {
    Sample::any().publish(aws, &[EU]).succeeds();
    let (image, snapshot) = sole(aws, EU);
    for name in [EU, US] {
        aws.with(name, |region| fill(region, &image, &snapshot));
    }
}

fn fill(region: &mut Region, image: &Image, snapshot: &Snapshot) {
    *region = Region::default();
    let names = "failed newest second young old-1 old-2 ended running templated aliased pointed configured \
                 shared copyable public lent other-minor other-distro foreign newer-format";
    for (place, name) in (0..).zip(names.split_whitespace()) {
        let (mut image, mut snapshot) = (image.clone(), snapshot.clone());
        (image.name, image.snapshot) = (name.into(), format!("snap-{name}"));
        (image.created, snapshot.started) =
            (ago(if name == "young" { 24 } else { 1000 }), ago(1000));
        let mut tag =
            |key: &str, value: &str| drop(image.tags.insert(format!("kbake:{key}"), value.into()));
        tag("created", &ago(2000 + place).to_string());
        match name {
            "old-2" => tag("kubernetes", "v1.32.0"),
            "other-minor" => tag("kubernetes", "v1.31.3"),
            "other-distro" => tag("distro", "noble"),
            "newer-format" => tag("format", "2"),
            "foreign" => image.tags.clear(),
            "failed" => image.state = "failed",
            "shared" => image.audience = [FRIEND.into()].into(),
            "copyable" => snapshot.audience = [FRIEND.into()].into(),
            "public" => image.audience = ["all".into()].into(),
            _ => {}
        }
        region.snapshots.insert(image.snapshot.clone(), snapshot);
        region.images.insert(format!("ami-{name}"), image);
    }
    let borrower = Image { state: "available", snapshot: "snap-lent".into(), ..Image::default() };
    region.images.insert("ami-borrower".into(), borrower);
    for (name, hours, tags) in [
        ("abandoned", 25, &snapshot.tags),
        ("recent", 23, &snapshot.tags),
        ("backup", 999, &[].into()),
    ] {
        let loose = Snapshot {
            state: "pending",
            started: ago(hours),
            tags: tags.clone(),
            ..Snapshot::default()
        };
        region.snapshots.insert(format!("snap-{name}"), loose);
    }

    // What matters is on the last page of each list.
    for index in 0..3 {
        region.instances.insert(format!("i-{index}"), ("ami-ended".into(), "terminated"));
        region.templates.insert(format!("lt-{index}"), vec!["ami-0".into()]);
        region.configurations.insert(format!("lc-{index}"), "ami-0".into());
        region.parameters.insert(format!("/a/{index}"), "ami-0".into());
    }
    region.instances.insert("i-9".into(), ("ami-running".into(), "stopped"));
    let versions = ["ami-0", "resolve:ssm:/gone", "ami-templated", "resolve:ssm:/text/ami"];
    region.templates.insert("lt-9".into(), versions.map(String::from).into());
    region.configurations.insert("lc-9".into(), "ami-configured".into());
    region.parameters.insert("/nodes/ami".into(), "ami-pointed".into());
    region.parameters.insert("/text/ami".into(), "ami-aliased".into());
}

fn prune(aws: &StandIn, regions: &[&str]) -> Command {
    let mut command = ami(aws, "prune", regions);
    command.args(["--keep=2", "--older-than=30d"]);
    command
}

/// The ids that `work` removes from `region`.
fn removed(aws: &StandIn, region: &str, work: impl FnOnce()) -> String {
    let ids = || {
        aws.with(region, |it| {
            BTreeSet::from_iter(it.images.keys().chain(it.snapshots.keys()).cloned())
        })
    };
    let before = ids();
    work();
    Vec::from_iter(&before - &ids()).join(" ")
}

const DOOMED: &str = "ami-ended ami-failed ami-lent ami-old-1 ami-old-2 \
                      snap-abandoned snap-ended snap-failed snap-old-1 snap-old-2";

#[test]
fn only_what_is_ours_old_surplus_and_unused_goes_and_only_with_yes() {
    let aws = StandIn::start();
    history(&aws);
    let changes = aws.changes();
    let plan = prune(&aws, &[EU]).succeeds();
    for phrase in [
        "named by i-9",
        "launch configuration lc-9",
        "named by lt-9",
        "named by /nodes/ami",
        "to remove  ami-old-1",
    ] {
        assert!(plan.contains(phrase), "{plan}");
    }
    prune(&aws, &[EU]).args(["--yes", "--dry-run"]).succeeds();
    assert_eq!(aws.changes(), changes);

    aws.inject(Rule::once("DeregisterImage", Fault::LoseReply));
    aws.inject(Rule::once("DeleteSnapshot", Fault::LoseReply));
    assert_eq!(removed(&aws, EU, || drop(prune(&aws, &[EU]).arg("--yes").succeeds())), DOOMED);
    assert_eq!(
        removed(&aws, EU, || drop(
            prune(&aws, &[EU]).args(["--yes", "--include-shared"]).succeeds()
        )),
        "ami-copyable ami-public ami-shared snap-copyable snap-public snap-shared"
    );
    let listed = result(&mut ami(&aws, "list", &[EU]), 0);
    let names = listed["regions"][EU]["images"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap());
    let expected =
        "newest second young running templated aliased pointed configured other-minor other-distro";
    assert_eq!(Vec::from_iter(names).join(" "), expected);
}

#[test]
fn a_region_in_which_any_look_up_fails_loses_nothing() {
    let aws = StandIn::start();
    history(&aws);
    aws.state().log.clear();
    prune(&aws, &[EU]).succeeds();
    let looks =
        BTreeSet::from_iter(aws.state().log.iter().map(|(_, action)| &*action.clone().leak()));
    assert_eq!(looks.len(), 10, "{looks:?}");
    for look in looks {
        aws.heal();
        aws.inject(Rule::once(look, Fault::Deny).only_in(EU).after(1));
        prune(&aws, &[EU]).arg("--yes").fails(1, &["nothing was pruned in eu-west-1", look]);
    }
    assert_eq!(aws.changes(), 0);
    aws.inject(Rule::always("DescribeInstances", Fault::Deny).only_in(EU));
    assert_eq!(removed(&aws, US, || drop(prune(&aws, &[EU, US]).arg("--yes").exits(1))), DOOMED);
}

#[test]
fn a_prune_that_was_cut_short_is_finished_by_the_next() {
    let aws = StandIn::start();
    history(&aws);
    let gone = removed(&aws, EU, || {
        aws.deny("DeleteSnapshot");
        prune(&aws, &[EU]).arg("--yes").fails(1, &["cannot remove old-1", "ec2:DeleteSnapshot"]);
        aws.heal();
        prune(&aws, &[EU]).arg("--yes").succeeds();
    });
    assert_eq!(gone, DOOMED);
}

#[test]
fn a_policy_that_predates_launch_configurations_still_prunes_with_a_warning() {
    let aws = StandIn::start();
    aws.deny("DescribeLaunchConfigurations");
    prune(&aws, &[EU]).fails(0, &["warning", "allow autoscaling:DescribeLaunchConfigurations"]);
}
