//! The OCI charts and artifacts that Flux's and Argo CD's objects name.

use super::{addons, folder_of};
use crate::support::Run;

pub(super) const REPOSITORY: &str = "apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata: {name: team, namespace: flux-system}
spec: {type: oci, url: 'oci://ghcr.io/team/charts/'}
";

pub(super) fn release(chart: &str, version: &str) -> String {
    format!(
        "---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: a, namespace: shop}}\nspec:\n  chart:\n    spec:\n      \
         chart: {chart}\n      version: '{version}'\n      sourceRef: {{kind: HelmRepository, name: team, namespace: flux-system}}\n"
    )
}

pub(super) fn artifact(reference: &str) -> String {
    format!(
        "---\napiVersion: source.toolkit.fluxcd.io/v1\nkind: OCIRepository\nspec: {{interval: 1h, url: 'oci://ghcr.io/team/config', {reference}}}\n"
    )
}

fn application(source: &str) -> String {
    format!(
        "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n  sources:\n  - {{{source}}}\n"
    )
}

#[test]
fn each_moves_and_is_listed_under_its_tag() {
    let digest = format!("sha256:{}", "0".repeat(64));
    for (text, listed) in [
        (
            REPOSITORY.to_owned() + &release("db", "1.2.3+4") + &release("web", "v2.0.0"),
            "charts/db:1.2.3_4 charts/web:v2.0.0",
        ),
        (artifact("ref: {tag: stable}"), "config:stable"),
        (artifact(""), "config:latest"),
        (
            artifact(&format!("ref: {{semver: 1.x, digest: '{digest}'}}")),
            &format!("config@{digest}"),
        ),
        (
            application("repoURL: ghcr.io/team/charts, chart: db, targetRevision: 1.2.3"),
            "charts/db:1.2.3",
        ),
        (
            application("repoURL: 'oci://ghcr.io/team/config', targetRevision: stable"),
            "config:stable",
        ),
    ] {
        let moved = text.replace("ghcr.io", "r.io");
        let folder = folder_of(&[("a.yaml", &text), ("moved.yaml", &moved)]);
        assert_eq!(addons(&folder, "a.yaml --registry r.io --strict").succeeds(), moved);
        let expected =
            String::from_iter(listed.split(' ').map(|name| format!("r.io/team/{name}\n")));
        for file in ["a.yaml", "moved.yaml"] {
            assert_eq!(
                addons(&folder, &format!("{file} --registry r.io --strict --list-images"))
                    .succeeds(),
                expected
            );
        }
    }
}

#[test]
fn a_range_of_versions_is_never_taken_for_latest() {
    for text in [
        REPOSITORY.to_owned() + &release("db", ">=1.0.0"),
        artifact("ref: {semver: 1.x, tag: old}"),
        artifact("ref: {tag: '${VERSION}'}"),
        application("repoURL: ghcr.io/team/charts, chart: db, targetRevision: 1.x"),
        application("repoURL: 'oci://ghcr.io/team/config', targetRevision: 1.x"),
    ] {
        let folder = folder_of(&[("a.yaml", &text)]);
        let (listed, said) = addons(&folder, "a.yaml --list-images").exits(1);
        assert!(listed.is_empty() && said.contains("has no tag"), "{text}{said}");
    }
}

#[test]
fn a_repository_moves_only_with_all_of_its_charts() {
    let with_login = REPOSITORY.replace("type: oci", "type: oci, secretRef: {name: login}");
    let folder = folder_of(&[
        ("repository.yaml", REPOSITORY),
        ("elsewhere.yaml", &REPOSITORY.replace("flux-system", "other")),
        ("login.yaml", &with_login),
        ("filled.yaml", &release("${CHART}", "1.0.0")),
        ("charts.yaml", &(release("db", "1.0.0") + &release("web", "1.0.0"))),
    ]);
    let run = |more: &str| addons(&folder, &format!("charts.yaml {more} --registry r.io --strict"));
    run("elsewhere.yaml").fails(1, &["no input takes a chart from this repository"]);
    run("repository.yaml filled.yaml").fails(1, &["write out the name of each"]);
    run("login.yaml").fails(1, &["beside a login"]);
    run("repository.yaml --keep ghcr.io/team/charts/db")
        .fails(1, &["left ghcr.io/team/charts/web:1.0.0 alone"]);
    let flat = run("repository.yaml --layout flat").succeeds();
    assert!(
        flat.contains("'oci://r.io/'") && flat.contains("chart: ghcr.io-team-charts-db\n"),
        "{flat}"
    );
}

#[test]
fn the_images_of_fluxs_kustomization_follow_their_base_or_fail() {
    let object = "kind: Kustomization\nspec: {images: [{name: nginx, newTag: '2'}]}\n";
    let folder =
        folder_of(&[("flux.yaml", object), ("pod.yaml", "containers: [{image: 'nginx:1'}]")]);
    addons(&folder, "flux.yaml --registry r.io").fails(1, &["left nginx:2 alone"]);
    assert!(
        addons(&folder, ". --registry r.io")
            .succeeds()
            .contains("{name: r.io/library/nginx, newTag")
    );
}
