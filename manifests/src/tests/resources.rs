//! Limits and requests, in each style that a file can have.

use anyhow::Result;

use super::{assert_refused, guaranteed, run};
use crate::{Mapping, Overrides, ResourcePolicy, TextFile};

fn set(text: &str, policy: &ResourcePolicy) -> Result<String> {
    Ok(run(text, &Mapping::default(), policy)?.manifests[0].text().to_owned())
}

fn drop_cpu() -> ResourcePolicy {
    ResourcePolicy { drop_cpu_limits: true, ..ResourcePolicy::default() }
}

/// Checks a diff with no header: each line starts with a space, `-` or `+`.
#[track_caller]
fn check(policy: &ResourcePolicy, diff: &str) {
    for line_break in ["\n", "\r\n"] {
        let [before, after] = ['+', '-'].map(|other| {
            let lines = diff.lines().filter(|line| !line.is_empty() && !line.starts_with(other));
            lines.map(|line| &line[1..]).collect::<Vec<_>>().join(line_break)
        });
        assert_eq!(set(&before, policy).expect(&before), after);
        assert_eq!(set(&after, policy).unwrap(), after);
    }
}

#[test]
fn new_lines_follow_the_style_of_the_file() {
    include_str!("guaranteed.txt").split("\n\n").for_each(|case| check(&guaranteed(), case));
}

#[test]
fn a_limit_that_was_only_for_cpu_leaves_nothing_but_its_comments() {
    include_str!("drop-cpu.txt").split("\n\n").for_each(|case| check(&drop_cpu(), case));
}

#[test]
fn other_keys_called_resources_stay() {
    let text = "rules: [{resources: [pods]}]
spec: {resources: {limits: {cpu: 1}}, ephemeralContainers: [{image: a}], containers: [{name: patch}]}
---
{apiVersion: kyverno.io/v1, kind: Policy, metadata: {}, containers: [{resources: {limits: {cpu: '?*'}}}]}
";
    assert_eq!(set(text, &guaranteed()).unwrap(), text);
}

#[test]
fn a_shared_block_is_refused_when_its_users_differ() {
    let cases = [
        ("containers:\n- resources:\n    limits: &l {cpu: 1, memory: 1Gi}\n    requests: *l\n", 3),
        (
            "containers:\n- resources:\n    limits: &l {cpu: 1}\n    requests: &r {memory: 1}\n- resources: {requests: *r}\n",
            4,
        ),
        ("containers:\n- resources: &r {limits: {cpu: 1}}\nclaim: *r\n", 2),
        ("containers:\n- resources:\n    limits: {cpu: &c 1}\nthreads: *c\n", 3),
    ];
    for (text, line) in cases {
        assert_refused(
            set(text, &drop_cpu()),
            &format!("different resources (see line {})", text.lines().count()),
        );
        assert_refused(set(text, &drop_cpu()), &format!("in.yaml:{line}:"));
    }
}

#[test]
fn a_bad_quantity_is_refused_with_its_place() {
    let text = "containers:\n- resources:\n    limits:\n      memory: 200MB\n";
    assert_refused(
        set(text, &drop_cpu()),
        "in.yaml:4:15: limits.memory: \"200MB\" is not a quantity",
    );
    assert_refused(
        set("containers: [{resources: [a]}]", &drop_cpu()),
        "in.yaml:1:26: resources is not a mapping",
    );
}

fn with_file(text: &str) -> Result<ResourcePolicy> {
    let overrides = Overrides::new(TextFile::new("sizes.yaml", text))?;
    Ok(ResourcePolicy { overrides: Some(overrides), ..ResourcePolicy::default() })
}

#[test]
fn the_most_specific_line_of_a_resources_file_wins() {
    let file = "system/Pod/dns: {a: {limits: {memory: 2Gi}}}\ndns: {a: {limits: {memory: 1Gi, cpu: '010'}}}";
    let diff = "
 kind: Pod
 metadata: {name: dns, namespace: system}
 containers:
-- {name: a, resources: {limits: {memory: '1Mi'}}}
+- {name: a, resources: {limits: {memory: '2Gi', cpu: \"010\"}}}
 - {name: b, image: b}";
    check(&with_file(file).unwrap(), diff);
}

#[test]
fn a_workload_is_matched_whatever_its_case() {
    let diff = "
 kind: Pod
 metadata: {name: RELEASE-NAME-web, namespace: NAMESPACE}
 containers:
-- {name: a, resources: {requests: {memory: 1Mi}}}
+- {name: a, resources: {requests: {memory: 0}}}";
    check(
        &with_file("NAMESPACE/Pod/RELEASE-NAME-web: {a: {requests: {memory: 0}}}").unwrap(),
        diff,
    );
}

#[test]
fn a_limit_from_the_file_does_not_become_a_request_in_a_second_run() {
    let overrides = with_file("p: {a: {limits: {memory: 300Mi, cpu: 2}}}").unwrap().overrides;
    let diff = "
 metadata: {name: p}
 containers:
 - name: a
   image: a
+  resources:
+    limits:
+      memory: 300Mi
+      cpu: 2
+    requests:
+      memory: 200Mi";
    check(&ResourcePolicy { overrides, ..guaranteed() }, diff);
}

#[test]
fn a_resources_file_that_cannot_be_right_is_refused() {
    let pod = "{kind: Pod, metadata: {name: dns}, containers: [{name: main, resources: {requests: {cpu: 2}}}]}";
    let cases = [
        ("dns: {mian: {limits: {cpu: 3}}}", "did you mean dns: main?"),
        ("dns: {main: {limits: {cpu: 1}}}", "would request 2 of cpu, above its limit of 1"),
        ("dns: {main: {limit: {cpu: 1}}}", "sizes.yaml:1:14: expected limits or requests"),
        ("dns: {main: {limits: {\"a/b: c\": 1}}}", "is not a resource"),
        ("dns: {main: {limits: {cpu: fast}}}", "sizes.yaml:1:28: limits.cpu"),
        ("dns: {main: {limits: {memory: 300m}}}", "sizes.yaml:1:31: 300m is less than a megabyte"),
        ("- dns", "not a mapping"),
    ];
    for (file, phrase) in cases {
        assert_refused(with_file(file).and_then(|policy| set(pod, &policy)), phrase);
    }
}
