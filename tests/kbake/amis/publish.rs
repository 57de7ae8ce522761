//! Publishing where nothing goes wrong, and publishing again.

use std::collections::{BTreeMap, BTreeSet};

use super::rig::{ASIA, EU, FRIEND, Sample, US, USED, ami, kms_key, sole, states};
use super::stand_in::{Snapshot, StandIn};
use crate::images::rig::shell;
use crate::support::{Run, result, write};

const ORGANISATION: &str = "arn:aws:organizations::123456789012:organization/o-abcdefghij";
const UNIT: &str = "arn:aws:organizations::123456789012:ou/o-abcdefghij/ou-ab12-abcdefgh";

fn pairs(map: &BTreeMap<String, String>) -> String {
    Vec::from_iter(map.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

#[test]
fn one_upload_fills_every_region_and_a_rerun_changes_nothing() {
    let (aws, sample, regions) = (StandIn::start(), Sample::any(), [EU, US, ASIA, EU]);
    let publish = || {
        let mut command = sample.publish(&aws, &regions);
        command.args(["--tag", "team=a&b=<ü>"]);
        command
    };
    let plan = result(publish().arg("--dry-run"), 0);
    assert_eq!(plan["regions"][EU]["blocks"], USED.len());
    assert_eq!(plan["regions"][US]["state"], "to-copy");
    assert!(aws.changes() == 0 && !sample.folder().join("amis.json").exists());

    let table = publish().succeeds();
    sample.assert_published(&aws, &regions);
    assert_eq!((aws.calls("PutSnapshotBlock"), aws.calls("CopyImage")), (USED.len(), 2));
    let digest = sample.json("image.json")["disk"]["digest"].as_str().unwrap().to_owned();
    for region in regions {
        let (image, snapshot) = sole(&aws, region);
        assert!(table.contains(&aws.amis(region)[0]), "{table}");
        assert_eq!(image.name, format!("kbake-v1.32.3-trixie-amd64-20260102-{}", &digest[7..15]));
        assert_eq!(
            pairs(&image.attributes),
            "Architecture=x86_64 BootMode=uefi-preferred DeleteOnTermination=true EnaSupport=true \
             ImdsSupport=v2.0 SriovNetSupport=simple VirtualizationType=hvm VolumeSize=8"
        );
        // Nothing is mapped from /dev/sdf on, where users attach their EBS volumes.
        assert_eq!(
            pairs(&image.devices),
            "/dev/sdc=ephemeral0 /dev/sdd=ephemeral1 /dev/sde=ephemeral2 /dev/xvda=gp3"
        );
        for tags in [&image.tags, &snapshot.tags] {
            assert_eq!((&tags["kbake:digest"], &*tags["team"]), (&digest, "a&b=<ü>"));
        }
        assert!(
            image.shared_with.is_empty()
                && snapshot.shared_with.is_empty()
                && snapshot.key.is_none()
        );
    }

    let changes = aws.changes();
    assert_eq!(states(&mut publish(), 0), ["present"; 3]);
    assert_eq!(aws.changes(), changes);
    let listed = result(&mut ami(&aws, "list", &[US, "us-west-2"]), 0);
    assert_eq!(listed["regions"][US]["images"][0]["digest"], digest);
    assert_eq!(listed["regions"]["us-west-2"]["images"], serde_json::json!([]));
}

#[test]
fn an_old_image_claims_only_what_it_has() {
    let aws = StandIn::start();
    Sample::old().publish(&aws, &[EU]).succeeds();
    let (image, _) = sole(&aws, EU);
    assert!(image.name.starts_with("kbake-v1.1.2_3085895-trixie-amd64-20151120-"), "{image:?}");
    assert_eq!(
        pairs(&image.attributes),
        "Architecture=x86_64 BootMode=legacy-bios DeleteOnTermination=true EnaSupport=false VirtualizationType=hvm VolumeSize=8"
    );
}

#[test]
fn all_blocks_sends_the_free_space_too() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU]).arg("--all-blocks").succeeds();
    assert_eq!(sole(&aws, EU).1.blocks, sample.blocks(0..33));
    sample.publish(&aws, &[US]).succeeds();
    sample.publish(&aws, &[US]).arg("--all-blocks").fails(1, &["lacks the free blocks"]);
}

#[test]
fn a_new_region_is_copied_to_and_the_file_keeps_the_others() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU, ASIA]).succeeds();
    assert_eq!(states(&mut sample.publish(&aws, &[US, EU]), 0), ["present", "copied"]);
    assert_eq!(aws.calls("StartSnapshot"), 1);
    sample.assert_published(&aws, &[EU, US, ASIA]);
}

#[test]
fn the_file_keeps_an_ami_of_another_name_and_drops_those_of_another_disk() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU]).arg("--name=first").succeeds();
    sample.publish(&aws, &[US]).arg("--name=second").succeeds();
    let written = sample.json("amis.json");
    assert_eq!([&written["name"], &written["regions"][EU]["name"]], ["second", "first"]);
    sample.assert_published(&aws, &[EU, US]);

    // Even a run that fails must not leave the ids of the other disk.
    let other = Sample::old();
    let mut publish = other.publish(&aws, &[EU]);
    publish.arg("--name=first").arg("--output").arg(sample.folder().join("amis.json")).exits(1);
    let written = sample.json("amis.json");
    assert_eq!(written["digest"], other.json("image.json")["disk"]["digest"]);
    assert!(!written.to_string().contains("\"ami-"), "{written}");
}

#[test]
fn a_backup_with_copied_tags_is_not_cleared_away_as_a_spare_snapshot() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU]).succeeds();
    let backup = Snapshot { description: "nightly".into(), ..sole(&aws, EU).1 };
    aws.with(EU, |region| region.snapshots.insert("snap-backup".into(), backup));
    sample.publish(&aws, &[EU]).succeeds();
    assert_eq!(aws.calls("DeleteSnapshot"), 0);
}

#[test]
fn each_partition_gets_its_own_upload_with_its_own_credentials() {
    let (aws, sample, regions) =
        (StandIn::start(), Sample::any(), [EU, "cn-north-1", "cn-northwest-1"]);
    sample.publish(&aws, &regions).fails(1, &["cn-north-1", "AuthFailure"]);
    sample.publish(&aws, &regions).arg("--profile=aws-cn=typo").fails(1, &["\"typo\""]);

    let keys = "[east]\naws_access_key_id = china\naws_secret_access_key = dummy\n";
    let keys = write(sample.folder().join("credentials"), keys);
    let mut command = sample.publish(&aws, &regions);
    command.env("AWS_SHARED_CREDENTIALS_FILE", keys).arg("--profile=aws-cn=east");
    assert_eq!(states(&mut command, 0), ["uploaded", "copied", "uploaded"]);
    sample.assert_published(&aws, &regions);
}

#[test]
fn a_rerun_adds_only_the_sharing_tags_and_deprecation_that_are_missing() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU, US]).succeeds();
    let more = || {
        let mut command = sample.publish(&aws, &[EU, US]);
        command.arg(format!("--share={FRIEND},{ORGANISATION},{UNIT}"));
        command.args(["--tag=Name=nodes", "--deprecate-after=90d"]);
        command
    };
    assert_eq!(states(more().arg("--dry-run"), 0), ["to-update"; 2]);
    assert_eq!(states(&mut more(), 0), ["updated"; 2]);
    for (image, snapshot) in [EU, US].map(|region| sole(&aws, region)) {
        assert_eq!(
            image.shared_with,
            BTreeSet::from([FRIEND, ORGANISATION, UNIT].map(String::from))
        );
        assert_eq!(snapshot.shared_with, BTreeSet::from([FRIEND.to_owned()]));
        assert_eq!((&*image.tags["Name"], &*snapshot.tags["Name"]), ("nodes", "nodes"));
        let life = image.deprecated.unwrap().duration_since(image.created).as_secs();
        assert!((0..=60).contains(&(90 * 86_400 - life)), "{life}");
    }
    let changes = aws.changes();
    assert_eq!(states(&mut more(), 0), ["present"; 2]);
    assert_eq!(aws.changes(), changes);

    more().arg("--public").succeeds();
    let (image, snapshot) = sole(&aws, US);
    assert!(image.shared_with.contains("all") && snapshot.shared_with.contains("all"));
}

#[test]
fn each_region_encrypts_with_its_own_key() {
    let (aws, sample, regions) = (StandIn::start(), Sample::any(), [EU, US, ASIA]);
    let keys = [kms_key(EU, "one"), kms_key(US, "two"), "alias/aws/ebs".to_owned()];
    for _ in 0..2 {
        sample
            .publish(&aws, &regions)
            .args(["--kms-key", &keys[0], "--kms-key", &keys[1]])
            .succeeds();
        assert_eq!(regions.map(|region| sole(&aws, region).1.key.unwrap()), keys);
    }
    sample.publish(&aws, &[US]).fails(1, &["differs in its encryption"]);
    sample
        .publish(&aws, &[US])
        .args(["--kms-key", &kms_key(US, "three")])
        .fails(1, &["its encryption"]);
}

#[test]
fn an_ami_that_boots_otherwise_is_refused_with_each_setting_that_differs() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    sample.publish(&aws, &[EU]).succeeds();
    aws.with(EU, |region| {
        let attributes = &mut region.images.values_mut().next().unwrap().attributes;
        attributes.insert("BootMode".into(), "legacy-bios".into());
        attributes.insert("EnaSupport".into(), "false".into());
    });
    let both = "which has the boot mode legacy-bios where the image needs uefi-preferred, \
                and ENA support off where the image needs on\n";
    sample.publish(&aws, &[EU]).fails(1, &[both]);
}

#[test]
fn a_region_that_encrypts_by_default_does_not_pass_that_on() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    aws.with(EU, |region| region.encrypts_by_default = true);
    assert_eq!(states(&mut sample.publish(&aws, &[EU, US]), 0), ["copied", "uploaded"]);
    assert!(sole(&aws, EU).1.key.is_some() && sole(&aws, US).1.key.is_none());
    assert_eq!(states(&mut sample.publish(&aws, &[EU, US]), 0), ["present"; 2]);
}

#[test]
fn the_manuals_policy_has_every_action_that_the_code_calls() {
    let actions = |text: &str| {
        let is_action =
            |word: &&str| ["ebs:", "ec2:", "ssm:"].iter().any(|it| word.starts_with(it));
        BTreeSet::from_iter(text.split('"').filter(is_action).map(str::to_owned))
    };
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs_err::read_dir(root.join("release/src/cloud/ec2/api")).unwrap();
    let code: String =
        files.map(|file| fs_err::read_to_string(file.unwrap().path()).unwrap()).collect();
    let manual = actions(&fs_err::read_to_string(root.join("docs/amis.md")).unwrap());
    // The code does not name this one, because its refusal is no error.
    assert_eq!(actions(&(code + r#""ec2:DescribeRegions""#)), manual);
}

#[test]
fn a_small_compressed_disk_is_published_with_a_volume_of_8_gibibytes() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    shell(sample.folder(), "zstd --rm disk.raw");
    sample.publish(&aws, &[EU]).succeeds();

    // That fails if kbake has left a raw disk there.
    shell(sample.folder(), "zstd -d disk.raw.zst");
    sample.assert_published(&aws, &[EU]);
    let (image, snapshot) = sole(&aws, EU);
    assert_eq!((snapshot.gibibytes, &*image.attributes["VolumeSize"]), (1, "8"));
}
