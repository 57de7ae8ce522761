//! Which of a gallery's versions is `latest` in each region, and which of them pruning spares.

use serde_json::{Value, json};

use crate::clouds::rig::arm::GROUP;
use crate::clouds::rig::azure::Azure;
use crate::clouds::rig::{Cloud, place, prune_all, publish_sample, sample};
use crate::support::Run;

const DEFINITION: &str = "kbake-v1.32-trixie-amd64";
const READER: &str = "acdd72a7-3385-48ef-bd42-f606fba81ae7";

fn edit_properties(cloud: &Azure, id: &str, edit: impl FnOnce(&mut Value)) {
    edit(&mut cloud.0.state().resources.get_mut(id).unwrap()["properties"]);
}

#[test]
fn each_regions_latest_is_spared() {
    let cloud = Azure::new();
    let [unused, in_america, held_back] =
        [1, 2, 3].map(|patch| publish_sample(&cloud, patch, &["--region=westus2"]));
    edit_properties(&cloud, &held_back, |properties| {
        properties["publishingProfile"]["targetRegions"][1]["excludeFromLatest"] = true.into();
    });
    let in_europe = publish_sample(&cloud, 4, &[]);
    assert_eq!(cloud.latest_in("West US 2").as_ref(), Some(&in_america));
    assert_eq!(place(&mut cloud.publish(&sample(4)), 0)["state"], "present");

    let reasons = prune_all(&cloud, &[]);
    assert_eq!(reasons[&in_america], format!("named by {DEFINITION}/latest in westus2"));
    assert!(reasons.contains_key(&unused));
    assert_eq!(cloud.images(), [in_america, in_europe]);
}

#[test]
fn a_rollback_reaches_every_region_that_has_the_newer_version() {
    let cloud = Azure::new();
    let older = publish_sample(&cloud, 1, &[]);
    publish_sample(&cloud, 2, &["--region=westus2"]);
    publish_sample(&cloud, 1, &["--rollback"]);
    for region in ["West Europe", "West US 2"] {
        assert_eq!(cloud.latest_in(region).as_ref(), Some(&older), "{region}");
    }
}

#[test]
fn a_version_is_spared_by_whichever_kind_of_id_a_machine_has() {
    let cloud = Azure::new();
    let ids = [1, 2, 3, 4, 5].map(|patch| publish_sample(&cloud, patch, &[]));
    let add = |path: &str, properties: Value| {
        let id = format!("{GROUP}/{path}");
        let resource =
            json!({ "id": id, "name": path.rsplit('/').next(), "properties": properties });
        cloud.0.state().resources.insert(id, resource);
    };
    let profile = |image: Value| json!({ "storageProfile": { "imageReference": image } });
    let shared = format!("/SharedGalleries/sub-NODES/Images/{DEFINITION}/Versions/132.1.0");
    add("virtualMachines/shared", profile(json!({ "sharedGalleryImageId": shared })));
    let community = format!("/CommunityGalleries/nodes-1f/Images/{DEFINITION}/Versions/latest");
    let latest = json!({ "communityGalleryImageId": community });
    add("virtualMachineScaleSets/pool", json!({ "virtualMachineProfile": profile(latest) }));
    let resolved = json!({ "communityGalleryImageId": community, "exactVersion": "132.2.0" });
    add("virtualMachineScaleSets/pool/virtualMachines/pool_0", profile(resolved));
    let pinned = profile(json!({ "id": ids[2] }));
    add("virtualMachineScaleSets/empty", json!({ "virtualMachineProfile": pinned }));

    // A reply that does not say what a machine runs is no proof that a version is unused.
    add("virtualMachines/odd", json!({}));
    let mut prune = cloud.verb("prune");
    prune.args(["--keep=0", "--older-than=0d", "--yes"]).fails(1, &["storageProfile"]);
    assert_eq!(cloud.images(), ids);

    add("virtualMachines/odd", json!({ "storageProfile": {} }));
    let reasons = prune_all(&cloud, &[]);
    let users = ["the machine shared", "the machine pool_0", "the scale set empty"];
    for (id, user) in ids.iter().zip(users) {
        assert_eq!(reasons[id], format!("named by {user}"));
    }
    assert!(!cloud.images().contains(&ids[3]));
}

#[test]
fn a_version_that_a_role_shares_or_may_share_is_spared() {
    let cloud = Azure::new();
    let [old, _] = [1, 2].map(|patch| publish_sample(&cloud, patch, &[]));
    let gallery = format!("{GROUP}/galleries/nodes");
    let group = "/subscriptions/sub/resourcegroups/images";
    for (scope, role) in [(&*gallery, "custom"), (&old, READER), (group, READER)] {
        cloud.0.state().roles = vec![(scope.to_owned(), role)];
        assert!(
            prune_all(&cloud, &[])[&old].starts_with("shared by a role on the gallery"),
            "{scope}"
        );
    }
    cloud.0.state().hides_roles = true;
    assert!(prune_all(&cloud, &[])[&old].starts_with("may be shared"));

    cloud.0.state().hides_roles = false;
    cloud.0.state().roles =
        vec![("/subscriptions/sub".into(), READER), (format!("{gallery}/images/kbake"), READER)];
    prune_all(&cloud, &[]);
    assert!(!cloud.images().contains(&old));
}

#[test]
fn the_number_of_a_soft_deleted_version_is_not_used_again() {
    let cloud = Azure::new();
    edit_properties(&cloud, &format!("{GROUP}/galleries/nodes"), |properties| {
        properties["softDeletePolicy"] = json!({ "isSoftDeleteEnabled": true });
    });
    publish_sample(&cloud, 3, &["--exclude-from-latest"]);
    prune_all(&cloud, &[]);
    cloud
        .publish(&sample(3))
        .arg("--image-version=132.3.0")
        .fails(1, &["soft delete", "--image-version"]);
    assert!(publish_sample(&cloud, 3, &[]).ends_with("/132.3.1"));
}

#[test]
fn a_rollback_excludes_a_version_that_is_only_a_regions_latest() {
    let cloud = Azure::new();
    let [_, newer] = [1, 2].map(|patch| publish_sample(&cloud, patch, &["--region=westus2"]));
    edit_properties(&cloud, &newer, |properties| {
        properties["publishingProfile"]["excludeFromLatest"] = true.into();
        properties["publishingProfile"]["targetRegions"][1]["excludeFromLatest"] = false.into();
    });
    cloud.publish(&sample(1)).fails(1, &["which is newer", "--rollback"]);
    assert_eq!(place(cloud.publish(&sample(1)).arg("--rollback"), 0)["state"], "updated");
    assert_eq!(place(&mut cloud.verb("list"), 0)["images"][0]["pointers"], json!([]));
}

#[test]
fn a_version_with_copies_of_kbakes_tags_is_neither_adopted_nor_pruned() {
    let cloud = Azure::new();
    let ours = publish_sample(&cloud, 3, &["--exclude-from-latest"]);
    let theirs = ours.replace("132.3.0", "1.0.0");
    let mut copy = cloud.0.state().resources[&ours].clone();
    (copy["id"], copy["name"]) = (json!(theirs), json!("1.0.0"));
    cloud.0.state().resources.insert(theirs.clone(), copy);
    cloud.0.state().resources.get_mut(&ours).unwrap()["tags"]["kbake:name"] =
        format!("{}/132.3.0", DEFINITION.to_uppercase()).into();

    prune_all(&cloud, &[]);
    assert_eq!(cloud.images(), [theirs]);
    assert_eq!(publish_sample(&cloud, 3, &[]), ours);
}
