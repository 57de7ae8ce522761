//! An image's own name in the name and tags of its AMI.

use super::rig::{EU, Sample, sole};
use super::stand_in::StandIn;
use crate::support::Run;

#[test]
fn a_name_other_than_the_distros_follows_the_architecture_and_is_cut_to_fit() {
    let long = "n".repeat(200);
    for (name, part, variant) in [
        ("trixie", "", "plain"),
        ("gpu", "-gpu", "gpu plain"),
        (&long, &format!("-{}", &long[..83]), &format!("{long} plain")),
    ] {
        let (aws, sample) = (StandIn::start(), Sample::any());
        sample.edit(|image| image["name"] = name.into());
        sample.publish(&aws, &[EU]).succeeds();
        let ami = sole(&aws, EU).0;
        let start = format!("kbake-v1.32.3-trixie-amd64{part}-20260102-");
        assert!(ami.name.starts_with(&start), "{}", ami.name);
        assert_eq!([&ami.tags["kbake:image"], &ami.tags["kbake:variant"]], [name, variant]);
    }
}
