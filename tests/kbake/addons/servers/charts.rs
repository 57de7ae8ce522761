//! Charts in a real registry and in a chart repository, and a real Helm that installs their copies.

use std::path::Path;

use serde_json::Value;

use crate::addons::charts::{helm, project, with_helm};
use crate::addons::gitops::{REPOSITORY, artifact, release};
use crate::addons::{images_in, read};
use crate::images::rig::site::Site;
use crate::support::cluster::Cluster;
use crate::support::{Run, saved_on_windows, write};
use crate::transfers::rig::registry::Registry;
use crate::transfers::rig::tool;

/// Pushes the chart in `project` as `team/charts/app`, with this `version`.
fn push(project: &Path, version: &str, registry: &Registry) {
    helm("helm-4", project, &format!("package chart --version {version}")).succeeds();
    let arguments =
        format!("push app-{version}.tgz oci://{}/team/charts --plain-http", registry.host);
    helm("helm-4", project, &arguments).succeeds();
}

#[test]
fn a_chart_comes_from_a_registry_or_a_repository_and_its_images_are_mirrored() {
    let (project, from, to, site) =
        (project(), Registry::start(), Registry::start(), Site::start());
    let path = project.path();
    ["1.0.0+a", "2.0.0"].into_iter().for_each(|version| push(path, version, &from));
    helm("helm-4", path, "repo index .").succeeds();
    for name in ["index.yaml", "app-2.0.0.tgz"] {
        site.put(&format!("/charts/{name}"), fs_err::read(path.join(name)).unwrap());
    }
    let (oci, url) = (format!("oci://{}/team/charts/app", from.host), site.url("/charts"));
    for list in ["helm-3", "helm-4"] {
        helm(list, path, &format!("repo add team {url}")).succeeds();
        for (chart, version) in [
            (oci.clone(), "2.0.0"),
            (format!("{oci} --chart-version 1.x"), "1.0.0+a"),
            (format!("{oci}:1.0.0_a"), "1.0.0+a"),
            (
                format!(
                    "oci://127.0.0.1:9/charts/app --pull-through 127.0.0.1:9={}/team",
                    from.host
                ),
                "2.0.0",
            ),
            (format!("app --chart-repo {url}"), "2.0.0"),
            ("team/app".into(), "2.0.0"),
            ("helm://team/app".into(), "2.0.0"),
        ] {
            let rendered = with_helm(list, path, &format!("addons {chart}")).succeeds();
            assert_eq!(
                images_in(&rendered)[0],
                format!("quay.io/a/app:{version}"),
                "{list} {chart}"
            );
        }
    }
    let names = ["a/app:2.0.0", "a/pre-install:1", "a/pre-delete:1"];
    let digests = names.map(|name| from.seed(name, &[(1, 100)]));
    with_helm(
        "helm-4",
        path,
        &format!("mirror {oci} --set registry={} --registry {}", from.host, to.host),
    )
    .succeeds();
    assert_eq!(names.map(|name| to.verified_digest(name)), digests);
}

#[test]
fn a_lock_keeps_a_charts_version_and_notices_other_bytes_under_it() {
    let (project, registry) = (project(), Registry::start());
    let (path, chart) = (project.path(), format!("oci://{}/team/charts/app", registry.host));
    let run = |flags: &str| with_helm("helm-4", path, &format!("release --plan {flags}"));
    let pinned = || {
        serde_json::from_str::<Value>(&read(path, "release.lock")).unwrap()["charts"][&chart]
            .clone()
    };
    let file = format!(
        "kubernetes = 'v1.32.3'\n[[addons]]\npath = '{chart}'\n[upload]\ndestination = 'store'"
    );
    write(path.join("kbake.toml"), file);
    push(path, "1.0.0", &registry);
    run("").succeeds();
    let (digest, _) = kbake_common::digest::Digest::of_file(&path.join("app-1.0.0.tgz")).unwrap();
    assert_eq!(pinned(), serde_json::json!({ "version": "1.0.0", "digest": digest }));

    push(path, "1.1.0", &registry);
    run("--update edits").fails(0, &["Nothing has changed"]);
    write(path.join("chart/README.md"), "It renders the same.");
    push(path, "1.0.0", &registry);
    run("").fails(2, &["but the lock pins 1.0.0", "--update all"]);
    run("--update all").succeeds();
    assert_eq!(pinned()["version"], "1.1.0");
}

#[test]
fn what_flux_names_crosses_an_archive_and_helm_installs_the_copy() {
    let (project, from, to, cluster) =
        (project(), Registry::start(), Registry::start(), Cluster::start());
    let path = project.path();
    push(path, "1.0.0+a", &from);
    let config = "--config chart/values.yaml:application/vnd.cncf.flux.config.v1+json";
    let arguments = format!(
        "push --plain-http {} {config} app-1.0.0+a.tgz:application/vnd.cncf.flux.content.v1.tar+gzip",
        from.image("team/config:v1")
    );
    tool("signatures", "oras").current_dir(path).args(arguments.split(' ')).succeeds();
    let objects = [REPOSITORY, &release("app", "1.0.0+a"), &artifact("ref: {tag: v1}")].concat();
    write(path.join("flux.yaml"), objects.replace("ghcr.io", &from.host));

    let run = |arguments: &str| with_helm("helm-4", path, arguments).succeeds();
    let digest = |registry: &Registry| {
        tool("transfers", "crane").args(["digest", &registry.image("team/config:v1")]).succeeds()
    };
    let expected = digest(&from);
    run("mirror flux.yaml --to-archive archive");
    drop(from);
    run(&format!("mirror --from-archive archive --registry {}", to.host));
    assert_eq!(digest(&to), expected);
    let moved = run(&format!("addons flux.yaml --registry {}", to.host));
    assert_eq!(moved, objects.replace("ghcr.io", &to.host));

    // No kubelet runs, so a hook's pod would never end.
    write(path.join("kubeconfig"), cluster.kubeconfig(&format!("127.0.0.1:{}", cluster.port)));
    let chart = format!("oci://{}/team/charts/app", to.host);
    let install = |list, arguments: &str| {
        helm(list, path, &format!("install {arguments} --no-hooks --kubeconfig kubeconfig"))
            .succeeds()
    };
    install("helm-4", &format!("copy {chart} --version 1.0.0+a --plain-http --set tag=1"));
    run(&format!("addons {chart} --set tag=1 --registry r.io --as-chart --output moved"));
    install("helm-3", "app moved/app");
    let pods = cluster.kubectl().args(["get", "pods", "--output=jsonpath={..image}"]).succeeds();
    assert_eq!(pods, "r.io/a/app:1 quay.io/a/app:1");
    let hooks = helm("helm-3", path, "get hooks app --kubeconfig kubeconfig").succeeds();
    assert_eq!(images_in(&hooks), ["r.io/a/pre-delete:1", "r.io/a/pre-install:1"]);
}

#[test]
fn a_private_ca_is_trusted_for_a_chart_when_it_is_named() {
    let (project, (registry, ca)) = (project(), Registry::with_private_ca());
    let (path, repository) = (project.path(), format!("oci://{}/charts", registry.host));
    helm("helm-4", path, "package chart").succeeds();
    helm("helm-4", path, &format!("push app-1.0.0.tgz {repository} --ca-file")).arg(&ca).succeeds();
    for list in ["helm-3", "helm-4"] {
        let mut command = with_helm(list, path, &format!("addons {repository}/app"));
        command.fails(1, &["certificate"]);
        let [retyped, _] = saved_on_windows(&fs_err::read_to_string(&ca).unwrap());
        command.arg("--registry-ca").arg(write(path.join("ca.crt"), retyped)).succeeds();
    }
}
