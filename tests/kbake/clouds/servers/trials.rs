//! What `test` and `publish --test` promise in every cloud.

use crate::clouds::rig::{Cloud, for_each_cloud, place, sample, text};
use crate::support::process::kill_when;
use crate::support::trial::Behaviour;
use crate::support::{Run, result};

for_each_cloud!(
    [
        azure: crate::clouds::rig::azure::Azure,
        gce: crate::clouds::rig::google::Google,
        openstack: crate::clouds::rig::openstack::OpenStack
    ],
    [nothing_is_shared_until_the_trial_has_passed, a_killed_trials_machine_is_removed_by_the_next]
);

fn nothing_is_shared_until_the_trial_has_passed<C: Cloud>() {
    let (cloud, sample) = (C::new(), sample(3));
    let publish = || {
        let mut command = cloud.publish(&sample);
        command.arg("--test").args(C::SHARE).args(C::TRIAL);
        command
    };
    for (behaviour, limit, sign) in [
        (Behaviour::Fails, "5m", "the runtime does not answer: no socket"),
        (Behaviour::Panics, "5m", "the kernel panicked"),
        (Behaviour::StaysSilent, "1s", "no verdict in 1 s; its console ends with"),
    ] {
        cloud.behave(behaviour);
        publish().args(["--test-timeout", limit]).fails(1, &["has failed its trial", sign]);
        assert!(
            !cloud.is_shared(&cloud.images()[0])
                && cloud.pointee().is_none()
                && (cloud.machines().0, cloud.leftovers()) == (0, 0)
        );
    }

    cloud.behave(Behaviour::Passes);
    let id = text(&place(&mut publish(), 0)["id"]);
    assert!(cloud.is_shared(&id) && cloud.pointee() == Some(id));
    assert_eq!(place(&mut publish(), 0)["state"], "present");
    assert_eq!((cloud.machines(), cloud.leftovers()), ((0, 4), 0));
    assert_eq!(place(&mut cloud.verb("list"), 0)["images"][0]["tested"], true);
}

fn a_killed_trials_machine_is_removed_by_the_next<C: Cloud>() {
    let cloud = C::new();
    let published = place(&mut cloud.publish(&sample(3)), 0);
    let test = |image: &str| {
        let mut command = cloud.verb("test");
        command.arg(image).args(C::TRIAL);
        command
    };
    let (id, name) = (text(&published["id"]), text(&published["name"]));
    test("unknown").fails(2, &["kbake has published no image"]);
    test(&name).arg("--dry-run").succeeds();
    assert_eq!(cloud.machines(), (0, 0));

    cloud.behave(Behaviour::StaysSilent);
    kill_when(&mut test(&name), || cloud.machines().0 == 1);
    cloud.occupy(&id);
    let with_the_users_own = cloud.machines().0;
    cloud.behave(Behaviour::Passes);
    assert_eq!(result(&mut test(&id), 0)["image"], id);
    assert_eq!(cloud.machines(), (with_the_users_own - 1, 2));
}

#[test]
fn azure_blames_the_image_only_if_the_guests_provisioning_has_failed() {
    use crate::clouds::rig::azure::Azure;

    let cloud = Azure::new();
    let id = text(&place(&mut cloud.publish(&sample(3)), 0)["id"]);
    for (code, verdict, is_blamed) in [
        ("AllocationFailed", "cannot complete the trial", false),
        ("OSProvisioningTimedOut", "has failed its trial", true),
    ] {
        cloud.0.state().machines.failure = Some(code);
        cloud.verb("test").arg(&id).args(Azure::TRIAL).fails(1, &[code, verdict]);
        assert_eq!(place(&mut cloud.verb("list"), 0)["images"][0]["failed_trial"], is_blamed);
    }
}
