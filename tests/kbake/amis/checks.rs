//! What is refused before anything is published.

use std::os::unix::fs::FileExt;

use kbake_common::sparse;
use serde_json::json;

use super::rig::{EU, FRIEND, Sample, US, kms_key, states};
use super::stand_in::{BLOCK, Image, Region, StandIn};
use crate::support::{Run, write};
use crate::transfers::rig::kbake;
use crate::transfers::rig::proxy::{Action, Proxy};

fn overwrite(sample: &Sample, start: u64, bytes: &[u8]) {
    let disk = std::fs::File::options().write(true).open(sample.disk()).unwrap();
    disk.write_all_at(bytes, start).unwrap();
}

#[test]
fn a_wrong_call_reaches_no_server() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let newer = write(sample.folder().join("newer.json"), r#"{"format": 2}"#);
    for (flags, phrase) in [
        ("--region eu-west-1a", "its region is eu-west-1"),
        ("--name v1.32.3+build", "cannot be an AMI's name"),
        ("--tag a=1 --tag a=2", "given twice"),
        ("--kms-key alias/nodes", "takes no alias"),
        (&format!("--kms-key {}", kms_key(US, "one")), "not among the regions"),
        ("--public --encrypt", "cannot be public"),
        ("--public --deprecate-after 3y", "2 years"),
        ("--deprecate-after 11y", "10 years"),
        ("--share 12345", "12 digits"),
        ("--ssm-parameter /nodes/v1+2", "letters, digits"),
        ("--output no/such/amis.json", "cannot write"),
        ("--output image.json", "another kind of file"),
        (&format!("--output {}", newer.display()), "upgrade kbake"),
    ] {
        sample
            .publish(&aws, &[EU])
            .current_dir(sample.folder())
            .args(flags.split(' '))
            .fails(2, &[phrase]);
    }
    assert_eq!(aws.state().log, []);
}

#[test]
fn a_disk_that_is_not_raw_or_not_as_described_reaches_no_server() {
    let aws = StandIn::start();
    let footer = 32 * BLOCK as u64 + 512;
    for (start, magic, kind) in [
        (0, &b"QFI\xfb"[..], "qcow2"),
        (0, b"KDMV", "VMDK"),
        (0, b"conectix", "VHD"),
        (footer, b"conectix", "VHD"),
    ] {
        let sample = Sample::any();
        overwrite(&sample, start, magic);
        sample.publish(&aws, &[EU]).fails(2, &[&format!("is a {kind} file"), "qemu-img convert"]);
    }
    for (field, value) in
        [("size", json!(1)), ("used", json!([])), ("used", json!([0..1_u64 << 40]))]
    {
        let sample = Sample::any();
        sample.edit(|image| image["disk"][field] = value);
        sample.publish(&aws, &[EU]).fails(2, &["image.json", "bake the image again"]);
    }
    assert_eq!(aws.state().log, []);
}

#[test]
fn a_disk_that_differs_from_its_digest_leaves_nothing_behind() {
    // A block that is sent, a hole that is sent, and a hole that is not.
    for (block, is_quick) in [0, 8, 25].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (aws, sample) = (StandIn::start(), Sample::any());
        if is_quick {
            let digest = sparse::quick_digest(&std::fs::File::open(sample.disk()).unwrap());
            sample.edit(|image| image["disk"]["sparse_digest"] = json!(digest.unwrap()));
        }
        sample.publish(&aws, &[EU]).arg("--dry-run").succeeds();
        overwrite(&sample, (block * BLOCK + 7000) as u64, b"x");
        sample.publish(&aws, &[EU, US]).arg("--dry-run").fails(2, &["does not match the digest"]);
        assert_eq!(aws.changes(), 0);
        sample.publish(&aws, &[EU, US]).fails(2, &["does not match the digest"]);
        assert_eq!(aws.calls("CompleteSnapshot"), 0);
        assert!([EU, US].iter().all(|region| aws.with(region, |it| it.snapshots.is_empty())));
    }
}

#[test]
fn an_image_with_a_password_reaches_no_server_unless_the_user_insists() {
    let (aws, sample) = (StandIn::start(), Sample::any().with_root_password());
    sample
        .publish(&aws, &[EU])
        .fails(1, &["the password of root is set", "--ignore-failed-checks"]);
    assert_eq!(aws.state().log, []);
    sample.publish(&aws, &[EU]).arg("--ignore-failed-checks").fails(0, &["warning", "password"]);
    sample.assert_published(&aws, &[EU]);
}

#[test]
fn an_image_that_has_failed_verify_reaches_no_server() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    // `verify` fails without a boot on a disk that has changed. The disk is then put back.
    overwrite(&sample, 7000, b"x");
    kbake("verify").arg(sample.folder()).exits(1);
    overwrite(&sample, 7000, b"\0");

    sample.publish(&aws, &[EU]).fails(1, &["has failed `kbake verify`", "--ignore-failed-checks"]);
    assert_eq!(aws.state().log, []);
    sample.publish(&aws, &[EU]).arg("--ignore-failed-checks").succeeds();
    sample.assert_published(&aws, &[EU]);
}

#[test]
fn a_failed_check_stops_every_region_unless_told_to_keep_going() {
    let (aws, sample, regions) = (StandIn::start(), Sample::any(), ["af-south-1", EU, "eu-wset-1"]);
    sample
        .publish(&aws, &regions)
        .fails(1, &["not opted in", "did you mean eu-west-1?", "--keep-going"]);
    assert_eq!(sample.json("amis.json")["regions"][EU]["state"], "withheld");
    assert_eq!(aws.changes(), 0);
    assert_eq!(
        states(sample.publish(&aws, &regions).arg("--keep-going"), 1),
        ["failed", "uploaded", "failed"]
    );
    sample.assert_published(&aws, &[EU]);
}

#[test]
fn a_name_that_belongs_to_another_image_is_refused() {
    let (aws, first) = (StandIn::start(), Sample::any());
    first.publish(&aws, &[US]).arg("--name=nodes").succeeds();
    let (changes, taken) = (aws.changes(), &aws.amis(US)[0]);
    Sample::old().publish(&aws, &[EU, US]).arg("--name=nodes").fails(1, &[taken, "other content"]);
    first.edit(|image| image["hardware"]["ena"] = false.into());
    first.publish(&aws, &[EU, US]).arg("--name=nodes").fails(1, &["ENA"]);

    type Change = fn(&mut Image);
    let cases: [(Change, _); 3] = [
        (|it| it.state = "disabled", "is disabled"),
        (|it| drop(it.tags.insert("kbake:format".into(), "2".into())), "a newer kbake"),
        (|it| it.tags.clear(), "kbake did not make"),
    ];
    for (change, phrase) in cases {
        aws.with(US, |region| region.images.values_mut().for_each(change));
        first.publish(&aws, &[EU, US]).arg("--name=nodes").fails(1, &[phrase, "--name"]);
    }
    assert_eq!(aws.changes(), changes);
}

#[test]
fn sharing_that_would_fail_at_the_end_fails_at_the_start() {
    fn fill(region: &mut Region) {
        let public =
            Image { state: "available", shared_with: ["all".into()].into(), ..Image::default() };
        region.images.extend((0..5).map(|index| (format!("ami-{index}"), public.clone())));
    }
    type Change = fn(&mut Region);
    let share = format!("--share={FRIEND}");
    let cases: [(Change, &str, _); 5] = [
        (|it| it.blocks_public_images = true, "--public", "disable-image-block-public-access"),
        (
            |it| it.blocks_public_snapshots = true,
            "--public",
            "disable-snapshot-block-public-access",
        ),
        (|it| it.encrypts_by_default = true, "--public", "disable-ebs-encryption-by-default"),
        (|it| it.encrypts_by_default = true, &share, "--kms-key"),
        (fill, "--public", "5 public AMIs"),
    ];
    let sample = Sample::any();
    for (change, flag, phrase) in cases {
        let aws = StandIn::start();
        aws.with(US, change);
        sample.publish(&aws, &[EU, US]).arg(flag).fails(1, &[US, phrase]);
        assert_eq!(aws.changes(), 0);
    }
}

#[test]
fn a_region_whose_sts_refuses_the_keys_fails_alone() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let sts = Proxy::start("", |request| {
        if request.header("authorization").unwrap().contains("/af-south-1/") {
            let error =
                "<ErrorResponse><Error><Code>InvalidClientTokenId</Code></Error></ErrorResponse>";
            return Action::Reply(403, Vec::new(), error.into());
        }
        let keys = "<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey>\
                    <SessionToken>c</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>";
        let result =
            format!("<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>");
        Action::Reply(200, Vec::new(), format!("<AssumeRoleResponse>{result}</AssumeRoleResponse>"))
    });
    let profile = "[profile role]\nrole_arn = arn:aws:iam::123456789012:role/r\ncredential_source = Environment";
    let mut publish = sample.publish(&aws, &["af-south-1", EU]);
    publish.env("AWS_CONFIG_FILE", write(sample.folder().join("config"), profile));
    publish.env("AWS_ENDPOINT_URL_STS", format!("http://{}", sts.host));
    assert_eq!(states(publish.args(["--profile=role", "--keep-going"]), 1), ["failed", "uploaded"]);
}
