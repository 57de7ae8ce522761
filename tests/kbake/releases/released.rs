//! What released kbakes stored. The files are never rewritten.
//!
//! kbake 0.1.0 made those in `0.1.0/stored` from the release in `0.1.0`, with EC2's stand-in.

use super::{Project, states};

/// The lock is a real one, cut down to one entry of each kind. Its build is its digest, so it is
/// refused unless all of it is read.
#[test]
fn a_lock_and_a_receipt_of_format_1_are_followed() {
    let project = Project::new(include_str!("format-1/kbake.toml"));
    project.write("release.lock", include_str!("format-1/release.lock"));
    let folder = format!("releases/v1.32.3/{}", project.build());
    project.write(&format!("{folder}/receipts/files.json"), include_str!("format-1/receipt.json"));
    project.write(&format!("{folder}/files/notes.txt"), "notes\n");
    project.write("notes.txt", "notes\n");
    assert_eq!(states(&mut project.release(&["--only=files"]), 0), ["files present"]);
}

#[cfg(feature = "aws")]
pub(super) mod of_0_1_0 {
    use std::process::Command;

    use kbake_bake::Lock;
    use kbake_common::image::Image;
    use kbake_release::cloud::Publication;
    use kbake_release::cloud::ec2::AmisFile;
    use serde_json::{Value, to_value};

    use super::*;
    use crate::amis::stand_in::StandIn;
    use crate::support::Run;
    use crate::transfers::rig::kbake;

    const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kbake/releases/0.1.0");
    const IMAGE_JOB: &str = "image-site-v1.32.3";

    /// The release's own files, with `stored` among them.
    pub(in crate::releases) fn project() -> Project {
        let project = Project::new("");
        Command::new("cp").args(["-aT", SOURCE]).arg(project.path("")).succeeds();
        // A bake looks only at the header of an x86-64 program.
        let program = [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[2, 0, 62, 0], &[0; 44]].concat();
        for name in ["bin/kubelet", "ecr-credential-provider"] {
            project.write(name, &program);
        }
        project
    }

    fn with_lock() -> Project {
        let project = project();
        project.write("release.lock", project.read("stored/release.lock"));
        project
    }

    fn bake_from_lock(project: &Project) -> Command {
        let flags = "--dry-run --lock=stored/kbake.lock --kubernetes=bin --overlay=overlay --run=setup
            --ca-cert=ca.pem --credential-provider=ecr-credential-provider
            --registry-mirror=docker.io=https://hub.example --registry-mirror=quay.io=https://quay.example/v2/q";
        let mut command = kbake("image");
        command.current_dir(project.path("")).args(flags.split_whitespace());
        command
    }

    #[test]
    fn each_input_of_an_image_still_has_the_digest_in_its_lock() {
        let project = project();
        bake_from_lock(&project).succeeds();

        project.write("overlay/etc/motd.j2", "Another");
        bake_from_lock(&project).fails(2, &["overlay 1: the content differs (overlay: /etc/motd)"]);
    }

    #[test]
    fn the_file_and_its_addons_still_fit_the_lock_of_their_release() {
        let (project, aws) = (with_lock(), StandIn::start());
        let plan = || {
            let mut command = project.release(&["--plan"]);
            aws.point(&mut command);
            command
        };
        plan().succeeds();
        assert_eq!(project.read("release.lock"), project.read("stored/release.lock"));

        project.edit("200Mi", "300Mi");
        plan().fails(2, &["[[addons]] changed since release.lock"]);
    }

    #[test]
    fn a_receipt_is_read_down_to_its_amis() {
        let (project, aws) = (with_lock(), StandIn::start());
        // The disk is not kept here, so the AMIs are all that is left to look for.
        let mut receipt = project.json("stored/receipt.json");
        receipt["outputs"]["files"] = Value::Array(Vec::new());
        let path = format!("releases/v1.32.3/{}/receipts/{IMAGE_JOB}.json", project.build());
        project.write(&path, receipt.to_string());

        let ami = receipt["outputs"]["amis"]["regions"]["eu-west-1"]["ami"].as_str().unwrap();
        let missing = format!("{IMAGE_JOB}: {ami} in eu-west-1 is missing");
        aws.point(&mut project.release(&["--only=finish"])).fails(1, &[&missing]);
    }

    #[test]
    fn the_files_beside_a_disk_open_whole() {
        let project = project();
        let folder = project.path("stored");
        let opened = [
            ("kbake.lock", to_value(Lock::load(&folder).unwrap())),
            ("image.json", to_value(Image::load(&folder).unwrap())),
            (
                "amis.json",
                to_value(
                    Publication::load::<AmisFile>(&folder.join("amis.json"))
                        .unwrap()
                        .map(AmisFile::from),
                ),
            ),
        ];
        for (name, value) in opened {
            assert_eq!(value.unwrap(), project.json(&format!("stored/{name}")), "{name}");
        }
    }

    /// Asserts that `record` has every key that `release.json` had, at every depth.
    #[track_caller]
    pub(in crate::releases) fn assert_has_released_keys(record: &Value) {
        fn compare(released: &Value, now: &Value) {
            for (key, value) in released.as_object().into_iter().flatten() {
                compare(value, now.get(key).unwrap_or_else(|| panic!("no {key} in {now}")));
            }
            if let Some((released, now)) = released.get(0).zip(now.get(0)) {
                compare(released, now);
            }
        }
        compare(&project().json("stored/release.json"), record);
    }

    #[test]
    fn a_mirror_from_a_variable_that_is_not_set_does_no_harm_where_nothing_is_baked() {
        let file = "kubernetes = 'v1.32.3'\nmirror = ''\n[[addons]]\n[upload]\ndestination = 'r'";
        Project::new(file).release(&["--plan"]).succeeds();
    }

    #[test]
    fn a_record_with_no_image_still_has_every_list() {
        let project =
            Project::new("kubernetes = 'v1.32.3'\n[[addons]]\n[upload]\ndestination = 'r'");
        project.release(&[]).succeeds();
        assert_has_released_keys(&project.json("out/release/release.json"));
    }
}
