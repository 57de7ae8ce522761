//! Pointers for images of several versions, and a registry that lets no tag move.

use serde_json::{Value, json};

use crate::images::rig::program;
use crate::images::rig::tiny::{Tiny, any_program, kubernetes};
use crate::releases::{Project, ids, plans};
use crate::support::{Run, result};
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::Registry;

/// A release with every server program, whose kubeadm lists only `image`.
fn tarball(version: &str, image: &str) -> Vec<u8> {
    let (server, kubeadm) = (any_program(), program(&format!("puts({image:?});")));
    let paths = ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler"]
        .map(|name| format!("kubernetes/server/bin/{name}"));
    let mut files = Vec::from_iter(paths.iter().map(|path| (&**path, &*server)));
    files.push(("kubernetes/node/bin/kubeadm", &kubeadm));
    kubernetes(version, &files)
}

/// Leaves a receipt as if `job` had run, which spares the tests its bake.
fn leave_receipt(project: &Project, job: &str, containers: Value) {
    let (build, outputs) = (project.build(), json!({ "files": [], "containers": containers }));
    let receipt = json!({ "format": 1, "build": build, "job": job, "outputs": outputs });
    project.write(&format!("releases/v1.32.3/{build}/receipts/{job}.json"), receipt.to_string());
}

#[test]
fn each_images_version_gets_addons_kubeadms_images_hyperkube_and_markers() {
    let (tiny, source, target) = (Tiny::new(), Registry::start(), Registry::start());
    let file = format!(
        "kubernetes = 'v1.32.3.tar.gz'
         [[image]]\ndistro = 'tiny.toml'\nkubernetes = ['v1.33.9.tar.gz', 'v1.33.10.tar.gz']
         [[addons]]\npath = 'map.yaml.in'\nset = 'version={{version}}'\nregistry = '{}'\nkubeadm = true
         [hyperkube]",
        target.host
    );
    let project = plans::project(&tiny, &file);
    project.edit("[upload]", "[upload]\nmarker = ['stable.txt', 'stable-{minor}.txt']");
    project.write("map.yaml.in", "version: {{ version }}");
    let versions = ["v1.32.3", "v1.33.9", "v1.33.10"];
    for version in versions {
        source.seed(&format!("pause:{version}"), &[(1, 100)]);
        let pause = source.image(&format!("pause:{version}"));
        project.write(&format!("{version}.tar.gz"), tarball(version, &pause));
    }

    let plan = result(&mut project.release(&["--plan"]), 0);
    assert_eq!(ids(&plan)[2..5], ["addons", "addons-v1.33.10", "addons-v1.33.9"]);
    assert_eq!(ids(&plan)[5..], ["hyperkube", "hyperkube-v1.33.10", "hyperkube-v1.33.9"]);
    project.release(&["--only=addons"]).succeeds();
    assert!(versions.iter().all(|version| target.has(&format!("pause:{version}"))));
    project.release(&["--only=addons-v1.33.9"]).succeeds();
    let manifest = format!("releases/v1.33.9/{}/addons/map.yaml", project.build());
    assert_eq!(project.read(&manifest), "version: v1.33.9");

    ids(&plan).into_iter().for_each(|job| leave_receipt(&project, job, json!([])));
    project.release(&["--only=finish"]).succeeds();
    let (build, read) = (project.build(), |name| project.read(&format!("releases/{name}")));
    let markers = ["stable.txt", "stable-1.32.txt", "stable-1.33.txt", "v1.33.9/build.txt"];
    assert_eq!(markers.map(read), ["v1.32.3", "v1.32.3", "v1.33.10", &build]);
    assert_eq!(project.json(&format!("releases/v1.33.10/{build}/release.json"))["build"], build);
}

#[test]
fn an_immutable_tag_stops_a_release_before_any_other_pointer_moves() {
    let registry = Registry::start();
    let digest = registry.seed("hyperkube:new", &[(1, 100)]);
    registry.seed("hyperkube:v1.32.3", &[(2, 100)]);
    let harbor = Proxy::start(&registry.host, |request| {
        let error =
            json!({ "errors": [{ "code": "PRECONDITION", "message": "configured as immutable" }] });
        match request.is("PUT", "/manifests/v1.32.3") {
            true => Action::Reply(412, Vec::new(), error.to_string()),
            false => Action::Pass,
        }
    });
    let project = Project::new(
        "kubernetes = 'v1.32.3'\n[[addons]]\n[upload]\ndestination = 'releases'\nmarker = 'stable.txt'",
    );
    project.release(&["--plan"]).succeeds();
    let [name, pointer] = ["new", "v1.32.3"].map(|tag| format!("{}/hyperkube:{tag}", harbor.host));
    leave_receipt(
        &project,
        "addons",
        json!([{ "name": name, "digest": digest, "pointer": pointer }]),
    );

    project.release(&["--only=finish"]).fails(1, &["412", "let this tag move"]);
    for marker in ["stable.txt", "v1.32.3/build.txt"] {
        assert!(!project.path("releases").join(marker).exists(), "{marker}");
    }
}
