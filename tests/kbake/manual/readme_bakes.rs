//! Runs the README's main commands one after the other, from a real bake to the clouds.

use super::commands;
use super::public_registries::PublicRegistries;
use crate::amis::stand_in::StandIn;
use crate::clouds::rig::Cloud;
use crate::clouds::rig::openstack::OpenStack;
use crate::images::bakes::turn;
use crate::images::rig::site::Site;
use crate::images::rig::{real_kubernetes, shell};
use crate::support::{Run, folder, tools};
use crate::transfers::rig::kbake;
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::registry::{Registry, crane};

/// The README's list of main commands, from the first bake to the last publish.
fn main_commands() -> Vec<Vec<String>> {
    let examples = commands::in_docs().into_iter().filter(|example| example.place == "README.md");
    let mut commands = Vec::from_iter(examples.map(|example| example.arguments));
    let last = commands.iter().position(|arguments| arguments[0] == "openstack").unwrap();
    commands.truncate(last + 1);
    commands
}

fn public_registries() -> PublicRegistries {
    let public = PublicRegistries::start();
    let mut fill = kbake("mirror");
    fill.args(["--registry", &public.registry.host, "--from-archive"]);
    fill.arg(tools().join("images-kubernetes")).succeeds();
    // No fluentd can be had to build its image from, and the cluster does not run it.
    public.registry.seed("fluent/fluentd:v1.18-1", &[(1, 4096)]);
    public
}

#[test]
#[ignore = "test-full"]
fn the_main_commands_work_in_order_and_the_mirror_has_every_image_of_the_manifests() {
    let (_turn, home, site) = (turn(), folder(), Site::start());
    let (public, mirror, minio) = (public_registries(), Registry::start(), Minio::start());
    let (aws, openstack) = (StandIn::start(), OpenStack::new());
    let tarball = "/release/v1.32.3/kubernetes-server-linux-amd64.tar.gz";
    site.put_with_checksum(tarball, ".sha256", fs_err::read(real_kubernetes()).unwrap());

    for arguments in main_commands() {
        let localise = |argument: &String| {
            argument.replace("registry.example", &mirror.host).replace("my-bucket", "bucket")
        };
        let mut command = kbake(&arguments[0]);
        command.args(arguments[1..].iter().map(localise)).current_dir(&home);
        command.env("KBAKE_KUBERNETES_URL", site.url(""));
        aws.point(point_at(&mut command, &minio.host));
        match &*arguments[0] {
            "mirror" => public.point(&mut command),
            "openstack" => {
                // This project has two networks, so the trial must be told which to use.
                openstack.point(command.args(OpenStack::TRIAL), &openstack.host());
            }
            _ => {}
        }
        command.succeeds();
    }

    let images = shell(home.path(), r#"sed -n 's/^ *image: "\(.*\)"$/\1/p' addons/*.yaml"#);
    assert_eq!(images.lines().count(), 2, "{images}");
    for image in images.lines() {
        assert!(image.starts_with(&mirror.host), "{image}");
        crane().args(["validate", "--remote", image]).succeeds();
    }
    mirror.verified_digest("k8s/kube-apiserver:v1.32.3");
    assert!(minio.get("images/image.json").is_some());
    assert_eq!((aws.amis("us-east-1").len(), openstack.images().len()), (1, 1));
}
