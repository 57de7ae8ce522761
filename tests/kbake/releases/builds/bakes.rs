//! A real build crosses an air gap, and forms a cluster from what has arrived.

use std::process::Command;

use super::rig::Team;
use crate::clusters::rig::Chain;
use crate::images::bakes::turn;
use crate::releases::{list, text};
use crate::support::{Run, result};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::registry::Registry;

#[test]
#[ignore = "test-full"]
fn what_arrives_behind_an_air_gap_forms_a_cluster() {
    let (_turn, chain, minio) = (turn(), Chain::new("kubernetes"), Minio::start());
    let [upstream, staging, site] = [(); 3].map(|()| Registry::start());
    let to = |host: String| {
        move |command: &mut Command| {
            point_at(command, &host);
        }
    };
    // A registry on loopback stands in for the public ones.
    chain.write("app.yaml", include_str!("../../clusters/app.yaml"));
    let mut seed = chain.kbake(&["mirror", "app.yaml", "--registry", &upstream.host]);
    seed.arg("--from-archive").arg(chain.upstream()).arg("--kubernetes").arg(chain.kubernetes());
    let seeded = result(&mut seed, 0);
    let images = Vec::from_iter(list(&seeded["images"]).map(|it| text(&it["destination"])));

    let tables = format!(
        "[[image]]\nverify = false\nno-source = true\nformat = 'raw.zst'
         [[addons]]\npath = 'app.yaml'\nregistry = '{}/k8s'\nimage = {images:?}",
        staging.host
    );
    let team = Team::new("s3://bucket/staging", &tables).connected(to(minio.host.clone()));
    let top = format!("{:?}\nsign-key = 'ours.pem'", chain.kubernetes());
    team.project.edit("'v1.32.3'", &top);
    team.make_key("ours");
    team.write(
        "app.yaml",
        chain.kbake(&["addons", "app.yaml", "--registry", &upstream.host]).succeeds(),
    );
    let build = team.release("notes");
    let (public_key, team) = (team.read("ours.pub"), team.without_checkout());
    team.write("ours.pub", public_key);
    team.builds("promote s3://bucket/staging stable.txt --to usb --key ours.pub").succeeds();
    drop((minio, upstream, staging));

    let minio = Minio::start();
    let team = team.connected(to(minio.host.clone()));
    let file =
        format!("[[addons]]\nregistry = '{}'\n[upload]\ndestination = 's3://bucket'", site.host);
    team.write("site.toml", file);
    team.builds(&format!("promote usb {build} --config site.toml --key ours.pub")).succeeds();
    team.shell("rm -r usb");

    // The guests have no network, so they get the site's images in an archive.
    let checked = result(&mut team.builds("check s3://bucket --key ours.pub"), 0);
    let containers = list(&checked["builds"][0]["checks"]).filter(|it| it["kind"] == "container");
    let mut fetch = team.kbake("mirror --to-archive arrived");
    fetch.args(containers.map(|it| format!("--image={}", text(&it["name"])))).succeeds();
    let folder = format!("{}/{build}", text(&checked["builds"][0]["version"]));
    let manifest = minio.text(&format!("{folder}/site/addons/app.yaml")).unwrap();
    assert!(manifest.contains(&site.host), "{manifest}");
    team.write("app.yaml", manifest);

    let verify = format!(
        "verify s3://bucket/{folder}/images/trixie --cluster --addon app.yaml --images arrived"
    );
    let verdict = result(&mut team.kbake(&verify), 0);
    let is_app = |name: &str| name == "every workload of app.yaml is available";
    assert!(list(&verdict["checks"]).any(|check| is_app(text(&check["name"]))), "{verdict}");
}
