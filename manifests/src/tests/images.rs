//! Where references hide, and what only looks like one.

use super::{assert_refused, run, to_registry};
use crate::{Reason, ResourcePolicy};

/// In a case, `«old|new»` marks each part that must change.
pub(super) fn sides(case: &str) -> [String; 2] {
    [0, 1].map(|side| {
        let parts = case.split(['«', '»']).enumerate();
        parts
            .map(
                |(index, part)| {
                    if index % 2 == 0 { part } else { part.split('|').nth(side).unwrap() }
                },
            )
            .collect()
    })
}

fn moved(text: &str) -> (String, Vec<(usize, Reason)>) {
    let edited = run(text, &to_registry("r.io"), &ResourcePolicy::default()).expect(text);
    let left = edited.findings.left_alone.iter().map(|left| (left.line, left.reason));
    (edited.manifests[0].text().to_owned(), left.collect())
}

#[test]
fn references_move_wherever_they_are() {
    let cases = [
        "containers:\n- image: «|r.io/library/»busybox # busybox\n",
        "ephemeralContainers: [{image: '«|r.io/»calico/node:v3'}]",
        "containers:\n- image: >-\n    «quay.io|r.io»/a/b:1\n",
        "containers:\n- image: «gcr.io/google_containers|r.io»/hyperkube-ARCH:VERSION\n",
        "containers:\n- image: «quay.io|r.io»/a/b:${TAG:-1}\n- image: \"«quay.io|r.io»/a/c:{{ tag }}\"\n",
        "spec: {baseImage: «|r.io/»prom/prometheus, ceph: {image: '«|r.io/library/»ceph:18'}}",
        "steps:\n- image: «|r.io/library/»alpine\n",
        "volumes:\n- image:\n    reference: «registry.k8s.io|r.io»/etcd:3\n",
        "image:\n  repository: «ghcr.io|r.io»/a/b\n  tag: v1\n",
        "data:\n  anything: «cgr.dev|r.io»/a/b@sha256:0123456789abcdef0123456789abcdef\n",
        "data: {description: «quay.io|r.io»/a/b, registry: «quay.io|r.io»/a/c:1}",
        "args: [-shell, «mcr.microsoft.com|r.io»/powershell:1, '--a=«quay.io|r.io»/a/b,«quay.io|r.io»/a/c']",
        "args: [--engine-image, '«|r.io/»longhornio/engine:v1', '--init-image=«|r.io/library/»busybox:1']",
        "env:\n- name: CSI_IMAGE\n  value: «|r.io/»longhornio/csi:v3\n",
        "value: |\n  4.2=«quay.io|r.io»/a/b:1\n  4.3=«quay.io|r.io»/a/b:2\n",
        "run: for i in «gcr.io|r.io»/a/b «gcr.io|r.io»/a/c:1; do pull $i ${X:-«gcr.io|r.io»/a/d:$V}; done",
        "pod.yaml: |-\n  containers:\n  - image: «|r.io/library/»busybox\n  # image: busybox\n",
        "a: '{\"b\": \"it''s\", \"image\": \"«|r.io/library/»redis:7\"}'",
        "a: \"b: |\\n  containers:\\n  - image: \\\"«|r.io/library/»redis\\\"\\n\"",
        "run: |\n  cat <<EOF\n  image: «|r.io/library/»nginx:1\n  EOF\n",
        "a: \"é\\u00e9\\t\\x41 🕓\\\n  \\ «quay.\\\n  io\\/a\\/b|r.io/a/b»:1\"",
        "a: one\n  two «quay.io|r.io»/a/b\n\n  three «quay.io|r.io»/a/c.\n",
        "default-image: &i «|r.io/library/»busybox\ncontainers:\n- image: *i\n",
        "base: &b {image: «|r.io/library/»busybox}\ncontainers:\n- <<: *b\n",
        "image: «a.example|r.io»/x/a:1\n---\nhelper: «a.example|r.io»/x/b\n",
        "image: «|r.io/»calico/node:1\nrun: docker run «|r.io/»calico/node:2\n",
        "openAPIV3Schema:\n  properties:\n    image: {default: '«quay.io|r.io»/a/b:1'}\n",
        "containers:\n- image: «|r.io/library/»busybox:1.36\n  args: ['--helper=«|r.io/library/»busybox:1.36', busybox:80]\n  env: [{name: HELPER, value: '«|r.io/library/»busybox:1.36'}]",
        "env: [{name: FRR_DEFAULT_IMG, value: '«|r.io/library/»alpine:3.19'}]",
        "- RELATED_IMAGE_REGISTRY=«|r.io/library/»registry:2\n- RELATED_IMAGE_NETWORK_POLICY=«|r.io/library/»busybox:1.36",
        "IMAGES: «|r.io/library/»nginx:1.2 «|r.io/library/»redis:7",
        "run: IMAGES=\"«|r.io/library/»nginx:1.2 «|r.io/library/»redis:7\" check db:5",
        "- --images=«|r.io/library/»amazonlinux:2023,«|r.io/library/»redis:7",
        "images: [{name: quay.io/a/b, newName: «ghcr.io|r.io»/a/b, newTag: v2}]",
        "image: {name: «quay.io|r.io»/a/b, tag: v1}",
        "a: {image: «a.example|r.io»/b, imagePullPolicy: Always}\nb: {image: «a.example|r.io»/c}",
        "a: '{\"sidecar\":\"«quay.io\\/a\\/c|r.io/a/c»:1\"}'",
        "a: \"it\\'s «quay.io|r.io»/a/b:1, \\\\\\'«quay.io|r.io»/a/c\\'\"\nb: 'c\\'",
        "containers:\n- image: \"«|r.io/library/»nginx\"#é quay.io/a/b:1\n  args: [-, «quay.io|r.io»/a/b,-]#c",
        "env: [1]\nenv: [«quay.io|r.io»/a/b]\n",
        "%YAML 1.1\n---\na: «quay.io|r.io»/a/b\n...\n%YAML 1.1\n---\n",
        "{\n\t\"image\": \"«quay.io|r.io»/a/b\"\n}\n{\"image\":\"«quay.io|r.io»/a/c\"}\n",
    ];
    for case in cases {
        let [before, after] = sides(case);
        assert_eq!(moved(&before), (after.clone(), Vec::new()), "{case}");
        assert_eq!(moved(&after).0, after);
    }
}

#[test]
fn lookalikes_stay_without_a_word() {
    let cases = [
        "apiVersion: apps.example.com/v1\nlabels: {app.kubernetes.io/name: a, image: b}",
        "key: eks.amazonaws.com/compute-type\nuser: system:heapster\nquay.io/a/b: c",
        "# quay.io/a/b:1\na: 1 # image: busybox",
        "openAPIV3Schema:\n  properties:\n    image: {type: string, example: 'a:1'}",
        "args: [--redis=redis:6379, text/html, 10.0.0.0/8, /var/lib/quay.io/a, 'https://example.com/a:1']",
        "icon: {image: logo.png}\nimage: ''\nb: {image: }\nc: {image: true}\nimagePullPolicy: Always",
        "containers:\n- image: r.io/a/b:1\n",
        "- IMAGE_CACHE_ADDR=redis:6379\n- IMAGE_SERVICE_HOST=imaginary:9000\n- --image-gc-addr=localhost:8080",
        "env: [{name: IMAGE_CACHE, value: 'redis:6379'}, {name: ALIAS, value: 'db:10.0.0.1'}]",
        "f:app.kubernetes.io/name: {}\nsystem:node: a",
    ];
    for case in cases {
        assert_eq!(moved(case), (case.to_owned(), Vec::new()));
    }
}

#[test]
fn doubtful_references_stay_and_are_reported() {
    let cases = [
        ("a: 1\n---\nb: |\n  c\n  corp.example/a/b:1\n", 5, Reason::UnknownHost),
        ("run: pull calico/node:v3", 1, Reason::NoHost),
        ("args: [--init-image=busybox]", 1, Reason::NoHost),
        ("spec: {image: ami-0abc}", 1, Reason::NoHost),
        ("image: 099720109477/ubuntu/images/jammy", 1, Reason::NoHost),
        ("image: r.io/a\nkey: a.example/role\nb: {image: 'a.example/b:1'}", 2, Reason::LabelKey),
        ("registry: nvcr\nimage: driver:1", 2, Reason::Split),
        ("a: |\n  quay.io/a/b:1: x\n  c: d\n", 2, Reason::MappingKey),
        ("a: '{\"quay.io/a/b:1\": 1}'", 1, Reason::MappingKey),
        ("containers:\n- image: &n nginx\n  name: *n", 2, Reason::Shared),
        ("pilot: {image: pilot, hub: '', tag: v1}", 1, Reason::Split),
        ("init: {image: proxyv2, resources: {}}", 1, Reason::NoHost),
        ("imageRegistry: registry.k8s.io", 1, Reason::Prefix),
        ("initContainer: {image: cuda, repository: nvcr, version: 11.2}", 1, Reason::Split),
        ("env: [{name: IMAGE_REPOSITORY, value: docker.io/istio}]", 1, Reason::Prefix),
        ("spec: {image: kope.io/k8s-1.8-debian-jessie-amd64-hvm-ebs}", 1, Reason::UnknownHost),
        ("spec: {image: cos-cloud/cos-stable-65-10323-99-0}", 1, Reason::NoHost),
        ("image: Canonical:UbuntuServer:18.04-LTS:latest", 1, Reason::NoHost),
        ("image: kinvolk:flatcar:stable:latest", 1, Reason::NoHost),
        ("valuesContent: |\n  image:\n    name: rancher/traefik\n    tag: v2", 3, Reason::NoHost),
        ("a: busybox@sha256:0123456789abcdef0123456789abcdef", 1, Reason::NoHost),
        ("- --helper=busybox:1.36", 1, Reason::NoHost),
        ("run: docker pull nginx:1.25", 1, Reason::NoHost),
        ("run: for i in alpine:3; do crictl pull $i; done", 1, Reason::NoHost),
        ("images: {\"quay.io/a/b:1\": x}", 1, Reason::MappingKey),
        ("images:\n  quay.io/a/b:1: x", 2, Reason::MappingKey),
        ("hub: docker.io/istio", 1, Reason::Prefix),
        ("a: gcr.io/google_containers", 1, Reason::Prefix),
        ("repos: [quay.io/a/]", 1, Reason::Prefix),
        ("containers:\n- image: ko://a.example/b", 2, Reason::Placeholder),
        ("containers:\n- image: auto", 2, Reason::Placeholder),
        ("containers:\n- image: '{{inputs.image}}'", 2, Reason::Placeholder),
        ("containers:\n- image: $REGISTRY/a:1", 2, Reason::Placeholder),
        ("run: pull gcr.io/a/b-${ARCH}", 1, Reason::Placeholder),
        ("containers:\n- image: '!*:latest'", 2, Reason::Pattern),
        ("imageReferences: ['ghcr.io/a/b*']", 1, Reason::Pattern),
        ("a: https://quay.io/a/b", 1, Reason::Url),
        ("description: Such as quay.io/a/b:1.", 1, Reason::Documentation),
        ("run: |\n  # pull quay.io/a/b:1\n  true", 2, Reason::Documentation),
    ];
    for (case, line, reason) in cases {
        let (text, left) = moved(case);
        assert_eq!(left, [(line, reason)], "{case}");
        assert_eq!(text.lines().nth(line - 1), case.lines().nth(line - 1));
    }
}

#[test]
fn a_digest_in_another_field_pins_the_image() {
    let digest = format!("sha256:{}", "0".repeat(64));
    for (fields, version) in [
        ("", format!("@{digest}")),
        ("tag: v1,", format!(":v1@{digest}")),
        ("tag: v1, useDigest: false,", ":v1".to_owned()),
    ] {
        let text = format!("image: {{repository: quay.io/a/b, {fields} digest: '{digest}'}}");
        let edited = run(&text, &to_registry("r.io"), &ResourcePolicy::default()).unwrap();
        let image = edited.findings.images.first().unwrap();
        assert_eq!(image.destination, Some(format!("r.io/a/b{version}")));
        assert_eq!(edited.manifests[0].text(), text.replace("quay.io", "r.io"));
    }
}

#[test]
fn a_tag_in_another_field_belongs_to_the_image() {
    let text =
        "a: {baseImage: quay.io/a/b, version: v2}\nimage: {repository: quay.io/a/c, tag: '1.10'}";
    let images =
        run(text, &to_registry("r.io"), &ResourcePolicy::default()).unwrap().findings.images;
    let names: Vec<_> = images.iter().filter_map(|image| image.destination.as_deref()).collect();
    assert_eq!(names, ["r.io/a/b:v2", "r.io/a/c:1.10"]);
}

#[test]
fn two_sources_may_not_share_a_name_and_tag() {
    let pair = |a, b| {
        run(
            &format!("- image: {a}\n- image: {b}\n"),
            &to_registry("r.io"),
            &ResourcePolicy::default(),
        )
    };
    let both = "quay.io/a/b:1 (in.yaml:1:10) and ghcr.io/a/b:1 (in.yaml:2:10) would both become r.io/a/b:1";
    assert_refused(pair("quay.io/a/b:1", "ghcr.io/a/b:1"), both);
    assert_refused(pair("quay.io/a/b", "ghcr.io/a/b:latest"), "r.io/a/b:latest");
    let fine = [
        ("quay.io/a/b:1", "ghcr.io/a/b:2"),
        ("eu.gcr.io/google-containers/pause:1", "registry.k8s.io/pause:1"),
        ("nginx:1", "index.docker.io/library/nginx:1"),
    ];
    for (a, b) in fine {
        assert_eq!(pair(a, b).unwrap().findings.moved, 2);
    }
}

#[test]
fn broken_and_oversized_documents_are_refused_with_their_place() {
    let laughs: String =
        (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let tower: String = (1..300).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let cases = [
        ("a: 1\n---\né: b: c\n".to_owned(), "in.yaml:3:5: invalid YAML"),
        ("a: 1\r\nb: *c\r\n".to_owned(), "in.yaml:2:4: invalid YAML"),
        ("a: \"it\\'s\\q\"".to_owned(), "in.yaml:1:4: invalid YAML"),
        ("- [-]\n".repeat(300), "limit of 256 YAML errors"),
        ("a: 1\nb:\u{a0}2\nc: 3".to_owned(), "2:3 is a no-break"),
        ("a: &a [*a]".to_owned(), "inside its own anchor"),
        ("- ".repeat(201), "limit of 200 levels"),
        (format!("a0: &a0 x\n{tower}"), "limit of 200 levels"),
        (format!("a0: &a0 x\n{laughs}"), "limit of 100 times"),
    ];
    for (text, phrase) in cases {
        assert_refused(run(&text, &to_registry("r.io"), &ResourcePolicy::default()), phrase);
    }
}
