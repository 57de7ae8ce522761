//! The CVEs that a rebuild fixes, as each command names them.

use serde_json::{Value, json};

use super::{Project, result};
use crate::images::rig::archive;
use crate::images::rig::tiny::{INDEX, SUITE, Tiny};
use crate::support::Run;
use crate::transfers::rig::kbake;

const JOB: &str = "image-tiny-v1.32.3";
const CHANGELOG: &str = "\
ssl (3.1-2) tiny-security; urgency=high

  * Fix CVE-2025-2002, CVE-2025-10003.

ssl (3.1-1) tiny; urgency=medium

  * New upstream release (CVE-2025-1001)

ssl (3.0-1) tiny; urgency=medium

  * The old build had this fix already: CVE-2024-9999
";
const KERNEL_CHANGELOG: &str = "\
linux-signed (6.2+1) tiny; urgency=high
  * CVE-2025-6002
linux (6.1-1) tiny; urgency=high
  * CVE-2025-6001
";

/// Makes the archive hold these packages, each given by its fields and its changelog.
fn publish(tiny: &Tiny, packages: &[(&str, &str)]) {
    let packages = packages.iter().chain(&[("containerd 1.7.24~ds1-6", "")]);
    let debs = packages.map(|(line, changelog)| {
        let path = format!("usr/share/doc/{}/changelog.Debian.gz", line.split(' ').next().unwrap());
        let files = [("key", &*tiny.signer.fingerprint), (&*path, *changelog)];
        archive::deb(line, &files[..if changelog.is_empty() { 1 } else { 2 }])
    });
    let index = (INDEX, archive::pool(&tiny.site, "/debian", &Vec::from_iter(debs)));
    tiny.sign(&archive::release(&tiny.site, SUITE, "Codename: tiny\n", index), "");
}

/// Finishes the planned build with an empty receipt, since the tiny distro cannot be baked.
fn finish(project: &Project) -> Value {
    let outputs = json!({ "files": [], "containers": [] });
    let receipt = json!({ "format": 1, "build": project.build(), "job": JOB, "outputs": outputs });
    let path = format!("releases/v1.32.3/{}/receipts/{JOB}.json", project.build());
    project.write(&path, receipt.to_string());
    project.release(&["--only=finish"]).env("KBAKE_CACHE_DIR", project.path("cache")).succeeds();
    project.json("out/release/release.json")
}

#[test]
fn every_command_names_the_cves_since_the_old_version_and_admits_what_it_cannot_know() {
    let tiny = Tiny::new();
    let old = [
        ("base 1; Essential: yes; Depends: libssl, ssl-tools, linux-6.1, quiet", ""),
        ("libssl 3.0-1+b1; Source: ssl (3.0-1)", ""),
        ("ssl-tools 3.0-1; Source: ssl", ""),
        ("linux-6.1 6.1-1; Source: linux-signed (6.1+1)", ""),
        ("quiet 1", ""),
    ];
    publish(&tiny, &old);
    let file = "kubernetes = 'kubernetes.tar.gz'\n[[image]]\ndistro = 'tiny.toml'";
    let project = super::plans::project(&tiny, file);
    project.release(&["--plan"]).succeeds();
    finish(&project);
    project.write("old.lock", project.read("release.lock"));
    tiny.write("old.lock", project.json("release.lock")["images"][JOB].to_string());

    let new = [
        ("base 2; Essential: yes; Depends: libssl, ssl-tools, linux-6.2, quiet", ""),
        ("libssl 3.1-2; Source: ssl", CHANGELOG),
        ("ssl-tools 3.1-2; Source: ssl", ""),
        ("linux-6.2 6.2-1; Source: linux-signed (6.2+1)", KERNEL_CHANGELOG),
        ("quiet 2", "quiet (2) tiny; urgency=low\n  * Typo.\nquiet (1) tiny; urgency=low\n"),
    ];
    publish(&tiny, &new);
    let in_ssl = ["CVE-2025-10003", "CVE-2025-1001", "CVE-2025-2002"];
    let fixed = json!([
        { "package": "base", "cves": [], "complete": false },
        { "package": "linux-signed", "cves": ["CVE-2025-6002"], "complete": true },
        { "package": "ssl", "cves": in_ssl, "complete": true },
    ]);
    let mut with_job = fixed.clone();
    with_job.as_array_mut().unwrap().iter_mut().for_each(|entry| entry["job"] = json!(JOB));

    let mut renamed = tiny.dry_run(&["--lock=old.lock", "--name=gpu"]);
    renamed.fails(2, &["the name: the lock has none, and the request has gpu"]);

    let mut update = tiny.bake(&["--lock=old.lock", "--update=packages", "--dry-run"]);
    assert!(update.exits(1).0.contains("linux-signed  CVE-2025-6002\n"));
    assert_eq!(result(&mut update, 1)["fixed"], fixed);
    let mut plan = project.release(&["--update=packages", "--plan"]);
    assert_eq!(result(&mut plan, 0)["changes"]["fixed"], with_job);

    // `diff` has no recipe to find this archive with, so only the cache can serve it.
    tiny.write("new.lock", project.json("release.lock")["images"][JOB].to_string());
    let mut diff = kbake("diff");
    diff.current_dir(tiny.path()).args(["old.lock", "new.lock"]);
    assert_eq!(result(&mut diff, 1)["fixed"], fixed);
    let mut diff = kbake("diff");
    diff.current_dir(project.path("")).args(["old.lock", "release.lock"]);
    assert_eq!(result(&mut diff, 1)["fixed"], with_job);
    let unread = diff.env("KBAKE_CACHE_DIR", project.path("empty")).exits(1).0;
    assert!(!unread.contains("CVE-") && unread.contains(r#""complete": false"#), "{unread}");

    let record = finish(&project);
    assert_eq!(record["changes"]["fixed"], with_job);
    let row = format!("| `{JOB}` | `ssl` | {} |", in_ssl.join(", "));
    assert!(project.read("out/release/release.md").contains(&row));

    // A rerun needs neither the packages nor the previous build to write the same record.
    let downloads = tiny.site.requests("/pool/").len();
    for gone in ["cache", &format!("releases/{}", record["previous"].as_str().unwrap())] {
        fs_err::remove_dir_all(project.path(gone)).unwrap();
    }
    assert_eq!(finish(&project), record);
    assert_eq!(tiny.site.requests("/pool/").len(), downloads);
}
