//! What `kbake builds` promises of every store and every cloud.

use serde_json::Value;

use crate::amis::rig::Sample;
use crate::clouds::rig::{Bucket, Cloud, for_each_cloud};
use crate::images::rig::tiny::Tiny;
use crate::releases::builds::rig::Team;
use crate::support::{Run, result};
use crate::transfers::rig::{MIB, noise};

for_each_cloud!(
    [
        azurite: crate::clouds::rig::azure::Azurite,
        google_storage: crate::clouds::rig::google::Google,
        swift: crate::clouds::rig::openstack::OpenStack
    ],
    [builds_are_promoted_checked_and_pruned]
);

for_each_cloud!(
    [
        azure: crate::clouds::rig::azure::Azure,
        gce: crate::clouds::rig::google::Google,
        glance: crate::clouds::rig::openstack::OpenStack
    ],
    [an_image_is_imported_and_its_pointer_follows_a_rollback]
);

fn builds_are_promoted_checked_and_pruned<B: Bucket>() {
    let bucket = B::start();
    let [staging, live] = ["staging", "live"].map(|prefix| format!("{}/{prefix}", bucket.url()));
    let team = Team::new(&staging, "")
        .connected(|command| bucket.point_at_store(command, &bucket.store_host()));
    let large = noise(1, 9 * MIB);
    let (old, new) = (team.release(&large), team.release("two"));
    let size = result(&mut team.builds(&format!("list {staging}")), 0)["builds"][1]["size"].take();
    assert_eq!(size.as_u64().unwrap() as usize / MIB, 9);

    team.builds(&format!("promote {staging} {old} --to {live}")).succeeds();
    let key = format!("v1.32.3/{old}/files/notes");
    assert!(bucket.read(&format!("live/{key}")) == large);
    team.builds(&format!("check {live}")).succeeds();

    team.builds(&format!("prune {staging} --keep 0 --older-than 1h --yes")).succeeds();
    assert_eq!(team.states(&staging, 0), [format!("{new} current"), format!("{old} finished")]);
    team.builds(&format!("prune {staging} --keep 0 --older-than 0d --yes")).succeeds();
    let is_left = |name: &&String| name.starts_with(&format!("staging/v1.32.3/{old}"));
    assert_eq!(bucket.names().iter().find(is_left), None);

    team.kbake(&format!("upload notes {live}/v1.32.3/{old}/files --force")).succeeds();
    assert_eq!(
        team.faults(&live),
        [format!("changed file {key}"), format!("changed checksum {key}.sha256")]
    );
}

fn an_image_is_imported_and_its_pointer_follows_a_rollback<C: Cloud>() {
    let (tiny, cloud) = (Tiny::new(), C::new());
    let team = Team::with_image(&tiny, "staging", "")
        .connected(|command| cloud.point(command, &cloud.host()));
    let definition = (C::NAME == "azure").then_some("--definition={name}");
    let keys = C::PLACE.iter().chain(C::PUBLISH).copied().chain(definition).map(|flag| {
        let (key, value) = flag.trim_start_matches('-').split_once('=').unwrap();
        format!("{key} = {value:?}\n")
    });
    let file = format!("[{}]\n{}[upload]\ndestination = 'live'", C::NAME, String::from_iter(keys));
    team.write("live.toml", file);
    let [(old, old_image), (_, new_image)] = [1, 2].map(|day| {
        let sample = Sample::new(day, "v1.32.3", &format!("2026-01-0{day}T00:00:00Z"));
        let build = team.release_image(sample.folder(), &Value::Null);
        let promoted = result(&mut team.builds("promote staging stable.txt --config live.toml"), 0);
        assert_eq!(promoted["images"][0]["imported"], true);
        (build, cloud.pointee().unwrap())
    });
    assert_ne!(old_image, new_image);

    let checked = result(&mut team.builds("check live"), 0);
    let last = checked["builds"][0]["checks"].as_array().unwrap().last().unwrap();
    assert_eq!([&last["kind"], &last["state"]], ["machine-image", "ok"]);
    team.builds(&format!("promote live {old} --to live --rollback")).succeeds();
    assert_eq!(cloud.pointee().unwrap(), old_image);
}
