//! What is particular to Azure: its credentials, its pages, and its definitions and versions.

use serde_json::json;

use crate::amis::rig::Sample;
use crate::clouds::rig::arm::GROUP;
use crate::clouds::rig::azure::{Azure, Azurite, KEY};
use crate::clouds::rig::{Bucket, Cloud, place, publish_sample, sample, text};
use crate::support::process::kill_when;
use crate::support::{Run, folder, write};
use crate::transfers::rig::proxy::{Action, Proxy};

const PLAIN: &str = "kbake-v1.32-trixie-amd64";

#[test]
fn a_container_takes_a_key_or_a_signature_and_neither_is_ever_shown() {
    let (bucket, files) = (Azurite::start(), folder());
    let file = write(files.path().join("file"), "text");
    let upload = |prefix, name: &str, value: &str| {
        let mut command = bucket.upload(&file, prefix);
        command
            .env_remove("AZURE_STORAGE_CONNECTION_STRING")
            .env("AZURE_STORAGE_ACCOUNT", "account")
            .env(name, value);
        command.env(
            "AZURE_STORAGE_SERVICE_ENDPOINT",
            format!("http://{}/account", bucket.store_host()),
        );
        command
    };
    let sign = format!(
        "print(generate_container_sas('account', 'releases', '{KEY}', permission='rwl', expiry='2999-01-01T00:00:00Z'))"
    );
    upload("signed", "AZURE_STORAGE_SAS_TOKEN", &format!("?{}", bucket.client(&sign).succeeds()))
        .succeeds();
    upload("keyed", "AZURE_STORAGE_KEY", KEY).succeeds();
    assert_eq!(bucket.names().len(), 4);
    for (name, value) in [
        ("AZURE_STORAGE_KEY", "hunter22"),
        ("AZURE_STORAGE_SAS_TOKEN", "sv=2021-12-02&sig=hunter22"),
    ] {
        assert!(!upload("wrong", name, value).fails(1, &["403"]).contains("hunter22"));
    }
}

#[test]
fn the_azure_cli_is_asked_for_a_token_once() {
    let (cloud, home) = (Azure::new(), folder());
    let token = json!({ "accessToken": crate::clouds::rig::arm::TOKEN, "expires_on": 4_102_444_800_u64, "tokenType": "Bearer" });
    write(home.path().join("az"), format!("#!/bin/sh\necho \"$@\" >>\"$0.log\"\necho '{token}'\n"));
    let mut list = cloud.verb("list");
    list.env_remove("AZURE_TOKEN_CREDENTIALS")
        .env("PATH", format!("{}:/bin", home.path().display()))
        .succeeds();
    let asked = fs_err::read_to_string(home.path().join("az.log")).unwrap();
    assert!(
        asked.lines().count() == 1
            && asked.contains("--subscription sub")
            && asked.contains(&format!("http://{}/.default", cloud.host())),
        "{asked}"
    );
    list.env("AZURE_CLIENT_SECRET", "hunter2").fails(2, &["AZURE_CLIENT_SECRET is set alone"]);
}

#[test]
fn only_pages_with_data_are_sent_and_none_twice_and_an_abandoned_upload_is_pruned() {
    let (cloud, sample) = (Azure::new(), sample(3));
    let kill_halfway = |sample| {
        let before = cloud.0.state().pages.len();
        let actions = [vec![Action::Pass; 2], vec![Action::busy(100); 9]].concat();
        let proxy = Proxy::scripted(&cloud.host(), |it| it.is("PUT", "comp=page"), actions);
        kill_when(&mut cloud.publish_through(&proxy.host, sample), || {
            cloud.0.state().pages.len() == before + 2
        });
    };
    kill_halfway(&sample);
    cloud.publish(&sample).succeeds();
    let lengths =
        Vec::from_iter(cloud.0.state().pages.iter().map(|(_, start, end)| end + 1 - start));
    // The sample's file system goes in one request, from its first page with data to its last.
    let disk = fs_err::read(sample.disk()).unwrap();
    let pages = || disk[512 << 10..768 << 10].chunks(512).map(|page| page != [0; 512]);
    let root_pages = pages().rposition(|has_data| has_data).unwrap() + 1
        - pages().position(|has_data| has_data).unwrap();
    let expected = 4096 + root_pages as u64 * 512 + 1024 + 512 + 512 + 512;
    assert_eq!((lengths.len(), lengths.iter().sum::<u64>()), (6, expected));

    kill_halfway(&self::sample(4));
    let prune = || cloud.verb("prune").args(["--keep=1", "--older-than=0d", "--yes"]).succeeds();
    assert!(prune().contains("may still be resumed"));
    let disk = text(&cloud.0.state().all("disks")[0]["id"]);
    cloud.0.state().resources.get_mut(&disk).unwrap()["properties"]["timeCreated"] =
        "2020-01-01T00:00:00Z".into();
    assert!(prune().contains("abandoned") && cloud.leftovers() == 0);
}

#[test]
fn versions_count_up_and_a_definition_must_suit_the_image() {
    let cloud = Azure::new();
    let name = |sample: &Sample, flags: &[&str]| {
        text(&place(cloud.publish(sample).args(flags), 0)["name"])
    };
    let rebaked = Sample::new(7, "v1.32.3", "2026-01-02T03:04:05Z");
    assert_eq!(name(&sample(3), &[]), "kbake-v1.32-trixie-amd64/132.3.0");
    assert_eq!(name(&rebaked, &["--exclude-from-latest"]), "kbake-v1.32-trixie-amd64/132.3.1");
    assert!(cloud.pointee().unwrap().ends_with("132.3.0"));
    assert_eq!(
        name(&rebaked, &["--definition=own", "--image-version=2.0.0", "--tag=team=a"]),
        "own/2.0.0"
    );
    cloud
        .publish(&sample(4))
        .args(["--definition=own", "--image-version=2.0.0"])
        .fails(1, &["is taken by"]);
    cloud.publish(&sample(4)).arg("--image-version=v1.32").fails(2, &["three numbers"]);
    cloud.publish(&sample(4)).arg("--region=mars").fails(1, &["no region \"mars\""]);
    cloud.publish(&sample(4)).arg("--test").fails(1, &["needs a subnet"]);

    let id = format!("{GROUP}/galleries/nodes/images/old");
    let old = json!({ "id": id, "name": "old", "location": "westeurope", "properties": { "provisioningState": "Succeeded", "osType": "Linux", "osState": "Generalized" } });
    cloud.0.state().resources.insert(id, old);
    cloud
        .publish(&sample(4))
        .arg("--definition=old")
        .fails(1, &["hyperVGeneration V1", "needs V2"]);
    assert_eq!((cloud.images().len(), cloud.leftovers()), (3, 0));
}

#[test]
fn an_image_with_secure_boot_is_staged_for_a_definition_with_trusted_launch() {
    let cloud = Azure::new();
    cloud.publish(&sample(2)).succeeds();
    let signed = sample(3).signed_for("amd64");
    cloud
        .publish(&signed)
        .arg(format!("--definition={PLAIN}"))
        .fails(1, &["the security type Standard"]);
    let published = place(cloud.publish(&signed).arg("--test").args(Azure::TRIAL), 0);
    assert_eq!(published["name"], format!("{PLAIN}-secureboot/132.3.0"));
    cloud
        .publish(&sample(4))
        .arg(format!("--definition={PLAIN}-secureboot"))
        .fails(1, &["cannot boot an image without Secure Boot", "--definition"]);
    // One run is cut off after the staging, and the next goes on from there.
    let (arm64, refusal) = (sample(3).signed_for("arm64"), vec![Action::busy(100); 9]);
    let proxy = Proxy::scripted(&cloud.host(), |it| it.is("PUT", "/versions/132"), refusal);
    kill_when(&mut cloud.publish_through(&proxy.host, &arm64), || cloud.leftovers() == 4);
    cloud.publish(&arm64).arg("--test").args(Azure::TRIAL).succeeds();

    let definitions = cloud.0.state().all("images");
    let told = definitions.iter().map(|it| {
        [&it["properties"]["architecture"], &it["properties"]["features"][0]["name"]]
            .map(text)
            .join(" ")
    });
    assert_eq!(
        Vec::from_iter(told),
        ["x64 DiskControllerTypes", "x64 SecurityType", "Arm64 SecurityType"]
    );
    assert_eq!((cloud.leftovers(), cloud.machines()), (0, (0, 2)));
}

#[test]
fn a_trusted_launch_definition_with_the_plain_name_stays_in_use() {
    // kbake 0.2.0 created such a definition for a signed image, and let unsigned ones into it.
    let cloud = Azure::new();
    let unsigned = publish_sample(&cloud, 2, &[]);
    let security = json!({ "name": "SecurityType", "value": "TrustedLaunchSupported" });
    let id = format!("{GROUP}/galleries/nodes/images/{PLAIN}");
    cloud.0.state().resources.get_mut(&id).unwrap()["properties"]["features"] = json!([security]);
    assert_eq!(publish_sample(&cloud, 2, &[]), unsigned);

    let signed = place(&mut cloud.publish(&sample(3).signed_for("amd64")), 0);
    assert_eq!(signed["name"], format!("{PLAIN}/132.3.0"));
    cloud.publish(&sample(2)).arg("--rollback").fails(1, &["without Secure Boot"]);
    assert_eq!(cloud.pointee(), Some(text(&signed["id"])));
}

#[test]
fn a_small_disk_is_enlarged_and_is_sent_even_if_its_pages_cannot_be_listed() {
    let (cloud, home) = (Azure::new(), folder());
    cloud.0.state().lacks_page_list = true;
    cloud.fetch_disk(&publish_sample(&cloud, 3, &[]), home.path());
    assert_eq!(fs_err::metadata(home.path().join("disk.raw")).unwrap().len(), 8 << 30);
}

#[test]
fn the_trials_subnet_and_size_are_checked_before_the_upload() {
    let cloud = Azure::new();
    let publish = |sample: &Sample| {
        let mut command = cloud.publish(sample);
        command.args(["--test", "--dry-run"]);
        command
    };
    let (amd64, arm64) = (sample(3), sample(3).signed_for("arm64"));
    for other in ["/one/subnets/none", "/none/subnets/two"] {
        let subnet = Azure::TRIAL[0].replace("/one/subnets/two", other);
        publish(&amd64).arg(subnet).fails(1, &["there is no subnet", "--subnet"]);
    }
    for (sample, size, problem) in [
        (&amd64, "Standard_X", "not available"),
        (&amd64, "Standard_M8ms", "not available"),
        (&amd64, "Standard_D2ps_v6", "another architecture"),
        (&arm64, "Standard_D2ps_v5", "no Trusted Launch"),
    ] {
        publish(sample)
            .args(Azure::TRIAL)
            .args(["--vm-size", size])
            .fails(1, &[problem, "--vm-size"]);
    }
}
