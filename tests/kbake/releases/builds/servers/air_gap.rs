//! A build's whole way: staging, production, a folder, a site behind an air gap, and back.

use std::process::Command;

use serde_json::Value;

use crate::images::rig::tiny::Tiny;
use crate::manual::diff;
use crate::releases::builds::rig::Team;
use crate::releases::pod;
use crate::support::{Run, result};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::registry::{Registry, crane};

fn to(minio: &Minio) -> impl Fn(&mut Command) + use<> {
    let host = minio.host.clone();
    move |command| {
        point_at(command, &host);
    }
}

#[test]
fn a_build_is_promoted_carried_across_and_rolled_back_without_its_checkout() {
    let (tiny, minio) = (Tiny::new(), Minio::start());
    let [upstream, staging, production, site] = [(); 4].map(|()| Registry::start());
    let addons = format!("[[addons]]\npath = 'app.yaml'\nregistry = '{}/k8s'", staging.host);
    let team = Team::with_image(&tiny, "s3://bucket/staging", &addons).connected(to(&minio));
    team.project.edit("[[image]]", "sign-key = 'ours.pem'\n[[image]]");
    team.make_key("ours");
    team.write("app.yaml", pod(&upstream.image("app:1")));
    let config = |store: &str, from: &Registry, registry: &Registry| {
        format!(
            "key = 'ours.pub'\n[[addons]]\nmap = '{}/k8s={}/own'
             [upload]\ndestination = 's3://bucket/{store}'\nmarker = 'stable.txt'",
            from.host, registry.host
        )
    };
    let [to_production, to_site] =
        [config("production", &staging, &production), config("site", &staging, &site)];
    // Both builds name the tag `app:1`, which has moved upstream between them.
    let [(old, old_app), (new, new_app)] = [1, 2].map(|number| {
        let (folder, app) =
            (team.path(&number.to_string()), upstream.seed_index("app:1", (number, 1 << 16)));
        diff::image(&folder, "v1.32.3", &[&format!("a {number} all installed")], ":", "");
        (team.release_image(&folder, &Value::Null), app)
    });
    let signature = format!("app:{}.sig", new_app.replace(':', "-"));
    let signature_digest = staging.seed(&format!("k8s/{signature}"), &[(9, 100)]);
    let public_key = team.read("ours.pub");
    let team = team.without_checkout();
    drop((tiny, upstream));
    for (name, text) in
        [("ours.pub", &public_key), ("production.toml", &to_production), ("site.toml", &to_site)]
    {
        team.write(name, text);
    }

    // Without a registry of its own, production would run whatever staging's tag holds.
    team.builds(&format!("promote s3://bucket/staging {old} --to s3://bucket/production"))
        .fails(1, &["app:1 now holds", "`registry`"]);
    for (build, app) in [(&old, &old_app), (&new, &new_app)] {
        let promote = format!("promote s3://bucket/staging {build} --config production.toml");
        team.builds(&promote).arg("--dry-run").succeeds();
        assert_eq!(minio.get(&format!("production/v1.32.3/{build}/files/notes")), None);
        team.builds(&promote).succeeds();
        assert_eq!(production.verified_digest("own/app:1"), *app);
        team.builds("check s3://bucket/production --key ours.pub").succeeds();
        team.builds("promote s3://bucket/production stable.txt --to usb --key ours.pub").succeeds();
    }
    let names =
        ["release.json", "release.json.sigstore.json", "images/tiny/disk.raw", "addons/app.yaml"];
    let originals = names.map(|name| minio.get(&format!("staging/v1.32.3/{new}/{name}")).unwrap());
    let staging_host = staging.host.clone();
    drop((minio, staging, production));

    let minio = Minio::start();
    let team = team.connected(to(&minio));
    team.builds("check usb --key ours.pub").succeeds();
    let arrive = |build| team.builds(&format!("promote usb {build} --config site.toml"));
    arrive(&old).succeeds();
    let blob = format!("usb/v1.32.3/{new}/containers/blobs/sha256");
    team.shell(&format!("cp -a {blob} blobs; cd {blob}; printf X | dd of=$(ls -S | head -1) conv=notrunc status=none"));
    assert_eq!(team.faults("usb"), [format!("failed container {staging_host}/k8s/app:1")]);
    arrive(&new).fails(1, &["is damaged"]);
    assert_eq!(minio.text("site/v1.32.3/build.txt").unwrap(), old);
    assert_eq!(site.verified_digest("own/app:1"), old_app);

    team.shell(&format!("cp -a blobs/. {blob}"));
    arrive(&new).succeeds();
    for (name, bytes) in names.iter().zip(&originals) {
        minio.assert_holds(&format!("site/v1.32.3/{new}/{name}"), bytes);
    }
    let manifest = pod(&site.image("own/app:1"));
    minio.assert_holds(&format!("site/v1.32.3/{new}/site/addons/app.yaml"), manifest.as_bytes());
    assert_eq!(site.verified_digest("own/app:1"), new_app);
    assert_eq!(site.verified_digest(&format!("own/{signature}")), signature_digest);

    let [before, after] =
        [&old, &new].map(|it| format!("s3://bucket/site/v1.32.3/{it}/images/tiny"));
    let difference = result(&mut team.kbake(&format!("diff {before} {after}")), 1);
    assert_eq!(
        [&difference["packages"][0]["before"], &difference["packages"][0]["after"]],
        ["1", "2"]
    );
    // This disk is no node's, so it fails the checks that come before a boot.
    assert_eq!(
        result(&mut team.kbake(&format!("verify {after}")), 1)["checks"][0]["stage"],
        "disk"
    );
    team.kbake(&format!("verify {after}-gpu")).fails(2, &["its images are", "images/tiny"]);

    team.shell("rm -r usb site.toml");
    let back = format!("promote s3://bucket/site {old} --to s3://bucket/site --key ours.pub");
    team.builds(&back).fails(1, &["--rollback"]);
    team.builds(&back).arg("--rollback").succeeds();
    assert_eq!(minio.text("site/v1.32.3/build.txt").unwrap(), old);
    assert_eq!(site.verified_digest("own/app:1"), old_app);
    team.builds("check s3://bucket/site --key ours.pub").succeeds();
    assert_eq!(
        team.faults(&format!("s3://bucket/site {new}")),
        [format!("changed container {}", site.image("own/app:1"))]
    );
}

#[test]
fn each_region_keeps_its_own_and_no_foreign_tag_is_replaced() {
    let [upstream, staging, site] = [(); 3].map(|()| Registry::start());
    let app = upstream.seed("app:1", &[(1, 100)]);
    let addons = format!(
        "[[addons]]\npath = 'app.yaml'\nregion = ['east', 'west']\nregistry = '{}/{{region}}'",
        staging.host
    );
    let team = Team::new("staging", &addons);
    team.write("app.yaml", pod(&upstream.image("app:1")));
    let build = team.release("one");
    let promote = |region: &str, prefix: &str| {
        let map = format!("{}/{{region}}={}/{prefix}-{{region}}", staging.host, site.host);
        let table = format!("[[addons]]\nregion = {region}\nmap = '{map}'");
        team.write("site.toml", format!("{table}\n[upload]\ndestination = 'site'"));
        team.builds("promote staging stable.txt --config site.toml")
    };
    let manifest = |region| format!("site/v1.32.3/{build}/site/addons/{region}/app.yaml");

    promote("'north'", "a").fails(2, &["the region north", "east, west"]);
    let foreign = site.seed("a-west/app:1", &[(2, 100)]);
    promote("['east', 'west']", "a").fails(1, &["someone else's image", "--force"]);
    assert!(site.verified_digest("a-west/app:1") == foreign && !site.has("a-east/app:1"));
    promote("['east', 'west']", "a").arg("--force").succeeds();
    for region in ["east", "west"] {
        assert_eq!(site.verified_digest(&format!("a-{region}/app:1")), app);
        assert_eq!(team.read(&manifest(region)), pod(&site.image(&format!("a-{region}/app:1"))));
    }

    promote("'east'", "b").succeeds();
    assert_eq!(team.read(&manifest("east")), pod(&site.image("b-east/app:1")));
    assert!(!team.path(&manifest("west")).exists());
    team.builds("check site").succeeds();

    team.shell("cp -r staging lost; sed -i s/east.app:1/gone:1/ lost/*/*/release.json");
    team.builds("promote lost stable.txt --to lost").fails(1, &["is no longer in its registry"]);

    // promotion.json is not signed, so it cannot swap an image for another.
    crane()
        .args(["copy", &site.image(&format!("a-west/app@{foreign}")), &site.image("b-east/app:1")])
        .succeeds();
    team.shell(&format!("sed -i s/{app}/{foreign}/ site/*/*/promotion.json"));
    team.builds("check site").fails(1, &["it lists other container images"]);
}

#[test]
fn hyperkubes_version_tag_moves_with_the_build() {
    let [staging, site] = [(); 2].map(|()| Registry::start());
    let team = Team::new("staging", "");
    let [(old, old_image), (new, new_image)] = [1, 2].map(|number| {
        team.write("notes", number.to_string());
        team.kbake("release --update=all --plan").succeeds();
        team.kbake("release --only=files").succeeds();
        // Add the image to a receipt as its job would, which spares the test its bake.
        let build = team.project.build();
        let (name, path) = (format!("k8s/hyperkube:v1.32.3-{build}"), format!("staging/v1.32.3/{build}/receipts/files.json"));
        let (digest, mut receipt) = (staging.seed(&name, &[(number, 100)]), team.project.json(&path));
        receipt["outputs"]["containers"] = serde_json::json!([
            { "name": staging.image(&name), "digest": digest, "pointer": staging.image("k8s/hyperkube:v1.32.3") }
        ]);
        team.write(&path, receipt.to_string());
        team.kbake("release --only=finish").succeeds();
        (build, digest)
    });
    let tags = || {
        [
            staging.verified_digest("k8s/hyperkube:v1.32.3"),
            site.verified_digest("own/hyperkube:v1.32.3"),
        ]
    };

    team.write(
        "site.toml",
        format!("[hyperkube]\npush = '{}/own'\n[upload]\ndestination = 'site'", site.host),
    );
    team.builds(&format!("promote staging {old} --config site.toml")).succeeds();
    assert_eq!(tags(), [&*new_image, &*old_image]);
    team.builds(&format!("promote staging {new} --config site.toml")).succeeds();
    team.builds(&format!("promote staging {old} --to staging --rollback")).succeeds();
    assert_eq!(tags(), [&*old_image, &*new_image]);
}

#[test]
fn an_older_version_does_not_take_a_tag_from_a_newer_current_build() {
    let [upstream, staging, site] = [(); 3].map(|()| Registry::start());
    let addons = format!("[[addons]]\npath = 'app.yaml'\nregistry = '{}'", staging.host);
    let team = Team::new("staging", &addons);
    team.write("app.yaml", pod(&upstream.image("app:1")));
    upstream.seed("app:1", &[(1, 100)]);
    team.release("one");
    let newer_app = upstream.seed("app:1", &[(2, 100)]);
    team.project.edit("v1.32.3", "v1.33.0");
    let newer = team.release("two");

    let file = format!("[[addons]]\nregistry = '{}'\n[upload]\ndestination = 'site'", site.host);
    team.write("site.toml", file);
    team.builds("promote staging v1.33.0 --config site.toml").succeeds();
    team.builds("promote staging v1.32.3 --config site.toml").fails(1, &[&newer, "--rollback"]);
    assert_eq!(site.verified_digest("app:1"), newer_app);
}
