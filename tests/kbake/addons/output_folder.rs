//! `--output` replaces and removes only what kbake wrote, and keeps private files private.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::{MOVED, POD, addons, folder_of, names, read};
use crate::support::{Run, write};

#[test]
fn a_file_that_kbake_did_not_write_or_that_was_edited_needs_force() {
    let own = "kind: ConfigMap\nmetadata: {name: mine}\n";
    let folder = folder_of(&[("out/dns.yaml", own), ("out/own.yaml", own)]);
    addons(&folder, "--output out").fails(1, &["out/dns.yaml was not written by kbake", "--force"]);
    assert_eq!(names(&folder), ["out/dns.yaml", "out/own.yaml"]);
    assert_eq!(read(&folder, "out/dns.yaml"), own);

    addons(&folder, "--output out --force").succeeds();
    addons(&folder, "--output out --registry r.io").succeeds();
    let edited = read(&folder, "out/dns.yaml").replace("cache 30", "cache 60");
    assert!(edited.contains("r.io/coredns"));
    write(folder.path().join("out/dns.yaml"), &edited);
    addons(&folder, "--output out --registry r.io").fails(1, &["has been edited"]);
    assert_eq!([read(&folder, "out/dns.yaml"), read(&folder, "out/own.yaml")], [&edited, own]);
}

#[test]
fn the_output_of_a_deleted_input_goes_and_that_of_another_run_stays() {
    let inputs = ["in/a.yaml", "in/sub/b.yaml", "in/edited.yaml", "x/c.yaml", "x/d.yaml"];
    let folder = folder_of(&inputs.map(|name| (name, POD)));
    let out = folder.path().join("out");
    for paths in ["in", "x/c.yaml", "x/d.yaml", "--set grains.cloud=gce"] {
        addons(&folder, &format!("{paths} --output out")).succeeds();
    }
    let built_in = ["dns.yaml", "edited.yaml", "logging.yaml"];
    let all =
        [&["a.yaml", "c.yaml", "d.yaml"][..], &built_in, &["storage-class.yaml", "sub/b.yaml"]];
    assert_eq!(names(&out), all.concat());

    write(out.join("edited.yaml"), MOVED);
    for name in ["in/sub/b.yaml", "in/edited.yaml", "x/d.yaml"] {
        fs::remove_file(folder.path().join(name)).unwrap();
    }
    // From another working folder, as a checkout in another place would be.
    addons(folder.path().join("in"), ". --output ../out").fails(0, &["Removed", "kept"]);
    addons(&folder, "x/c.yaml --output out").succeeds();
    addons(&folder, "--output out").succeeds();
    assert_eq!(names(&out), [&["a.yaml", "c.yaml"][..], &built_in].concat());
    assert_eq!(read(&out, "edited.yaml"), MOVED);
}

#[test]
fn a_folder_that_0_2_0_wrote_is_taken_over_and_loses_nothing() {
    // Written with `kbake addons in --registry old.example --set pillar.domain=old.local --output out`.
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kbake/releases/0.2.0/addons");
    for (options, changes) in [
        ("--registry old.example --set pillar.domain=old.local", false),
        ("--registry r.io --set pillar.domain=new.local", true),
    ] {
        let folder = folder_of(&[]);
        for name in names(released) {
            write(folder.path().join(&name), read(released, &name));
        }
        addons(&folder, &format!("in {options} --output out")).succeeds();
        assert_eq!(read(&folder, "out/app.yaml").contains("r.io/team/app:1"), changes);
        assert_eq!(read(&folder, "out/settings.yaml").contains("new.local"), changes);
        let earlier = if changes { "out/.kbake-old-app.yaml.bak" } else { "out/app.yaml" };
        assert_eq!(read(&folder, earlier), read(released, "out/app.yaml"));

        // From now on the files count as kbake's.
        fs::remove_file(folder.path().join("in/app.yaml")).unwrap();
        addons(&folder, &format!("in {options} --output out")).succeeds();
        assert!(!folder.path().join("out/app.yaml").exists());
    }
}

#[test]
fn no_output_is_more_readable_than_what_went_into_it() {
    let folder = folder_of(&[
        ("in/secret.yaml", POD),
        ("in/public.yaml", POD),
        ("in/closed/inner.yaml", POD),
        ("in/filled.yaml.in", "a: {{ pillar.password }}"),
        ("pillar", "password: a"),
        ("other/including.yaml.in", "{% include 'part' %}"),
        ("other/part", "a: 1"),
    ]);
    let mode = |name: &str| folder.path().join(name).metadata().unwrap().mode() & 0o777;
    let run = || {
        addons(&folder, "in --pillar pillar --output out").succeeds();
        addons(&folder, "other --output out").succeeds();
    };
    // The second run must also narrow the files that the first one wrote.
    run();
    for (name, mode) in
        [("in/secret.yaml", 0o600), ("in/closed", 0o700), ("pillar", 0o600), ("other/part", 0o600)]
    {
        fs::set_permissions(folder.path().join(name), Permissions::from_mode(mode)).unwrap();
    }
    for _ in 0..2 {
        run();
        for name in
            ["secret.yaml", "closed/inner.yaml", "filled.yaml", "including.yaml", ".kbake-addons"]
        {
            assert_eq!(mode(&format!("out/{name}")), 0o600, "{name}");
        }
        assert_eq!(mode("out/public.yaml"), mode("in/public.yaml"));
        fs::remove_dir_all(folder.path().join("out")).unwrap();
    }
}

#[test]
fn a_closed_argument_keeps_its_files_private_unless_it_holds_the_output() {
    let folder = folder_of(&[("closed/a.yaml", POD)]);
    let closed = folder.path().join("closed");
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    let mode = |name: &str| folder.path().join(name).metadata().unwrap().mode() & 0o777;
    addons(&folder, "closed --output whole").succeeds();
    addons(&folder, "closed/a.yaml --output one").succeeds();
    assert_eq!([mode("whole/a.yaml"), mode("one/a.yaml")], [0o600; 2]);
    addons(&closed, ". --output out").succeeds();
    assert_eq!(mode("closed/out/a.yaml"), mode("closed/a.yaml"));
}

#[test]
fn without_a_record_an_edited_file_needs_force_and_the_old_storage_class_goes() {
    let folder = folder_of(&[]);
    let out = folder.path().join("out");
    // These options give the bytes that 0.2.0 wrote by default.
    addons(&folder, "--set grains.cloud=aws --output out").succeeds();
    fs::remove_file(out.join(".kbake-addons")).unwrap();
    let original = read(&out, "dns.yaml");
    for edited in [original.replace("cache 30", "cache 60"), format!("{original}# Mine.\n")] {
        write(out.join("dns.yaml"), &edited);
        addons(&folder, "--output out").fails(1, &["out/dns.yaml", "--force"]);
        assert_eq!(read(&out, "dns.yaml"), edited);
    }
    write(out.join("dns.yaml"), &original);
    let options = "--registry r.io --set pillar.dns_domain=new.local --drop-cpu-limits";
    addons(&folder, &format!("{options} --output out")).fails(0, &["Removed"]);
    assert!(read(&out, "dns.yaml").contains("new.local"));
    assert!(!out.join("storage-class.yaml").exists());
}

#[test]
fn the_output_of_another_input_that_still_exists_needs_force() {
    let folder = folder_of(&[("one/a.yaml", POD), ("two/a.yaml", MOVED)]);
    addons(&folder, "one/a.yaml --output out").succeeds();
    addons(&folder, "two --output out").fails(1, &["one/a.yaml", "--force"]);
    assert_eq!(read(&folder, "out/a.yaml"), POD);
    addons(&folder, "two --output out --force").succeeds();
    fs::remove_file(folder.path().join("two/a.yaml")).unwrap();
    addons(&folder, "one --output out").succeeds();
    assert_eq!(read(&folder, "out/a.yaml"), POD);
}
