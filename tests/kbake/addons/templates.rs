//! Templates, with Jinja2 as the judge.

use std::path::Path;
use std::process::Command;

use super::{addons, folder_of, names, read};
use crate::support::{Run, shared_data};

/// Renders with the options that Salt gives Jinja2.
fn jinja2(folder: &Path, template: &str, values: &str) -> String {
    const SCRIPT: &str = "
import jinja2, json, sys
environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader('.'), undefined=jinja2.StrictUndefined,
    extensions=['jinja2.ext.do', 'jinja2.ext.loopcontrols'], keep_trailing_newline=True)
sys.stdout.write(environment.get_template(sys.argv[1]).render(json.load(open(sys.argv[2]))))";
    Command::new("/usr/bin/python3")
        .current_dir(folder)
        .args(["-c", SCRIPT, template, values])
        .succeeds()
}

#[test]
fn the_language_renders_as_in_jinja2() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kbake/addons/templates");
    let expected = jinja2(&folder, "language.yaml.in", "values.json");
    assert_eq!(addons(&folder, "language.yaml.in --values values.json").succeeds(), expected);
}

#[test]
#[ignore = "needs ../shared/data"]
fn kubernetes_own_templates_render_as_in_jinja2_on_shared_data() {
    let salt = shared_data("addons/salt");
    let render = |name: &str| addons(&salt, &format!("{name} --values ../values.json")).succeeds();
    let content = |text: String| -> Vec<String> {
        text.lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect()
    };
    assert!(!names(&salt).is_empty());
    for name in names(&salt) {
        match name.strip_suffix(".base").or(name.strip_suffix(".sed")) {
            // Kubernetes generated these from one source.
            Some(stem) => {
                assert_eq!(content(render(&name)), content(render(&format!("{stem}.in"))))
            }
            None => assert_eq!(render(&name), jinja2(&salt, &name, "../values.json"), "{name}"),
        }
    }
}

#[test]
fn the_extension_picks_the_syntax_and_the_option_overrides_it() {
    let text = "a: '{{ x }} __PILLAR__X__ $X'";
    let cases = [
        ("a.yaml.J2", "", "a: '1 __PILLAR__X__ $X'"),
        ("a.yaml.base", "", "a: '{{ x }} 1 $X'"),
        ("a.yaml.sed", "", "a: '{{ x }} __PILLAR__X__ 1'"),
        ("a.yaml", "", text),
        ("a.yaml", "--template jinja", "a: '1 __PILLAR__X__ $X'"),
        ("a.yaml.in", "--template none", text),
    ];
    for (name, option, expected) in cases {
        let folder = folder_of(&[(name, text), ("values", "x: 1")]);
        assert_eq!(
            addons(&folder, &format!("{name} --values values {option}")).succeeds(),
            expected
        );
    }
}

#[test]
fn set_outranks_the_pillar_which_outranks_values() {
    let folder = folder_of(&[
        ("t.yaml", "a: [{{ pillar.a }}, {{ pillar.b }}, {{ pillar.c + 1 }}]"),
        ("values", "pillar: {a: 1, b: 1, c: 1}"),
        ("pillar.sls", "b: 2\nc: 2"),
    ]);
    let output =
        addons(&folder, "t.yaml --set pillar.c=3 --pillar pillar.sls --values values").succeeds();
    assert_eq!(output, "a: [1, 2, 4]");
    addons(&folder, "t.yaml").fails(2, &["t.yaml:1: undefined", "pillar.a", "--set"]);
}

#[test]
fn a_template_includes_nothing_from_above_its_folder() {
    let folder = folder_of(&[("in/t.yaml.in", "{% include '../outside' %}"), ("outside", "a: 1")]);
    addons(&folder, "in").fails(2, &["t.yaml.in:1: template not found"]);
}

#[test]
fn the_builtin_addons_take_an_empty_value_for_none_and_a_quoted_count() {
    let folder = folder_of(&[(
        "pillar",
        "dns_domain:\nlogging_image:\nstorage_provisioner:\ndns_replicas: '2'",
    )]);
    assert_eq!(addons(&folder, "--pillar pillar").succeeds(), addons(&folder, "").succeeds());
}

#[test]
fn a_value_stays_one_value_in_the_builtin_addons() {
    let folder = folder_of(&[("values", r#"pillar: {storage_class: "a\"\nkind: Secret"}"#)]);
    addons(&folder, "--values values --set grains.cloud=aws --output out").succeeds();
    let output = folder.path().join("out");
    assert_eq!(names(&output), ["dns.yaml", "logging.yaml", "storage-class.yaml"]);
    assert!(read(&output, "storage-class.yaml").contains(r#"  name: "a\"\nkind: Secret""#));
    for (root, key) in [("pillar", "dns_domain"), ("pillar", "dns_replicas"), ("grains", "cloud")] {
        let values = format!(r#"{root}: {{{key}: "a\nkind: Secret"}}"#);
        let folder = folder_of(&[("values", values.as_str())]);
        addons(&folder, "--values values").fails(2, &[&format!("{root}.{key} is not")]);
    }
}

#[test]
fn a_plain_file_that_reads_a_given_value_gets_a_warning() {
    let text = "# {{ note }}\na: '{{ port }}'\n";
    let folder =
        folder_of(&[("a.yaml", text), ("port", "port: 1"), ("other", "{note: 1, por: 1}")]);
    let cases = [
        ("--values port", true),
        ("--values port --template none", false),
        ("--values other", false),
    ];
    for (options, warns) in cases {
        let (stdout, stderr) = addons(&folder, &format!("a.yaml {options}")).exits(0);
        assert_eq!((stdout.as_str(), stderr.contains("--template jinja")), (text, warns));
    }
}

#[test]
fn a_set_value_that_no_template_reads_is_an_error() {
    let folder = folder_of(&[
        (
            "loop.yaml.in",
            "{% for key, value in labels.items() %}{{ key }}: {{ value }}{% endfor %}",
        ),
        ("a.yaml.sed", "a: $DNS_DOMAIN"),
    ]);
    for key in ["pillar.dns_replica", "dns_replicas"] {
        addons(&folder, &format!("--set {key}=3"))
            .fails(2, &[&format!("no template reads {key}"), "did you mean pillar.dns_replicas?"]);
    }
    addons(&folder, ". --set labels.a=1 --set pillar.dns_domain=b").succeeds();
    addons(&folder, "a.yaml.sed --set labels.a=1 --set pillar.dns_domain=b")
        .fails(2, &["labels.a"]);
}

#[test]
fn salt_text_that_a_plain_manifest_carries_is_not_rendered() {
    let text = "kind: ConfigMap\ndata:\n  top.sls: |\n    name: {{ pillar.get('a', 1) }}\n";
    let folder = folder_of(&[("a.yaml", text)]);
    assert_eq!(addons(&folder, "a.yaml").succeeds(), text);
}

#[test]
fn there_is_a_storage_class_only_for_a_named_cloud() {
    let (manifests, notes) = addons(".", "").exits(0);
    assert!(
        !manifests.contains("StorageClass") && notes.contains("--set grains.cloud="),
        "{notes}"
    );
    assert!(addons(".", "--set grains.cloud=gce").succeeds().contains("pd.csi.storage.gke.io"));
    addons(".", "--set pillar.storage_class=fast").fails(2, &["grains.cloud"]);
}
