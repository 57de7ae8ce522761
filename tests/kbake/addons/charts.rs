//! Charts as inputs, rendered by the real Helm 3 and Helm 4.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{addons, folder_of, images_in, names, read, with_tools};
use crate::support::{Run, tools, write};
use crate::transfers::rig::{kbake, without_settings};

const POD: &str = r#"apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}
  annotations: {kubernetes: {{ .Capabilities.KubeVersion.Version }}, alert: '{{ "{{ $labels.pod }}" }}'}
spec:
  containers:
  - name: app
    image: {{ .Values.registry }}/a/app:{{ .Values.tag | default .Chart.Version }}
"#;
const CRD: &str = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: things, kind: Thing}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";
const SECRET: &str = "apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ .Values.password | default (randAlphaNum 20) }}}
";

fn hook(name: &str, event: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}, annotations: {{helm.sh/hook: {event}}}}}\n\
         spec: {{containers: [{{name: a, image: {{{{ .Values.registry }}}}/a/{event}:1}}]}}\n"
    )
}

/// A folder with the chart `app` in `chart`: a pod, a CRD, and hooks for an install and an uninstall.
pub(super) fn project() -> TempDir {
    folder_of(&[
        ("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}"),
        ("chart/values.yaml", "registry: quay.io"),
        ("chart/crds/things.yaml", CRD),
        ("chart/templates/pod.yaml", POD),
        ("chart/templates/setup.yaml", &hook("setup", "pre-install")),
        ("chart/templates/wipe.yaml", &hook("wipe", "pre-delete")),
    ])
}

pub(super) fn helm(list: &str, folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(tools().join(list).join("bin/helm"));
    with_tools(without_settings(&mut command), &[list], folder).current_dir(folder);
    command.args(arguments.split(' '));
    command
}

/// A command of kbake that finds the Helm of `list`.
pub(super) fn with_helm(list: &str, folder: &Path, arguments: &str) -> Command {
    let (subcommand, arguments) = arguments.split_once(' ').unwrap_or((arguments, ""));
    let mut command = kbake(subcommand);
    with_tools(&mut command, &[list], folder)
        .current_dir(folder)
        .args(arguments.split_whitespace());
    command
}

#[test]
fn a_folder_and_a_tarball_are_rendered_with_their_options_hooks_and_crds() {
    for list in ["helm-3", "helm-4"] {
        let project = project();
        let run = |arguments: &str| with_helm(list, project.path(), &format!("addons {arguments}"));
        write(project.path().join("my,values.yaml"), "\u{feff}registry: ghcr.io\r\ntag: old\r\n");
        helm(list, project.path(), "package chart").succeeds();
        let options = "--values my,values.yaml --set tag=new --release-name web --namespace shop --kube-version v1.29.1";
        let (rendered, said) =
            run(&format!("chart {options} --map ghcr.io=r.io --strict")).exits(0);
        assert_eq!(images_in(&rendered), ["r.io/a/app:new", "r.io/a/pre-install:1"]);
        for part in [
            "  name: web\n  namespace: \"shop\"\n",
            "{name: setup, namespace: \"shop\"",
            "v1.29.1",
            CRD,
        ] {
            assert!(rendered.contains(part), "no {part} in {rendered}");
        }
        assert!(said.contains("would run at once: Pod/wipe"), "{said}");
        assert_eq!(
            run(&format!("app-1.0.0.tgz {options} --map ghcr.io=r.io")).succeeds(),
            rendered
        );
        let listed = run("chart --list-images").succeeds();
        assert_eq!(
            listed,
            "quay.io/a/app:1.0.0\nquay.io/a/pre-delete:1\nquay.io/a/pre-install:1\n"
        );
    }
}

#[test]
fn a_wrong_call_is_refused_with_its_cause() {
    let project = project();
    write(project.path().join("broken.tgz"), [0x1f, 0x8b, 0]);
    for (arguments, phrase) in [
        ("chart --in-place", "whose templates kbake does not edit"),
        ("chart --chart-version 2.0.0", "is version 1.0.0"),
        ("chart --as-chart", "--output"),
        ("chart --release-name No_Name", "release name"),
        ("chart/values.yaml --namespace a", "--namespace is for a chart"),
        ("broken.tgz", "cannot read the chart broken.tgz"),
        ("stable/app", "there is no such file either"),
        (".", "./chart is a chart among the manifests"),
    ] {
        with_helm("helm-4", project.path(), &format!("addons {arguments}")).fails(2, &[phrase]);
    }
    addons(&project, "chart")
        .env("PATH", "/nowhere")
        .fails(2, &["a chart needs `helm`", "install Helm"]);
}

#[test]
fn a_chart_is_written_as_a_chart_that_helm_3_renders_to_the_same_text() {
    let project = project();
    let run = || {
        with_helm("helm-3", project.path(), "addons chart --registry r.io --as-chart --output out")
    };
    run().succeeds();
    let rendered = helm("helm-3", project.path(), "template app out/app").succeeds();
    assert_eq!(
        images_in(&rendered),
        ["r.io/a/app:1.0.0", "r.io/a/pre-delete:1", "r.io/a/pre-install:1"]
    );
    assert!(
        rendered.contains("alert: '{{ $labels.pod }}'") && !rendered.contains(CRD),
        "{rendered}"
    );
    assert!(read(&project, "out/app/crds/app-crds-things.yaml").contains(CRD));

    fs_err::remove_file(project.path().join("chart/templates/wipe.yaml")).unwrap();
    run().succeeds();
    assert!(names(project.path().join("out")).iter().all(|name| !name.contains("wipe")));
}

#[test]
fn a_generated_secret_is_named_kept_private_and_never_released() {
    let project = project();
    let run = |arguments: &str| with_helm("helm-4", project.path(), arguments);
    let mode = || project.path().join("out/app.yaml").metadata().unwrap().mode() & 0o077;
    write(project.path().join("chart/templates/secret.yaml"), SECRET);
    write(project.path().join("chart/templates/test.yaml"), hook("t{{ randNumeric 12 }}", "test"));
    run("addons chart --output out")
        .fails(0, &["chart renders differently each time, in Secret/login;"]);
    assert_eq!(mode(), 0);
    run("addons chart --as-chart --output out").fails(2, &["at each upgrade"]);

    let file = |more: &str| {
        let text = format!(
            "kubernetes = 'v1.32.3'\n[[addons]]\npath = 'chart'\n{more}\n[upload]\ndestination = 'store'"
        );
        write(project.path().join("kbake.toml"), text);
    };
    file("");
    run("release").fails(2, &["Secret/login", "a release does not publish"]);
    assert!(
        !project.path().join("release.lock").exists()
            && !project.path().join("store/v1.32.3").exists()
    );

    // With a given password only the test differs. The result is as private as the values.
    let values = write(project.path().join("values.yaml"), "password: given");
    fs_err::set_permissions(values, PermissionsExt::from_mode(0o600)).unwrap();
    file("values = 'values.yaml'");
    run("release").fails(0, &["Left out the tests of chart"]);
    let build = read(&project, "store/v1.32.3/build.txt");
    let published = project.path().join(format!("store/v1.32.3/{build}/addons/app.yaml"));
    assert_eq!(published.metadata().unwrap().mode() & 0o077, 0);
    assert!(fs_err::read_to_string(published).unwrap().contains("kubernetes: v1.32.3"));

    write(project.path().join("chart/README.md"), "It renders the same.");
    run("release").fails(2, &["the chart chart changed since release.lock", "--update edits"]);
}

#[test]
fn one_table_serves_regions_whose_registries_follow_no_pattern() {
    let project = folder_of(&[("pod.yaml", super::POD)]);
    let release = |keys: &str| {
        let table = format!("path = 'pod.yaml'\nmirror = false\nregion = ['eu', 'cn']\n{keys}");
        let text =
            format!("kubernetes = 'v1.32.3'\n[[addons]]\n{table}\n[upload]\ndestination = 'store'");
        write(project.path().join("kbake.toml"), text);
        with_helm("helm-4", project.path(), "release")
    };
    release("region-registry = 'cn=harbor.example/k8s'")
        .fails(2, &["the region eu has no registry"]);
    release("registry = 'r.io'\nregion-registry = 'ch=a.io'")
        .fails(2, &["names ch, and `region` does not"]);
    release("registry = '{region}.r.io'\nregion-registry = 'cn=harbor.example/k8s'").succeeds();
    let build = read(&project, "store/v1.32.3/build.txt");
    for (region, image) in [("eu", "eu.r.io/a/b:1"), ("cn", "harbor.example/k8s/a/b:1")] {
        assert!(
            read(&project, &format!("store/v1.32.3/{build}/addons/{region}/pod.yaml"))
                .contains(image)
        );
    }
    let flags = "pod.yaml --region cn --region-registry cn=a.io --list-images";
    assert_eq!(addons(&project, flags).succeeds(), "a.io/a/b:1\n");
}

#[test]
fn verify_renders_a_chart_for_the_images_version() {
    let project = project();
    write(
        project.path().join("node/image.json"),
        include_str!("../releases/0.1.0/stored/image.json"),
    );
    let image = "{{ print .Release.Namespace .Capabilities.KubeVersion.Version | upper }}";
    write(
        project.path().join("chart/templates/pod.yaml"),
        format!("containers: [{{image: {image} }}]"),
    );
    // The folder has no disk, so the run ends before any boot.
    with_helm("helm-4", project.path(), "verify node --cluster --addon chart --namespace shop")
        .fails(1, &["the cluster gets no image for SHOPV1.32.3"]);
}

#[test]
fn only_what_an_install_runs_stays_and_every_object_gets_the_namespace() {
    let project = project();
    let map = |name: &str, more: &str| {
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n{more}")
    };
    let list = "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}]";
    let objects =
        [map("a", "  namespace:\n"), map("b", "  namespace: ''\n"), hook("t", "test"), list.into()];
    write(project.path().join("chart/templates/more.yaml"), objects.join("---\n"));
    let rendered = with_helm("helm-4", project.path(), "addons chart --namespace shop").succeeds();
    assert_eq!(rendered.matches("namespace: \"shop\"").count(), 5, "{rendered}");
    assert_eq!(images_in(&rendered), ["quay.io/a/app:1.0.0", "quay.io/a/pre-install:1"]);
}

#[test]
fn each_chart_of_a_release_has_its_own_table_and_only_helms_files_count() {
    let project = project();
    let table = |name: &str| {
        format!("[[addons]]\npath = 'chart'\nrelease-name = '{name}'\nset = 'tag={name}'\n")
    };
    let file = format!(
        "kubernetes = 'v1.32.3'\n{}{}[upload]\ndestination = 'store'",
        table("a"),
        table("b")
    );
    write(project.path().join("kbake.toml"), file);
    let release = || with_helm("helm-3", project.path(), "release");
    write(project.path().join("chart/.env"), "TOKEN=secret");
    release().fails(2, &["chart holds .env", "does not publish"]);
    write(project.path().join("chart/.helmignore"), ".env\n*.log\n");
    release().succeeds();
    let build = read(&project, "store/v1.32.3/build.txt");
    for name in ["a", "b"] {
        assert!(
            read(&project, &format!("store/v1.32.3/{build}/addons/{name}.yaml"))
                .contains(&format!("/app:{name}\n"))
        );
    }
    write(project.path().join("chart/notes.log"), "");
    release().succeeds();

    fs_err::set_permissions(
        write(project.path().join("chart/.key"), ""),
        PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    with_helm("helm-3", project.path(), "addons chart --output out").succeeds();
    assert_eq!(project.path().join("out/app.yaml").metadata().unwrap().mode() & 0o077, 0);
    let said = addons(&project, "https://me:hunter2@127.0.0.1:9/a.tgz --in-place")
        .fails(2, &["is a chart"]);
    assert!(!said.contains("hunter2"), "{said}");
    addons(&project, ". --diff").fails(0, &["skipped ./chart/templates"]);
}
