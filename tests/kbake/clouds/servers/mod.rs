//! Small files and disks, sent to the clouds on loopback.

mod azure;
mod azure_versions;
mod builds;
mod clouds_yaml;
mod google;
mod images;
mod openstack;
mod released;
mod safety;
mod store_quirks;
mod stores;
mod trials;

use serde_json::json;

use super::rig::server::check_requests;

#[test]
fn the_api_descriptions_find_fault_with_wrong_requests() {
    let disk = format!("{}/disks/one?api-version=1", super::rig::arm::GROUP);
    let image = "/compute/v1/projects/p/global/images";
    for (api, method, target, body, fault) in [
        (
            "google",
            "POST",
            image,
            json!({ "architecture": "AMD64" }),
            "body.architecture cannot be",
        ),
        ("google", "POST", image, json!({ "name": "v1.32" }), "body.name does not match"),
        ("google", "PUT", image, json!(null), "no such call"),
        (
            "azure",
            "PUT",
            &disk,
            json!({ "location": "a", "properties": { "size": 1 } }),
            "creationData is missing",
        ),
        (
            "azure",
            "PUT",
            &disk,
            json!({ "location": "a", "sku": { "name": "Slow" } }),
            "body.sku.name cannot be",
        ),
        (
            "nova",
            "POST",
            "/v2.1/servers",
            json!({ "server": { "name": "a", "flavorRef": "1", "tags": [] } }),
            "'tags'",
        ),
    ] {
        let output = check_requests(
            api,
            &json!([{ "method": method, "target": target, "body": body }]).to_string(),
        );
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(!output.status.success() && said.contains(fault), "{said}");
    }
}
