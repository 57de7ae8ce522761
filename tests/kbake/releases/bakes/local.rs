//! Releases into a folder.

use kbake_common::digest::Digest;
use serde_json::json;

use crate::images::bakes::turn;
use crate::images::rig::{containers, real_kubernetes, shell};
use crate::releases::signatures::NEW_KEY;
use crate::releases::{Project, ids, list, pod, states, text, tree};
use crate::support::{Run, result};
use crate::transfers::rig::registry::{Registry, crane};

const IMAGE: &str = "image-trixie-v1.32.3";

fn with_an_image(tables: &str) -> Project {
    Project::new(&format!(
        "kubernetes = {:?}
         [[image]]
         size = 'fit'
         format = 'raw.zst'
         [upload]
         destination = 'releases'
         marker = 'stable.txt'
         {tables}",
        real_kubernetes()
    ))
}

#[test]
fn an_image_is_baked_booted_twice_and_only_then_published() {
    let (_turn, project) = (turn(), with_an_image("[verify]\ntimeout = '1s'"));
    // The timeout of one second makes verify fail, as no guest boots that quickly.
    project.release(&[]).fails(1, &["failed verify, and was not published"]);
    assert_eq!(tree(&project.path("releases")).len(), 0);

    project.edit("'1s'", "'15m'");
    assert_eq!(states(&mut project.release(&[]), 0), [&format!("{IMAGE} done"), "finish done"]);
    let junit = project.read(&format!("out/release/verdicts/{IMAGE}.xml"));
    assert!(
        junit.contains(r#"failures="0""#) && junit.contains("it is the same machine"),
        "{junit}"
    );
    let image = &project.json("out/release/release.json")["images"][0];
    let disk = project.path("releases").join(text(&image["disk"]));
    let script = "test ! -e disk.raw; sha256sum --quiet -c SHA256SUMS; zstd -dc disk.raw.zst | openssl sha256 -r";
    let sum = shell(disk.parent().unwrap(), script);
    assert_eq!(
        (format!("sha256:{}", &sum[..64]).as_str(), &image["verified"]),
        (text(&image["digest"]), &true.into())
    );
    assert_eq!(project.read("releases/stable.txt").trim(), "v1.32.3");

    // A cluster that another disk has formed does not count for this one.
    project.edit("[verify]", "[verify]\ncluster = true");
    project.release(&["--plan", "--update=edits"]).succeeds();
    let outputs = json!({ "files": [], "containers": [], "clustered": [Digest::of("another")] });
    let receipt =
        json!({ "format": 1, "build": project.build(), "job": "cluster", "outputs": outputs });
    let folder = format!("releases/v1.32.3/{}", project.build());
    project.write(&format!("{folder}/receipts/cluster.json"), receipt.to_string());
    project.release(&["--only", IMAGE]).fails(1, &["not the one that the job cluster has tried"]);
    assert_eq!(tree(&project.path(&folder)).len(), 1);
}

#[test]
fn nothing_is_published_until_the_cluster_has_passed() {
    let (_turn, project) =
        (turn(), with_an_image("[[addons]]\n[verify]\ncluster = true\naddon = 'app.yaml'"));
    project.write("app.yaml", pod("app.example/app:1"));
    let plan = result(&mut project.release(&["--plan"]), 0);
    assert_eq!((text(&plan["first"]), ids(&plan)), ("cluster", vec![IMAGE, "addons"]));

    let missing = [
        "registry.k8s.io/etcd:3.5.16-0, for kubeadm",
        "app.example/app:1, for app.yaml",
        "`images = \"images\"`",
    ];
    project.release(&[]).fails(1, &missing);
    assert_eq!(
        states(&mut project.release(&[]), 1),
        ["cluster failed", &format!("{IMAGE} withheld"), "addons withheld", "finish withheld"]
    );
    for job in [IMAGE, "addons"] {
        project.release(&["--only", job]).fails(1, &["run `kbake release --only cluster` first"]);
    }
    project.release(&["--only=finish"]).fails(1, &["cluster: it has left no receipt"]);
    assert_eq!(tree(&project.path("releases")).len(), 0);

    project.write("app.yaml", pod("app.example/app:1").replace('\n', "\r\n"));
    project.release(&["--plan"]).succeeds();
    project.write("app.yaml", pod("app.example/app:2"));
    project.release(&["--plan"]).fails(2, &["app.yaml changed since release.lock was written"]);
}

#[test]
fn hyperkube_that_is_not_pushed_is_uploaded_as_an_archive() {
    let _turn = turn();
    let project = Project::new(&format!(
        "kubernetes = {:?}\n[hyperkube]\n[upload]\ndestination = 'releases'",
        real_kubernetes()
    ));
    assert_eq!(states(&mut project.release(&[]), 0), ["hyperkube done", "finish done"]);

    let record = project.json("out/release/release.json");
    let key = format!("v1.32.3/{}/hyperkube/hyperkube.tar", project.build());
    let sbom = key.replace(".tar", "-amd64.spdx.json");
    assert_eq!(
        Vec::from_iter(list(&record["files"]).map(|file| text(&file["key"]))),
        [&sbom, &key]
    );
    crane().args(["validate", "--tarball"]).arg(project.path("releases").join(&key)).succeeds();
    let script = format!("sha256sum <{key}; tar -xOf {key} manifest.json");
    let said = shell(&project.path("releases"), &script);
    assert_eq!(format!("sha256:{}", &said[..64]), record["files"][1]["digest"]);
    assert!(said.contains("\"registry.k8s.io/hyperkube:v1.32.3\""), "{said}");
}

#[test]
fn hyperkube_that_is_pushed_is_signed_beside_its_sbom() {
    let (_turn, registry) = (turn(), Registry::start());
    let project = Project::new(&format!(
        "kubernetes = {:?}\n[hyperkube]\npush = {:?}\n[upload]\ndestination = 'releases'",
        real_kubernetes(),
        registry.image("k8s")
    ));
    shell(&project.path(""), NEW_KEY);
    let is_signed = |name| project.cosign_accepts(&format!("verify {}", registry.image(name)));
    let names = ["k8s/hyperkube:v1.32.3", "k8s/hyperkube-amd64:v1.32.3"];
    project.release(&[]).succeeds();
    assert_eq!(names.map(is_signed), [false, false]);
    project.release(&["--sign-key=key.pem"]).succeeds();
    assert_eq!(names.map(is_signed), [true, true]);
}

#[test]
fn a_preloaded_manifests_images_also_get_the_names_that_the_addons_have() {
    let (_turn, from, to) = (turn(), Registry::start(), Registry::start());
    let project =
        with_an_image(&format!("[[addons]]\npath = 'app.yaml'\nregistry = '{}/moved'", to.host));
    project.edit("[[image]]", "[[image]]\npreload = 'app.yaml'");
    containers::oci_layout(&project.path("app"), "app.example/app:1");
    crane().arg("push").arg(project.path("app")).arg(from.image("app:1")).succeeds();
    project.write("app.yaml", pod(&from.image("app:1")));

    project.release(&["--plan"]).succeeds();
    let names = &project.json("release.lock")["images"][IMAGE]["images"][0]["images"][0]["names"];
    assert_eq!(*names, json!([from.image("app:1"), to.image("moved/app:1")]));
}
