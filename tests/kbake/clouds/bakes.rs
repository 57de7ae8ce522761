//! A real image in each cloud: what comes back out of it boots, and passes the real trial.

use kbake_common::image::Firmware;
use serde_json::{Value, json};

use super::rig::azure::Azure;
use super::rig::google::Google;
use super::rig::openstack::OpenStack;
use super::rig::{Bucket, Cloud, place, text};
use crate::images::bakes::trixie::IMAGE;
use crate::images::bakes::turn;
use crate::images::rig::real_kubernetes;
use crate::support::trial::Behaviour;
use crate::support::{Run, folder, write};
use crate::transfers::rig::kbake;

/// Returns the image's id.
fn passes_its_trial<C: Cloud>(cloud: &C, firmware: Firmware) -> String {
    let (mut publish, output) = (cloud.verb("publish"), folder());
    cloud.behave(Behaviour::Boots(firmware));
    publish.arg(&IMAGE.folder).arg("--test").args(C::PUBLISH).args(C::TRIAL);
    let id = text(&place(publish.arg("--output").arg(output.path().join("ids.json")), 0)["id"]);
    assert_eq!((cloud.pointee().as_ref(), cloud.machines()), (Some(&id), (0, 1)));
    id
}

#[test]
fn the_image_that_comes_back_out_of_glance_passes_its_trial() {
    let _turn = turn();
    passes_its_trial(&OpenStack::new(), Firmware::Bios);
}

#[test]
#[ignore = "test-full"]
fn the_tarball_in_gce_passes_its_trial_and_fails_it_as_another_version() {
    let (_turn, cloud) = (turn(), Google::new());
    let id = passes_its_trial(&cloud, Firmware::Uefi);
    for image in cloud.0.state().compute.images.values_mut() {
        image.described["description"] =
            text(&image.described["description"]).replace("\"v1.", "\"v9.").into();
    }
    cloud
        .verb("test")
        .arg(id)
        .args(Google::TRIAL)
        .fails(1, &["kubelet is not the right one: Kubernetes v1."]);
}

#[test]
#[ignore = "test-full"]
fn the_pages_in_azure_pass_their_trial() {
    let _turn = turn();
    passes_its_trial(&Azure::new(), Firmware::Uefi);
}

#[test]
#[ignore = "test-full"]
fn a_release_goes_to_swift_and_all_three_clouds_and_a_lost_image_is_made_again() {
    let (_turn, home) = (turn(), folder());
    let (openstack, google, azure) = (OpenStack::start(), Google::new(), Azure::new());
    let file = format!(
        "kubernetes = {}\n[upload]\ndestination = 'swift://releases'\n[[image]]\nsize = 'fit'\nformat = 'raw.zst'\nverify = false\n\
         [openstack]\npointer = 'nodes: v{{minor}} & up'\n\
         [gce]\nproject = 'platform'\nbucket = 'releases'\nname = 'n-{{version}}-{{build}}'\nfamily = 'nodes'\ntest = true\nzone = 'europe-west4-a'\n\
         [azure]\nsubscription = 'sub'\nresource-group = 'images'\ngallery = 'nodes'\ndefinition = '{{name}}-{{minor}}'\n",
        json!(real_kubernetes())
    );
    write(home.path().join("kbake.toml"), file);
    let mut release = kbake("release");
    openstack.point(&mut release, &openstack.host());
    google.point(&mut release, &google.host());
    azure.point(&mut release, &azure.host());
    release.current_dir(home.path()).succeeds();
    google.0.state().compute.images.clear();
    release.succeeds();

    let record = openstack.names().into_iter().find(|it| it.ends_with("/release.json")).unwrap();
    let record: Value = serde_json::from_slice(&openstack.read(&record)).unwrap();
    let pointees = [openstack.pointee(), google.pointee(), azure.pointee()].map(Option::unwrap);
    assert_eq!(["openstack", "gce", "azure"].map(|it| text(&record[it][0]["id"])), pointees);
    assert_eq!((openstack.images().len(), azure.images().len(), google.machines()), (1, 1, (0, 2)));
}
