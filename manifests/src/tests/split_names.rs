//! Names that are put together from several fields, and the prefixes of names that are not spelled.

use super::images::sides;
use super::run;
use crate::{Findings, Layout, Mapping, Reason, ResourcePolicy, Rules, Severity};

fn rules(map: &[&str]) -> Rules {
    let map = map.iter().map(|&rule| rule.to_owned()).collect();
    Rules { registry: Some("m.example/k8s".into()), map, ..Rules::default() }
}

/// Asserts the edit that `case` marks, and that a second run changes nothing.
#[track_caller]
fn edit(case: &str, rules: &Rules) -> Findings {
    let ([before, after], mapping) = (sides(case), Mapping::new(rules).unwrap());
    let [first, second] =
        [&before, &after].map(|text| run(text, &mapping, &ResourcePolicy::default()).unwrap());
    assert_eq!([first.manifests[0].text(), second.manifests[0].text()], [&after; 2]);
    first.findings
}

fn reasons(findings: &Findings) -> Vec<Reason> {
    findings.left_alone.iter().map(|left| left.reason).collect()
}

#[test]
fn a_split_name_moves_and_is_listed_whole() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let pinned = format!(
        "a: {{repository: «nvcr.io|m.example/k8s»/nvidia, image: cuda, version: '{digest}'}}"
    );
    let by_sha = format!(
        "image: {{registry: «quay.io|m.example/k8s», repository: a, sha: '{}'}}",
        &digest[7..]
    );
    let cases = [
        (&*by_sha, &*format!("quay.io/a@{digest}"), &*format!("a@{digest}")),
        (
            "image: {registry: «quay.io|m.example/k8s», repository: team/app, tag: \"2.1\"}",
            "quay.io/team/app:2.1",
            "team/app:2.1",
        ),
        (
            "kubectl:\n  repository: nginx\n  registry: «docker.io|m.example/k8s/library»\n  tag: v1",
            "docker.io/nginx:v1",
            "library/nginx:v1",
        ),
        (
            "a: {repository: «nvcr.io|m.example/k8s»/nvidia, image: cuda, version: 11.2}",
            "nvcr.io/nvidia/cuda:11.2",
            "nvidia/cuda:11.2",
        ),
        (&pinned, &format!("nvcr.io/nvidia/cuda@{digest}"), &format!("nvidia/cuda@{digest}")),
        (
            "pilot: {hub: «docker.io|m.example/k8s»/istio/, image: pilot, tag: 1.20.0}",
            "docker.io/istio/pilot:1.20.0",
            "istio/pilot:1.20.0",
        ),
        (
            "image: {repository: «docker.io|m.example/k8s»/bitnami, name: redis, tag: 7}",
            "docker.io/bitnami/redis:7",
            "bitnami/redis:7",
        ),
        (
            "registry: «a.example:5000|m.example/k8s»\nimage: driver:1",
            "a.example:5000/driver:1",
            "driver:1",
        ),
        (
            "values: |\n  image:\n    registry: «ghcr.io|m.example/k8s»\n    repository: a/b\n    tag: v1\n",
            "ghcr.io/a/b:v1",
            "a/b:v1",
        ),
    ];
    for (case, source, path) in cases {
        let findings = edit(case, &rules(&[]));
        let images = findings.images.iter().map(|it| (&*it.source, it.destination.clone()));
        assert_eq!(Vec::from_iter(images), [(source, Some(format!("m.example/k8s/{path}")))]);
        assert_eq!((findings.moved, reasons(&findings)), (1, Vec::new()), "{case}");
    }
}

#[test]
fn both_halves_change_where_the_layout_renames_the_image() {
    let case = "image: {registry: «quay.io|m.example/k8s», repository: «team/app|quay.io-team-app», tag: 1}";
    edit(case, &Rules { layout: Layout::Flat, ..rules(&[]) });
}

#[test]
fn a_name_whose_halves_are_shared_or_unclear_stays_with_a_warning() {
    for case in [
        "a: {registry: &r quay.io, image: 'b:1'}\nc: *r",
        "a: &a {registry: quay.io, image: 'b:1'}\nc: {<<: *a, image: 'd:1'}",
        "a: {repo: github.com/a/b, image: golang, version: 1}",
        "a: {registry: quay.io, repository: team, image: app}",
        "image: {registry: docker.io, repository: bitnami/redis, tag: ''}",
        "image: {registry: quay.io, repository: a/b@sha256, tag: abc}",
        "hub: docker.io/istio\ntag: 1.20.0\nimage: pilot",
        "chart: {registry: ghcr.io, repository: org/charts/app, version: 1.2.3}",
        "kind: ClusterConfiguration\ndns: {imageRepository: quay.io/team, imageTag: v1}",
    ] {
        let findings = edit(case, &rules(&[]));
        assert!(findings.left_alone.iter().any(|left| left.severity != Severity::Note), "{case}");
    }
}

#[test]
fn a_bare_word_among_split_names_is_not_taken_for_docker_hubs() {
    let case = "a: {repository: «nvcr.io|m.example/k8s»/nvidia, image: cuda, version: v1}
b: {image: validator, imagePullPolicy: Always}
containers: [{image: «|m.example/k8s/library/»busybox}]
---
b: {image: «|m.example/k8s/library/»redis, imagePullPolicy: Always}";
    assert_eq!(reasons(&edit(case, &rules(&[]))), [Reason::Split]);
}

#[test]
fn a_prefix_moves_only_by_a_rule_that_covers_all_of_it() {
    let moved =
        "hub: «docker.io/istio|m.example/istio»\nargs: [--hub=«docker.io/istio|m.example/istio»]";
    assert_eq!(reasons(&edit(moved, &rules(&["docker.io/istio=m.example/istio"]))), []);
    edit("hub: «a.example:5000|m.example/a»", &rules(&["a.example:5000=m.example/a"]));
    for map in [&[][..], &["docker.io/istio=m.example/a", "docker.io/istio/pilot=m.example/b"]] {
        assert_eq!(reasons(&edit("hub: docker.io/istio", &rules(map))), [Reason::Prefix]);
    }
    let whole_hub = edit("hub: docker.io", &rules(&["docker.io=m.example/hub"]));
    assert_eq!(reasons(&whole_hub), [Reason::Prefix]);
}

#[test]
fn kubeadms_repository_moves_to_where_its_images_are_mirrored() {
    for (layout, path) in
        [(Layout::Path, ""), (Layout::Flat, ""), (Layout::Host, "/registry.k8s.io")]
    {
        let case = format!(
            "imageRepository: «registry.k8s.io|m.example/k8s{path}»\nkind: ClusterConfiguration"
        );
        let findings = edit(&case, &Rules { layout, ..rules(&[]) });
        assert!(findings.images.is_empty() && findings.left_alone.is_empty(), "{findings:?}");
    }
}
