//! `kbake.toml`: what `init` writes, what is refused, and the schema.

use super::{Project, ids, result, tree};
use crate::support::Run;
use crate::transfers::rig::kbake;

const UPLOAD: &str = "[upload]\ndestination = 'releases'\n";

#[test]
fn init_keeps_any_text_as_text_and_replaces_nothing_unasked() {
    let project = Project::new("mine");
    let init = || {
        let mut command = kbake("init");
        command.current_dir(project.path(""));
        command
    };
    init().fails(2, &["kbake.toml is there already", "--force"]);
    assert_eq!(project.read("kbake.toml"), "mine");

    let odd = "a \"b\" 'c' \\n\nSOURCE\n[ami]";
    init().args(["--force", "--kubernetes", odd]).succeeds();
    let file: toml::Table = project.read("kbake.toml").parse().unwrap();
    assert_eq!(file["kubernetes"].as_str(), Some(odd));
    assert_eq!(file["image"][0].get("no-source"), None);

    project.write("bin/kubelet", "");
    init().args(["--force", "--kubernetes=bin"]).succeeds();
    let file: toml::Table = project.read("kbake.toml").parse().unwrap();
    assert_eq!(file["image"][0]["no-source"].as_bool(), Some(true));
}

#[test]
fn a_slip_is_refused_with_its_line_and_the_remedy() {
    let cases: &[(&str, &[&str])] = &[
        ("kubernets = 'stable'", &[":1:1", "did you mean `kubernetes`?"]),
        ("[[images]]", &[":1:3", "did you mean `image`?"]),
        ("[[image]]\n\n  packages = []", &[":3:3", "[[image]] has no key", "mean `package`?"]),
        ("[[image]]\npause_image = 'a'", &[":2:1", "did you mean `pause-image`?"]),
        ("[[addons]]\nmemory-limt = '1Gi'", &[":2:1", "did you mean `memory-limit`?"]),
        ("[hyperkube]\njobs = 4", &[":2:1", "it belongs in the top of the file"]),
        ("[verify]\ncolour = 1", &[":2:1", "its keys are addon, api-versions, chart-repo"]),
        ("kubernetes = 1.30", &[":1:14", "put it in quotes"]),
        ("kubernetes = ['1.30']", &[":1:14", "takes one value"]),
        ("kubernetes = stable", &[":1:14", "text goes in quotes"]),
        ("jobs = 0", &[":1:8", "`jobs` is wrong"]),
        ("format = '1'", &[":1:10", "use no quotes"]),
        ("format = 2\nnovelty = 1", &[":1:10", "upgrade kbake"]),
        ("verify = false", &[":1:10", "write [verify]"]),
        ("[[image]]\nsize = 'large'", &[":2:8", "expected a size such as"]),
        ("[[image]]\nverify = 'no'", &[":2:10", "true or false"]),
        ("[[image]]\ndistro = []", &[":2:1", "name at least one"]),
        ("[[image]]\nname = '../a'", &[":2:8", "a name starts with"]),
        ("[[image]]\nsource = 'a'\nno-source = true", &["`no-source` cannot go with `source`"]),
        ("[verify]\nfirmware = 'efi'", &[":2:12", "one of bios, uefi"]),
        ("[[image]]\n[verify]\nnodes = 3", &[":2:1", "[verify] needs `cluster`"]),
        ("[[image]]\n[verify]\ncluster = true\nnodes = 1", &[":4:9", "expected 2 to 8"]),
        (
            "[[image]]\nverify = false\n[verify]\ncluster = true",
            &[":4:11", "no image for the cluster"],
        ),
        ("[hyperkube]\npush = [\n'r.test/a',\n'nohost',\n]", &[":4:1", "a host and a path"]),
        ("[[addons]]\nset = { a = 1 }", &[":2:7", "KEY=VALUE"]),
        ("[[addons]]\nregistry = 'r.test/{region}'", &[":1:1", "no region is given"]),
        ("[[addons]]\nkubeadm = true", &[":1:1", "add a `registry`"]),
        ("[[image]]\noverlay = ['a', '']", &[":2:17", "`overlay` is empty"]),
        ("[[image]]\nformat = 'raw,vmdk'", &[":2:10", "one of raw, raw.zst, qcow2"]),
        ("[[addons]]\nlayout = 'deep'", &[":2:10", "one of path, host, flat"]),
        ("", &["nothing to release"]),
    ];
    for (text, phrases) in cases {
        let project = Project::new(&format!("{text}\n{UPLOAD}"));
        project.release(&[]).fails(2, &[&["kbake.toml"], *phrases].concat());
        assert_eq!(Vec::from_iter(tree(&project.path("")).into_keys()), ["kbake.toml"], "{text}");
    }
}

#[test]
fn the_destination_and_the_markers_are_checked_and_no_password_is_repeated() {
    let refused = |upload: &str, phrases: &[&str]| {
        Project::new(&format!("[[addons]]\n{upload}")).release(&[]).fails(2, phrases)
    };
    refused("", &["nowhere to go", "add [upload]"]);
    refused("[upload]", &[":2:1", "[upload] needs `destination`"]);
    refused(&format!("{UPLOAD}marker = 'a-{{minr}}'"), &[":4:10", "{minor}"]);
    refused(&format!("{UPLOAD}marker = '/a'"), &[":4:10", "not a relative path"]);
    for line in ["destination = 'https://me:secret@host'", "destination = https://me:secret@host"] {
        assert!(!refused(&format!("[upload]\n{line}"), &[":3:"]).contains("secret"));
    }
    Project::new("").release(&["absent.toml"]).fails(2, &["absent.toml", "kbake init"]);
}

#[test]
fn a_library_names_the_key_in_a_release_and_the_flag_in_a_command() {
    let project = Project::new(&format!("[[addons]]\nmap = 'quay.io'\n{UPLOAD}"));
    project.release(&[]).fails(2, &["`map` quay.io has no ="]);
    kbake("addons").arg("--map=quay.io").fails(2, &["--map quay.io has no ="]);
    // `only` is not a key of the file, so even a release's message writes it as a flag.
    Project::new(&format!("[[addons]]\n{UPLOAD}"))
        .release(&["--only=addons"])
        .fails(2, &["which --only needs"]);
}

#[test]
fn the_layout_of_the_file_is_no_change_and_its_paths_are_its_own() {
    let project = Project::new("");
    let file =
        "kubernetes = 'v1.32.3'\n[[addons]]\nregion = ['a', 'b']\n[upload]\ndestination = ['r']\n";
    project.write("sub/my.toml", file);
    let plan = result(&mut project.release(&["sub/my.toml", "--plan"]), 0);
    assert_eq!(ids(&plan), ["addons-a", "addons-b"]);

    let retyped = "\u{feff}# Mine\r\nformat = 1\r\nupload.destination = \"r\"\r\njobs = 4\r\n\
                   kubernetes = 'v1.32.3'\r\n[addons]\r\nkubeadm = false\r\nregion = ['a','b',]";
    project.write("sub/my.toml", retyped);
    let release = result(&mut project.release(&["sub/my.toml"]), 0);
    assert_eq!(release["build"], plan["build"]);
    assert_eq!(release["record"], "sub/out/release/release.json");
    assert_eq!(plan["build"], project.read("sub/r/v1.32.3/build.txt"));
}

#[test]
fn a_table_is_pinned_by_the_same_digest_as_in_0_2_0() {
    for (referrers, digest) in [
        (true, "sha256:b667db333a044df642f1209f8cefb298aeced536dc6f4eb2ae45951721a6566f"),
        (false, "sha256:80cdee63bfc136d1750d682a190255d3721bd8cc1341e16088952041e4172e55"),
    ] {
        let addons = format!("[[addons]]\nmirror = false\nreferrers = {referrers}");
        let project = Project::new(&format!("kubernetes = 'v1.32.3'\n{addons}\n{UPLOAD}"));
        project.release(&["--plan"]).succeeds();
        assert_eq!(project.json("release.lock")["settings"]["[[addons]]"], digest);
    }
}

#[cfg(feature = "aws")]
#[test]
fn the_shipped_schema_is_the_generated_one() {
    let shipped = fs_err::read_to_string(super::docs("kbake.schema.json")).unwrap();
    let generated = kbake("release").arg("--schema").succeeds();
    assert!(shipped == generated, "run `kbake release --schema >docs/kbake.schema.json`");
}

#[test]
fn every_flag_that_shapes_an_image_is_a_key() {
    let schema = result(kbake("release").arg("--schema"), 0);
    let help = kbake("image").arg("-h").succeeds();
    let flags = help.lines().filter(|line| line.trim_start().starts_with('-'));
    let flags = flags.filter_map(|line| line.split("--").nth(1)?.split(' ').next());
    let is_key = |flag: &&str| {
        // A release names the images of preloaded manifests as its addons do.
        let tables = [&schema, &schema["definitions"]["image"], &schema["definitions"]["addons"]];
        tables.iter().any(|table| table["properties"].get(flag).is_some())
    };
    let mut others = Vec::from_iter(flags.filter(|flag| !is_key(flag)));
    others.sort_unstable();
    assert_eq!(
        others,
        ["dry-run", "help", "json", "lock", "offline", "quiet", "update", "verbose"]
    );
}
