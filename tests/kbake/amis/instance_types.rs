//! `kbake ami check`.

use super::rig::{EU, Sample, ami};
use super::stand_in::StandIn;
use crate::support::{Run, result};

#[test]
fn each_zone_is_judged_and_offers_the_nearest_type_that_boots() {
    let (aws, sample) = (StandIn::start(), Sample::old());
    sample.publish(&aws, &[EU]).succeeds();
    let expected = "\
TYPE       ZONE        RESULT  NEAREST
m3.large   eu-west-1a  ok  -
m3.large   eu-west-1b  not offered in this zone  m4.xlarge
m5.large   eu-west-1a  needs an ENA driver; needs to boot from NVMe  m4.large
m5.large   eu-west-1b  needs an ENA driver; needs to boot from NVMe  m4.xlarge
m1.large   eu-west-1a  not offered in this region  m4.large
m1.large   eu-west-1b  not offered in this region  m4.xlarge
m6g.large  eu-west-1a  needs an image for arm64; needs an ENA driver; needs to boot from NVMe; boots only by UEFI  m4.large
m6g.large  eu-west-1b  needs an image for arm64; needs an ENA driver; needs to boot from NVMe; boots only by UEFI  m4.xlarge";
    let words = |text: &str| {
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    for subject in [sample.folder().to_str().unwrap(), &aws.amis(EU)[0]] {
        let types = "--instance-type=m3.large,M5.large,m1.large,m6g.large";
        assert_eq!(
            words(&ami(&aws, "check", &[EU]).args([subject, types]).exits(1).0),
            words(expected)
        );
    }
}

#[test]
fn it_passes_only_where_every_type_boots() {
    let (aws, sample) = (StandIn::start(), Sample::any());
    let check = |flags: &str| {
        let mut command = ami(&aws, "check", &[EU]);
        command.arg(sample.folder()).args(flags.split(' '));
        command
    };
    assert_eq!(
        result(&mut check("--instance-type m5.large,m8i.large"), 0)["checks"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert_eq!(
        result(&mut check("--instance-type m3.large"), 1)["checks"][1]["nearest"],
        "m5.large"
    );
    assert_eq!(
        result(&mut check("--instance-type t2.mirco"), 1)["checks"][0]["nearest"],
        "t2.micro"
    );
    check("--instance-type m3.large --zone eu-west-1a").succeeds();
    check("--instance-type m3.large --zone eu-west-1z").fails(2, &["eu-west-1a, eu-west-1b"]);
    ami(&aws, "check", &[EU])
        .args(["ami-0123", "--instance-type=m5.large"])
        .fails(2, &["no ami-0123"]);
}
