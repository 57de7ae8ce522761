//! Which references that stay fail a run, which are never pulled, and which cannot be listed.

use super::{run, to_registry};
use crate::{Edited, Mapping, Reason, ResourcePolicy, Rules, Severity};

fn edit(text: &str) -> Edited {
    run(text, &to_registry("r.io"), &ResourcePolicy::default()).expect(text)
}

fn worst(edited: &Edited) -> Option<(Severity, Reason)> {
    edited.findings.left_alone.iter().map(|left| (left.severity, left.reason)).min()
}

fn listed(edited: &Edited) -> Vec<&str> {
    edited.findings.images.iter().filter_map(|image| image.destination.as_deref()).collect()
}

#[test]
fn a_certain_image_that_stays_is_an_error_unless_no_rule_wants_it() {
    let cases = [
        ("hub: docker.io/istio", Reason::Prefix),
        ("args: [--hub=docker.io/istio]", Reason::Prefix),
        ("global: {imageRegistry: quay.io}", Reason::Prefix),
        ("image: {registry: quay.io, repository: team/app}", Reason::Split),
        ("image: {registry: corp.example, repository: team/app, tag: ''}", Reason::Split),
        ("image: {repository: grafana/grafana, tag: 11.0.0}", Reason::NoHost),
        ("args: [--plugin=corp.example/team/plugin:3]", Reason::UnknownHost),
        ("args: [--plugin=corp.example/plugin:v1.2]", Reason::UnknownHost),
        ("run: docker pull nginx:1.25", Reason::NoHost),
        ("containers:\n- image: &n nginx\n  name: *n", Reason::Shared),
        ("a: &a {registry: quay.io, image: 'b:1'}\nc: *a", Reason::Shared),
    ];
    let rules = Rules { map: vec!["ghcr.io=r.io".into()], ..Rules::default() };
    let only_ghcr = Mapping::new(&rules).unwrap();
    for (text, reason) in cases {
        assert_eq!(worst(&edit(text)), Some((Severity::Error, reason)), "{text}");
        let edited = run(text, &only_ghcr, &ResourcePolicy::default()).unwrap();
        assert_eq!(worst(&edited).unwrap().0, Severity::Warning, "{text}");
    }
}

#[test]
fn a_lookalike_is_never_an_error() {
    for text in [
        "taint: node-role.kubernetes.io/master:NoSchedule",
        "source: github.com/team/app:v1.2",
        "resource: nvidia.com/gpu:1",
        "image: ami-0abc",
        "defaultRegistry: docker.io",
        "containers: [{image: '{{inputs.image}}'}]",
        "containers: [{image: 'v.example/a:1', env: [{name: CONTAINER_REGISTRY, value: v.example}]}]",
    ] {
        assert_eq!(worst(&edit(text)).unwrap().0, Severity::Warning, "{text}");
    }
    assert_eq!(worst(&edit("parameters: {imageFeatures: layering}")), None);
}

#[test]
fn what_is_not_pulled_stays() {
    use Severity::{Note, Warning};
    let cases = [
        ("args: [--destination=ghcr.io/team/app:1.2]", Note, Reason::Pushed),
        ("args: [--destination, 'ghcr.io/team/app:1.2']", Note, Reason::Pushed),
        ("run: /kaniko/executor --cache-repo ghcr.io/team/cache", Note, Reason::Pushed),
        ("run: |\n  docker build \\\n    -t ghcr.io/team/app:1 .\n", Warning, Reason::Pushed),
        ("args: [push, 'ghcr.io/team/app:1']", Warning, Reason::Pushed),
        ("output: {image: 'ghcr.io/team/app:1'}", Warning, Reason::Pushed),
        ("env: [{name: OUTPUT_IMAGE, value: 'ghcr.io/team/app:1'}]", Warning, Reason::Pushed),
        ("env: [{name: IMAGE_PUSH, value: 'ghcr.io/team/app:1'}]", Warning, Reason::Pushed),
        ("run: /kaniko/executor -d ghcr.io/team/app:1", Note, Reason::Pushed),
        ("command: [/kaniko/executor]\nargs: [-d, 'ghcr.io/team/app:1']", Note, Reason::Pushed),
        ("apiVersion: kpack.io/v1alpha2\nspec: {tag: 'ghcr.io/team/app:1'}", Note, Reason::Pushed),
        ("params: [{name: IMAGE, value: 'ghcr.io/team/app:1'}]", Warning, Reason::Pushed),
        ("kind: Secret\nstringData: {url: ghcr.io/team/charts, password: a}", Note, Reason::Url),
        ("source: {repoURL: ghcr.io/team/charts, chart: cache}", Note, Reason::Url),
        ("kind: Secret\nstringData: {repo: ghcr.io/team/charts}", Warning, Reason::Login),
        ("data: {forbiddenRepositories: 'quay.io/a/b,quay.io/a/c'}", Warning, Reason::Policy),
        ("args: ['--deny-images=quay.io/a/b:1']", Warning, Reason::Policy),
        (
            "apiVersion: constraints.gatekeeper.sh/v1beta1\nparameters: {repos: [quay.io/a/b]}",
            Warning,
            Reason::Policy,
        ),
        (
            "apiVersion: kyverno.io/v1\nvalidate: {containers: [{image: 'quay.io/a/b:1'}]}",
            Warning,
            Reason::Policy,
        ),
    ];
    let rules =
        Rules { map: vec!["ghcr.io=r.io/g".into(), "quay.io=r.io/q".into()], ..Rules::default() };
    for mapping in [to_registry("r.io"), Mapping::new(&rules).unwrap()] {
        for (text, severity, reason) in cases {
            let edited = run(text, &mapping, &ResourcePolicy::default()).unwrap();
            assert_eq!(edited.manifests[0].text(), text);
            let (found_severity, found_reason) = worst(&edited).expect(text);
            assert_eq!((found_severity, found_reason), (severity, reason), "{text}");
            assert!(edited.findings.images.is_empty(), "{text}");
        }
    }
}

#[test]
fn what_is_pulled_beside_those_still_moves() {
    for text in [
        "apiVersion: kyverno.io/v1\nmutate: {containers: [{image: 'quay.io/a/b:1'}]}",
        "kind: Secret\nstringData: {sidecar: 'quay.io/a/b:1'}",
        "destination: {image: 'quay.io/a/b:1'}",
        "env: [{name: PUSHGATEWAY_IMAGE, value: 'quay.io/a/b:1'}]",
        "env: [{name: IMAGE_URL, value: 'quay.io/a/b:1'}]",
        "env: [{name: RELATED_IMAGE_DESTINATION, value: 'quay.io/a/b:1'}]",
        "env: [{name: RELATED_IMAGE_TRUSTED_CA, value: 'quay.io/a/b:1'}]",
        "args: [build, '--helper-image=quay.io/a/b:1']",
        "args: [build, --helper-image, 'quay.io/a/b:1']",
        "run: docker run -d quay.io/a/b:1",
        "params: [{name: BUILDER_IMAGE, value: 'quay.io/a/b:1'}]",
        "run: docker push x && docker run -t quay.io/a/b:1",
        "containers: [{image: 'quay.io/a/b:1', args: [build]}]",
    ] {
        assert_eq!(listed(&edit(text)), ["r.io/a/b:1"], "{text}");
    }
}

#[test]
fn only_a_containers_image_with_no_tag_means_latest() {
    assert_eq!(listed(&edit("containers: [{image: quay.io/a/b}]")), ["r.io/a/b"]);
    for text in [
        "image: {repository: quay.io/a/b}",
        "image: {repository: quay.io/a/b, tag: '${TAG}'}",
        "spec: {image: quay.io/a/b, version: v2}",
        "args: [--image=quay.io/a/b, --tag=v2]",
    ] {
        let edited = edit(text);
        assert_eq!(edited.manifests[0].text(), text.replace("quay.io", "r.io"));
        let incomplete =
            Vec::from_iter(edited.findings.incomplete.iter().map(|entry| &entry.new_name));
        assert!(listed(&edited).is_empty() && incomplete == ["r.io/a/b"], "{text}");
    }
    let with_tag = edit("a: {image: {repository: quay.io/a/b}}\nb: {image: 'quay.io/a/b:1'}");
    assert_eq!((listed(&with_tag), with_tag.findings.incomplete.len()), (vec!["r.io/a/b:1"], 0));
}

#[test]
fn every_form_of_a_tag_in_another_field_is_read() {
    let digest = format!("sha256:{}", "0".repeat(64));
    let pinned = edit(&format!("image: {{repository: quay.io/a/b, tag: 'v2@{digest}'}}"));
    assert_eq!(listed(&pinned), [format!("r.io/a/b:v2@{digest}")]);
    assert_eq!(listed(&edit("image: quay.io/a/b\nimageTag: v2")), ["r.io/a/b:v2"]);

    let merged = "a: {image: &i {repository: quay.io/a/b, tag: v1}}\nb: {image: {<<: *i, tag: v2}}";
    assert_eq!(listed(&edit(merged)), ["r.io/a/b:v1", "r.io/a/b:v2"]);
    assert_eq!(edit(merged).manifests[0].text(), merged.replace("quay.io", "r.io"));
}
