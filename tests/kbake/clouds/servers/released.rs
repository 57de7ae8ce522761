//! The images that kbake 0.2.0 published are still adopted, listed and pruned.
//!
//! kbake 0.2.0 published a signed amd64 image, whose disk is 1 MiB of zeros, to these tests' clouds.
//! The fixtures are its result files, and what each cloud then said of the image.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::clouds::rig::azure::Azure;
use crate::clouds::rig::compute::Image;
use crate::clouds::rig::google::Google;
use crate::clouds::rig::openstack::OpenStack;
use crate::clouds::rig::{Cloud, place, prune_all, sample, text};
use crate::support::{Run, folder, write};

/// Replaces the fixtures' times of creation, so that the tests do not depend on the clock.
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kbake/releases/0.2.0/clouds").join(name)
}

fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs_err::read(path).unwrap()).unwrap()
}

/// `cloud` must hold the image of 0.2.0. `state` is what publishing it again should report.
fn assert_adopted_listed_and_pruned<C: Cloud>(cloud: &C, state: &str) {
    // The folder has no disk, so an upload would fail.
    let home = folder();
    let result_file = format!("{}.json", C::NAME);
    for name in ["image.json", &result_file] {
        fs_err::copy(fixture(name), home.path().join(name)).unwrap();
    }
    let adopted = place(cloud.verb("publish").arg(home.path()).args(C::PUBLISH), 0);
    let mut expected = read_json(fixture(&result_file));
    let entry = expected["places"].as_object_mut().unwrap().values_mut().next().unwrap();
    entry["state"] = state.into();
    if let Some(account) = adopted.get("account") {
        entry["account"] = account.clone();
    }
    assert_eq!(adopted, *entry);
    assert_eq!(read_json(home.path().join(&result_file)), expected);

    let listed = place(&mut cloud.verb("list"), 0)["images"].take();
    assert_eq!(
        [&listed[0]["id"], &listed[0]["pointers"][0]],
        [&adopted["id"], &adopted["pointer"]]
    );
    assert_eq!(listed[0]["digest"], expected["digest"]);

    cloud.publish(&sample(4).signed_for("amd64")).succeeds();
    prune_all(cloud, &[]);
    assert!(cloud.images().len() == 1 && !cloud.images().contains(&text(&adopted["id"])));
}

#[test]
fn in_openstack() {
    let (cloud, home) = (OpenStack::new(), folder());
    let mut record = read_json(fixture("glance-image.json"));
    // Glance sets these itself.
    let read_only = "checksum created_at file os_hash_algo os_hash_value owner schema self size \
        status stores updated_at virtual_size";
    record.as_object_mut().unwrap().retain(|key, _| !read_only.split(' ').any(|name| name == key));
    let id = text(&cloud.glance("POST", "", record)["id"]);
    cloud.upload_image(&id, &write(home.path().join("disk.raw"), vec![0; 1 << 20]));
    // The image gains the bus for its config drive.
    assert_adopted_listed_and_pruned(&cloud, "updated");
}

#[test]
fn in_gce() {
    let cloud = Google::new();
    let mut described = read_json(fixture("gce-image.json"));
    described["creationTimestamp"] = LONG_AGO.into();
    let name = text(&described["name"]);
    let image = Image { described, policy: json!({ "etag": "ACAB" }), tarball: Vec::new() };
    cloud.0.state().compute.images.insert(name, image);
    assert_adopted_listed_and_pruned(&cloud, "present");
}

#[test]
fn in_azure() {
    let cloud = Azure::new();
    let mut version = read_json(fixture("azure-version.json"));
    version["properties"]["publishingProfile"]["publishedDate"] = LONG_AGO.into();
    for resource in [read_json(fixture("azure-definition.json")), version] {
        cloud.0.state().resources.insert(text(&resource["id"]), resource);
    }
    assert_adopted_listed_and_pruned(&cloud, "present");
}
