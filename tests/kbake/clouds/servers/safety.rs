//! What keeps a bad image away from users in every cloud. `amis` has the same tests for EC2.

use crate::clouds::rig::{Cloud, for_each_cloud, place, sample, text};
use crate::support::Run;
use crate::support::trial::Behaviour;

for_each_cloud!(
    [
        azure: crate::clouds::rig::azure::Azure,
        gce: crate::clouds::rig::google::Google,
        openstack: crate::clouds::rig::openstack::OpenStack
    ],
    [a_failed_image_is_neither_shared_nor_pointed_at_nor_counted, the_result_file_keeps_other_places]
);

fn a_failed_image_is_neither_shared_nor_pointed_at_nor_counted<C: Cloud>() {
    let (cloud, [good, bad]) = (C::new(), [3, 4].map(sample));
    let with_password = sample(5).with_root_password();
    cloud.publish(&with_password).fails(1, &["the password of root is set"]);
    assert_eq!(cloud.images().len(), 0);

    let id = text(&place(&mut cloud.publish(&good), 0)["id"]);
    cloud.behave(Behaviour::Fails);
    cloud.publish(&bad).arg("--test").args(C::TRIAL).exits(1);
    cloud
        .publish(&bad)
        .args(C::SHARE)
        .fails(1, &["has failed its trial", "--ignore-failed-checks"]);
    assert_eq!(cloud.pointee().as_ref(), Some(&id));

    let plan = place(cloud.verb("prune").args(["--keep=1", "--older-than=0d"]), 0);
    for item in plan["items"].as_array().unwrap() {
        assert_eq!(item["reason"] == "among the newest 1", item["id"] == id, "{plan}");
    }
}

#[test]
fn a_gce_image_gets_its_name_only_when_it_has_passed() {
    use crate::clouds::rig::google::Google;

    let (cloud, sample) = (Google::new(), sample(3));
    let publish = |behaviour, status| {
        cloud.behave(behaviour);
        cloud.publish(&sample).args(["--name=nodes", "--test"]).args(Google::TRIAL).exits(status);
        cloud.images().join(" ").replace("projects/platform/global/images/", "")
    };
    let after_failure = publish(Behaviour::Fails, 1);
    assert!(
        after_failure.starts_with("untested-") && !after_failure.contains("nodes"),
        "{after_failure}"
    );
    assert_eq!((&*publish(Behaviour::Passes, 0), cloud.leftovers()), ("nodes", 0));
}

fn the_result_file_keeps_other_places<C: Cloud>() {
    let (cloud, sample) = (C::new(), sample(3));
    let name = format!("{}.json", C::NAME);
    cloud.publish(&sample).succeeds();
    // Renaming the place makes the file look like the result of a publish to another region.
    let mut earlier = sample.json(&name);
    let (here, result) = earlier["places"].as_object().unwrap().clone().into_iter().next().unwrap();
    earlier["places"] = serde_json::json!({ "elsewhere": result });
    crate::support::write(sample.folder().join(&name), earlier.to_string());

    cloud.publish(&sample).succeeds();
    let places = &sample.json(&name)["places"];
    assert_eq!((&places["elsewhere"], &places[here]["id"]), (&result, &result["id"]));
}
