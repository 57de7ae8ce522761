//! What `publish`, `list` and `prune` promise in every cloud.

use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use crate::amis::rig::Sample;
use crate::clouds::rig::{Cloud, for_each_cloud, lose_each_reply_once, place, sample, text};
use crate::support::process::{Daemon, wait_for};
use crate::support::{Run, folder};
use crate::transfers::rig::proxy::{Action, Harm, Proxy};

for_each_cloud!(
    [
        azure: crate::clouds::rig::azure::Azure,
        gce: crate::clouds::rig::google::Google,
        openstack: crate::clouds::rig::openstack::OpenStack
    ],
    [
        an_image_is_published_once_and_a_dry_run_changes_nothing,
        the_pointer_moves_back_only_when_asked,
        lost_replies_and_a_damaged_body_make_one_sound_image,
        a_run_that_is_killed_at_any_change_is_finished_by_the_next,
        pruning_spares_the_newest_and_what_is_in_use,
    ]
);

/// The cloud has one image, which holds the sample's disk and is shared and pointed at.
#[track_caller]
fn assert_published(cloud: &impl Cloud, sample: &Sample) {
    let (images, folder) = (cloud.images(), folder());
    assert_eq!((images.len(), cloud.leftovers()), (1, 0), "{images:?}");
    assert!(cloud.is_shared(&images[0]) && cloud.pointee().as_ref() == images.first());
    cloud.fetch_disk(&images[0], folder.path());
    let disk = fs_err::read(sample.disk()).unwrap();
    let mut fetched = vec![0; disk.len()];
    std::fs::File::open(folder.path().join("disk.raw"))
        .unwrap()
        .read_exact_at(&mut fetched, 0)
        .unwrap();
    assert!(fetched == disk);
}

fn an_image_is_published_once_and_a_dry_run_changes_nothing<C: Cloud>() {
    let (cloud, sample) = (C::new(), sample(3));
    let proxy = Proxy::watching(&cloud.host());
    let changes = || proxy.requests(|it| it.method != "GET" && it.status < Some(400)).len();
    let publish =
        |flags: &[&str]| place(cloud.publish_through(&proxy.host, &sample).args(flags), 0);
    assert_eq!((&publish(&["--dry-run"])["state"], changes()), (&"to-upload".into(), 0));

    let first = publish(&[]);
    assert!(first["state"] == "uploaded" && !cloud.is_shared(&text(&first["id"])));
    assert_eq!(publish(&[C::SHARE[0], "--dry-run"])["state"], "to-update");
    assert_eq!(publish(C::SHARE)["state"], "updated");
    assert_published(&cloud, &sample);

    // A rerun does not even need the disk.
    fs_err::remove_file(sample.disk()).unwrap();
    let before = changes();
    assert_eq!((&publish(C::SHARE)["state"], changes()), (&"present".into(), before));
    assert!(sample.json(&format!("{}.json", C::NAME)).to_string().contains(&text(&first["id"])));
    let listed = &place(&mut cloud.verb("list"), 0)["images"][0];
    assert_eq!([&listed["id"], &listed["pointers"][0]], [&first["id"], &first["pointer"]]);
    assert_eq!(listed["digest"], sample.json("image.json")["disk"]["digest"]);

    let changed = self::sample(4);
    std::fs::File::options()
        .write(true)
        .open(changed.disk())
        .unwrap()
        .write_all_at(b"booted", 9)
        .unwrap();
    cloud.publish(&changed).fails(2, &["does not match the digest in image.json"]);
    assert_eq!((cloud.images().len(), cloud.leftovers()), (1, 0));
}

fn the_pointer_moves_back_only_when_asked<C: Cloud>() {
    let (cloud, [older, newer]) = (C::new(), [9, 10].map(sample));
    let ids = [&older, &newer].map(|sample| text(&place(&mut cloud.publish(sample), 0)["id"]));
    assert_eq!(cloud.pointee().as_ref(), Some(&ids[1]));

    cloud.publish(&sample(8)).fails(1, &["which is newer: Kubernetes v1.32.10", "--rollback"]);
    assert_eq!((cloud.images().len(), cloud.pointee().as_ref()), (2, Some(&ids[1])));
    cloud.publish(&older).arg("--rollback").succeeds();
    assert_eq!(cloud.pointee().as_ref(), Some(&ids[0]));
    cloud.publish(&newer).succeeds();
    assert_eq!(cloud.pointee().as_ref(), Some(&ids[1]));
}

fn lost_replies_and_a_damaged_body_make_one_sound_image<C: Cloud>() {
    let (cloud, sample) = (C::new(), sample(3));
    let (mut damage, mut lose) = (Some(Action::Upstream(Harm::Corrupt)), lose_each_reply_once());
    let proxy = Proxy::start(&cloud.host(), move |request| {
        damage.take_if(|_| request.size() >= 4096).unwrap_or_else(|| lose(request))
    });
    cloud.publish_through(&proxy.host, &sample).args(C::SHARE).succeeds();
    assert_published(&cloud, &sample);
    assert!(proxy.requests(|it| it.size() >= 4096).len() >= 2);
}

fn a_run_that_is_killed_at_any_change_is_finished_by_the_next<C: Cloud>() {
    let (cloud, sample) = (C::new(), sample(3));
    // Each run may make one change more than the last, and is killed when it tries another.
    for allowed in 1.. {
        let ((sender, reached), mut changes) = (mpsc::channel(), 0);
        let proxy = Proxy::start(&cloud.host(), move |request| {
            changes += usize::from(request.method != "GET");
            if changes <= allowed {
                return Action::Pass;
            }
            _ = sender.send(());
            Action::busy(100)
        });
        let mut run = Daemon::start(
            cloud.publish_through(&proxy.host, &sample).args(C::SHARE),
            &sample.folder().join("log"),
        );
        wait_for("the run", 300, || {
            reached.try_recv().is_ok() || run.child().try_wait().unwrap().is_some()
        });
        if let Some(status) = run.child().try_wait().unwrap() {
            assert!(status.success() && allowed > 2);
            break;
        }
        assert!(cloud.pointee().is_none_or(|id| cloud.is_shared(&id)), "the pointer moves last");
    }
    assert_published(&cloud, &sample);
}

fn pruning_spares_the_newest_and_what_is_in_use<C: Cloud>() {
    let cloud = C::new();
    let publish = |patch| text(&place(cloud.publish(&sample(patch)).arg("--rollback"), 0)["id"]);
    let [unused, occupied, newest, pointee] = [1, 2, 4, 3].map(publish);
    cloud.occupy(&occupied);
    let prune = |age: &str| {
        let mut command = cloud.verb("prune");
        command.args(["--keep=1", "--older-than", age]);
        command
    };
    prune("1d").arg("--yes").succeeds();
    assert!(prune("0d").succeeds().contains("to remove"));
    assert_eq!(cloud.images().len(), 4);

    let items = place(prune("0d").arg("--yes"), 0)["items"].take();
    let why = |id: &str| {
        text(&items.as_array().unwrap().iter().find(|it| it["id"] == id).unwrap()["reason"])
    };
    assert!(
        why(&occupied).ends_with("own")
            && why(&pointee).starts_with("named by")
            && why(&newest) == "among the newest 1",
        "{items}"
    );
    assert!(cloud.images().len() == 3 && !cloud.images().contains(&unused));
    // What was pruned can come back.
    publish(1);
    assert_eq!(cloud.images().len(), 4);
}
