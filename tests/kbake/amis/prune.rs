//! `kbake ami prune`.

use std::collections::BTreeSet;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use super::rig::{EU, FRIEND, Sample, US, ami, sole};
use super::stand_in::{Fault, Image, Region, Rule, Snapshot, StandIn};
use crate::support::trial::Behaviour;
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
                 in-text in-json shared copyable public lent other-minor other-distro foreign derived newer-format";
    for (place, name) in (0..).zip(names.split_whitespace()) {
        let (mut image, mut snapshot) = (image.clone(), snapshot.clone());
        (image.name, image.snapshot) = (format!("nodes-build{place}"), format!("snap-{name}"));
        snapshot.tags.insert("kbake:name".into(), image.name.clone());
        snapshot.description.clone_from(&image.name);
        (image.created, snapshot.started) =
            (ago(if name == "young" { 24 } else { 1000 }), ago(1000));
        let mut tag =
            |key: &str, value: &str| drop(image.tags.insert(format!("kbake:{key}"), value.into()));
        tag("name", &image.name);
        tag("created", &ago(2000 + place).to_string());
        match name {
            "old-2" => tag("kubernetes", "v1.32.0"),
            "other-minor" => tag("kubernetes", "v1.31.3"),
            "other-distro" => tag("distro", "noble"),
            "derived" => tag("name", "the AMI that its tags were copied from"),
            "newer-format" => tag("format", "2"),
            "foreign" => image.tags.clear(),
            "failed" => image.state = "failed",
            "shared" => image.shared_with = [FRIEND.into()].into(),
            "copyable" => snapshot.shared_with = [FRIEND.into()].into(),
            "public" => image.shared_with = ["all".into()].into(),
            _ => {}
        }
        region.snapshots.insert(image.snapshot.clone(), snapshot);
        region.images.insert(format!("ami-{name}"), image);
    }
    let borrower = Image { state: "available", snapshot: "snap-lent".into(), ..Image::default() };
    region.images.insert("ami-borrower".into(), borrower);
    for (name, hours, description, tags) in [
        ("abandoned", 999, &*snapshot.description, &snapshot.tags),
        ("not-old-enough", 48, &snapshot.description, &snapshot.tags),
        ("recent", 23, &snapshot.description, &snapshot.tags),
        ("backup", 999, "", &[].into()),
        ("backup-with-the-amis-tags", 999, &snapshot.description, &image.tags),
        ("backup-with-the-snapshots-tags", 999, "nightly", &snapshot.tags),
    ] {
        let loose = Snapshot {
            description: description.into(),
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
    }
    region.parameters.extend((0..12).map(|index| (format!("/a/{index}"), "ami-0".into())));
    region.parameters.insert("/text/plain".into(), "ami-in-text".into());
    region.parameters.insert("/text/json".into(), r#"{"image_id":"ami-in-json"}"#.into());
    region.instances.insert("i-9".into(), ("ami-running".into(), "stopped"));
    let versions = ["ami-0", "resolve:ssm:/gone", "ami-templated", "resolve:ssm:/secret/ami"];
    region.templates.insert("lt-9".into(), versions.map(String::from).into());
    region.configurations.insert("lc-9".into(), "ami-configured".into());
    region.parameters.insert("/nodes/ami".into(), "ami-pointed".into());
    region.parameters.insert("/secret/ami".into(), "ami-aliased".into());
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
        "named by /text/plain",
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
        .map(|it| it["ami"].as_str().unwrap().trim_start_matches("ami-"));
    let expected = "newest second young running templated aliased pointed configured in-text in-json other-minor other-distro";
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
        prune(&aws, &[EU])
            .arg("--yes")
            .fails(1, &["cannot remove nodes-build4", "ec2:DeleteSnapshot"]);
        aws.heal();
        prune(&aws, &[EU]).arg("--yes").succeeds();
    });
    assert_eq!(gone, DOOMED);
}

#[test]
fn a_policy_that_hides_launch_configurations_prunes_nothing() {
    let aws = StandIn::start();
    history(&aws);
    aws.deny("DescribeLaunchConfigurations");
    let mut prune = prune(&aws, &[EU]);
    let hint = "allow autoscaling:DescribeLaunchConfigurations";
    assert_eq!(removed(&aws, EU, || drop(prune.arg("--yes").fails(1, &[hint]))), "");
}

#[test]
fn an_upload_of_the_last_day_is_kept_whatever_the_age_limit() {
    let aws = StandIn::start();
    history(&aws);
    let plan = result(ami(&aws, "prune", &[EU]).args(["--keep=2", "--older-than=0d"]), 0);
    let items = plan["regions"][EU]["items"].as_array().unwrap().iter();
    let uploads = items.filter(|item| item["ami"].is_null());
    let fates =
        uploads.map(|item| format!("{} {}", item["snapshots"][0], item["fate"]).replace('"', ""));
    assert_eq!(
        Vec::from_iter(fates),
        ["snap-abandoned to-remove", "snap-not-old-enough to-remove", "snap-recent kept"]
    );
}

/// An image of Kubernetes 1.32 whose date is that `day` of a month.
fn sample_of(day: u64) -> Sample {
    Sample::new(day, "v1.32.3", &format!("2026-01-{day:02}T00:00:00Z"))
}

/// Prunes all but the newest image of each family, and returns the days of those that are left.
fn days_after_pruning(aws: &StandIn, region: &str) -> Vec<u64> {
    ami(aws, "prune", &[region]).args(["--keep=1", "--older-than=0d", "--yes"]).succeeds();
    let day = |image: &Image| image.tags["kbake:created"][8..10].parse().unwrap();
    aws.with(region, |it| it.images.values().map(day).collect())
}

#[test]
fn each_name_and_variant_keeps_its_own_newest() {
    let aws = StandIn::start();
    sample_of(1).publish(&aws, &[EU]).arg("--name=gpu-nodes-20260101").succeeds();
    sample_of(2).publish(&aws, &[EU]).arg("--name=gpu-nodes-20260102").succeeds();
    for (day, feature) in [(3, "hardened"), (4, "secure_boot")] {
        let sample = sample_of(day);
        sample.edit(|image| image[feature] = true.into());
        sample.publish(&aws, &[EU]).succeeds();
    }
    for day in [5, 6] {
        sample_of(day).publish(&aws, &[EU]).succeeds();
    }
    assert_eq!(days_after_pruning(&aws, EU), [2, 3, 4, 6]);
}

#[test]
fn an_image_that_has_failed_its_trial_takes_no_place() {
    let aws = StandIn::start();
    sample_of(1).publish(&aws, &[EU]).succeeds();
    aws.state().behaviour = Behaviour::Fails;
    // One fails before it has its name, and the other after it was published.
    sample_of(2).publish(&aws, &[EU]).arg("--test").exits(1);
    sample_of(3).publish(&aws, &[EU]).succeeds();
    ami(&aws, "test", &[EU]).arg(&aws.amis(EU)[2]).exits(1);
    assert_eq!(days_after_pruning(&aws, EU), [1]);
    assert_eq!(aws.with(EU, |it| it.snapshots.len()), 1);
}

#[test]
fn the_newest_tested_image_stays_beside_newer_untested_ones() {
    let aws = StandIn::start();
    for day in [1, 2] {
        sample_of(day).publish(&aws, &[EU]).arg("--test").succeeds();
    }
    sample_of(3).publish(&aws, &[EU]).succeeds();
    assert_eq!(days_after_pruning(&aws, EU), [2, 3]);
}

#[test]
fn the_snapshot_of_a_copy_whose_ami_is_gone_is_removed() {
    let aws = StandIn::start();
    Sample::any().publish(&aws, &[EU, US]).succeeds();
    aws.with(US, |region| {
        region.images.clear();
        region.snapshots.values_mut().for_each(|snapshot| snapshot.started = ago(1000));
    });
    prune(&aws, &[US]).arg("--yes").succeeds();
    assert!(aws.with(US, |it| it.snapshots.is_empty()));
}

#[test]
fn names_that_differ_by_a_number_keep_their_own_newest() {
    let aws = StandIn::start();
    for (day, driver) in [(1, 535), (2, 550), (3, 550)] {
        let name = format!("--name=gpu-{driver}-2026010{day}");
        sample_of(day).publish(&aws, &[EU]).arg(name).succeeds();
    }
    assert_eq!(days_after_pruning(&aws, EU), [1, 3]);
}

#[test]
fn a_snapshot_goes_with_its_ami_only_if_it_has_kbakes_label() {
    let aws = StandIn::start();
    Sample::any().publish(&aws, &[EU, US]).succeeds();
    aws.with(EU, |it| it.snapshots.values_mut().for_each(|snapshot| snapshot.tags.clear()));
    // kbake 0.2.0 did not mark its copies.
    aws.with(US, |it| it.snapshots.values_mut().next().unwrap().tags.remove("kbake:copy").unwrap());
    ami(&aws, "prune", &[EU, US]).args(["--keep=0", "--older-than=0d", "--yes"]).succeeds();
    let left = [EU, US].map(|region| aws.with(region, |it| (it.images.len(), it.snapshots.len())));
    assert_eq!(left, [(0, 1), (0, 0)]);
}
