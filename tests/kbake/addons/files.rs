//! Where manifests come from, and where they go.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{MOVED, POD, addons, folder_of, names, read};
use crate::support::Run;

#[test]
fn standard_input_is_plain_and_only_manifests_reach_standard_output() {
    let folder =
        folder_of(&[("in", &format!("{POD}a: \"{{{{ pillar.x }}}}\"\nb: corp.example/c:d"))]);
    let stdin = File::open(folder.path().join("in")).unwrap();
    let (stdout, stderr) = addons(&folder, "- --registry r.io").stdin(stdin).exits(0);
    assert_eq!(stdout, read(&folder, "in").replace(POD, MOVED));
    assert!(
        stderr.starts_with("warning: <stdin>:6: left corp.example/c:d alone: its host"),
        "{stderr}"
    );
}

#[test]
fn several_files_make_one_stream() {
    let folder = folder_of(&[
        ("a.json", "{}"),
        ("b.yaml", "\u{feff}b: 1"),
        ("c.yaml", ""),
        ("d/b.yaml", "# d\n---\nd: 1\n"),
    ]);
    assert_eq!(addons(&folder, ". b.yaml").succeeds(), "---\n{}\n---\nb: 1\n# d\n---\nd: 1\n");
}

#[test]
fn objects_as_jq_writes_them_become_documents_of_the_stream() {
    let folder = folder_of(&[("a.json", "{\"a\": 1}\n{\"b\": 1}\n"), ("c.yaml", "c: 1\n")]);
    assert_eq!(addons(&folder, ".").succeeds(), "---\n{\"a\": 1}\n---\n{\"b\": 1}\n---\nc: 1\n");
}

#[test]
fn a_pillar_includes_from_its_own_folder() {
    let folder = folder_of(&[
        ("pillar/top.sls", "{% include 'dns.sls' %}"),
        ("pillar/dns.sls", "port: 53"),
        ("t.yaml.in", "a: {{ pillar.port }}"),
    ]);
    assert_eq!(addons(&folder, "t.yaml.in --pillar pillar/top.sls").succeeds(), "a: 53");
}

#[test]
fn a_folder_keeps_its_shape_and_leaves_out_what_is_no_manifest() {
    let folder = folder_of(&[
        ("in/A.YAML", POD),
        ("in/sub/b.yaml.in", "port: {{ port }}\n"),
        ("in/README.md", "a: b: c"),
        ("in/Makefile.in", "{{"),
        ("in/.git/c.yaml", "{"),
        ("in/values.yaml", "port: 53"),
    ]);
    for _ in 0..2 {
        addons(&folder, "in --registry r.io --values in/values.yaml --output in/out").succeeds();
        assert_eq!(names(folder.path().join("in/out")), ["A.YAML", "sub/b.yaml"]);
    }
    assert_eq!(read(&folder, "in/out/A.YAML"), MOVED);
    assert_eq!(read(&folder, "in/out/sub/b.yaml"), "port: 53\n");
}

#[test]
fn in_place_keeps_modes_and_links_and_touches_only_what_changes() {
    let folder = folder_of(&[("real/a.yaml", POD), ("in/b.yaml", MOVED)]);
    let [real, link, same] =
        ["real/a.yaml", "in/a.yaml", "in/b.yaml"].map(|name| folder.path().join(name));
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    symlink(&real, &link).unwrap();
    let inode = same.metadata().unwrap().ino();

    addons(&folder, "in --registry r.io --in-place").succeeds();
    assert_eq!(read(&folder, "real/a.yaml"), MOVED);
    assert_eq!(real.metadata().unwrap().mode() & 0o777, 0o640);
    assert!(link.is_symlink());
    assert_eq!(same.metadata().unwrap().ino(), inode);
    assert_eq!(names(&folder), ["in/a.yaml", "in/b.yaml", "real/a.yaml"]);
}

#[test]
fn files_keep_the_encoding_that_they_were_saved_in() {
    let marked = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let encodings: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let folder = folder_of(&[("t.yaml.in", "a: {{ a }}")]);
        let path = folder.path().join("a.yaml");
        fs::write(&path, encode(marked(POD))).unwrap();
        fs::write(folder.path().join("values"), encode(marked("a: é\n"))).unwrap();

        assert_eq!(addons(&folder, "t.yaml.in --values values").succeeds(), "a: é");
        assert!(
            addons(&folder, "a.yaml --registry r.io").succeeds().ends_with("r.io/a/b:1 # é\r\n")
        );
        addons(&folder, "a.yaml --registry r.io --in-place").succeeds();
        assert_eq!(fs::read(&path).unwrap(), encode(marked(MOVED)));
    }
}

#[test]
fn reports_write_nothing() {
    let folder = folder_of(&[("a.yaml", POD), ("b.yaml", MOVED)]);
    let run = |options: &str| addons(&folder, &format!("a.yaml b.yaml {options}"));
    assert_eq!(run("--registry r.io --check").exits(1).0, "a.yaml\n");
    assert_eq!(run("--registry r.io --keep quay.io --check").succeeds(), "");
    assert_eq!(run("--list-images").succeeds(), "quay.io/a/b:1\nr.io/a/b:1\n");
    assert_eq!(run("--registry r.io --list-images").succeeds(), "r.io/a/b:1\n");
    let hunk = "@@ -1,4 +1,4 @@\n kind: Pod\n spec:\n   containers:\n";
    let lines = "-  - image: quay.io/a/b:1 # é\n+  - image: r.io/a/b:1 # é\n";
    assert_eq!(
        run("--registry r.io --diff").succeeds(),
        format!("--- a.yaml\n+++ a.yaml\n{hunk}{lines}")
    );
    let summary: Value =
        serde_json::from_str(&run("--registry r.io --list-images --json").succeeds()).unwrap();
    assert_eq!(
        summary["images"][0],
        json!({"source": "quay.io/a/b:1", "destination": "r.io/a/b:1"})
    );
    assert_eq!(read(&folder, "a.yaml"), POD);
}

#[test]
fn the_variable_moves_only_kubernetes_own_images() {
    let mut run = addons(".", "--list-images");
    let images = run.env("KUBE_ADDON_REGISTRY", "v.io/k").succeeds();
    assert_eq!(images, "docker.io/fluent/fluentd:v1.18-1\nv.io/k/coredns/coredns:v1.11.3\n");
}

#[test]
fn after_any_error_no_file_is_written() {
    let files = [
        ("a.yaml", POD),
        ("bad.yaml", "a: 1\nb: c: d\n"),
        ("docs/README.md", ""),
        ("other/a.yaml", POD),
        ("t.yaml", "a: {{ 1 }}"),
        ("t.yaml.in", "a: 1"),
        ("taken/t.yaml/file", ""),
        ("wide.yaml", "a\0:\0"),
    ];
    let cases = [
        ("bad.yaml --in-place", 2, "bad.yaml:2:5: invalid YAML"),
        ("bad.yaml --output out", 2, "bad.yaml:2:5: invalid YAML"),
        ("wide.yaml --in-place", 2, "wide.yaml:1:2: this is neither UTF-8"),
        ("missing.yaml --in-place", 2, "missing.yaml"),
        ("docs --in-place", 2, "docs holds no manifest"),
        ("t.yaml --in-place", 2, "would replace the template t.yaml"),
        ("t.yaml --output .", 2, "would replace the input t.yaml"),
        ("- --in-place", 2, "no file to replace for <stdin>"),
        ("other --output out", 2, "a.yaml and other/a.yaml would both be written as a.yaml"),
        ("t.yaml t.yaml.in", 2, "would both be written as t.yaml"),
        ("--memory-limit 200MB --in-place", 2, "not a quantity"),
        ("--diff --in-place", 2, "cannot be used with"),
        ("t.yaml --output taken", 1, "not a file"),
    ];
    for (options, code, phrase) in cases {
        let folder = folder_of(&files);
        addons(&folder, &format!("--registry r.io a.yaml {options}")).fails(code, &[phrase]);
        assert_eq!(names(&folder), files.map(|(name, _)| name), "{options}");
        assert_eq!(read(&folder, "a.yaml"), POD);
    }
}

#[test]
fn a_file_past_the_size_limit_is_refused_unread() {
    let folder = folder_of(&[]);
    File::create(folder.path().join("huge.yaml")).unwrap().set_len(1 << 40).unwrap();
    addons(&folder, "huge.yaml").fails(2, &["limit of 256 MiB"]);
}

#[test]
fn a_file_of_macros_is_no_manifest() {
    let folder = folder_of(&[
        ("in/macros.j2", "# Helpers\n{% macro port() %}53{% endmacro %}\n"),
        ("in/a.yaml.j2", "{% import 'macros.j2' as m %}port: {{ m.port() }}"),
        ("in/off.yaml.j2", "{% if false %}a: 1{% endif %}"),
    ]);
    addons(&folder, "in --output out").succeeds();
    assert_eq!(names(folder.path().join("out")), ["a.yaml", "off.yaml"]);
}
