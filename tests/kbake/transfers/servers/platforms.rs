//! `kbake mirror --platform`.

use kbake_common::digest::Digest;
use kbake_common::oci::{self, Descriptor, Index, Layout, Manifest};
use serde_json::Value;

use super::{mirror, states};
use crate::support::{Run, folder};
use crate::transfers::rig::images::image;
use crate::transfers::rig::registry::{Registry, crane};

#[test]
fn only_the_chosen_children_are_copied_and_a_pinned_index_is_refused() {
    let (from, to) = (Registry::start(), Registry::start());
    let whole = from.seed_index("app:1", (1, 100));
    let child = |platform| {
        crane().args(["digest", "--platform", platform, &from.image("app:1")]).succeeds()
    };
    let [amd64, arm64] =
        ["linux/amd64", "linux/arm64"].map(|it| format!("app@{}", child(it).trim()));
    let narrow = |name: &str, platforms| {
        let mut command = mirror(&from.host, &[name], &to.host);
        command.args(["--json", "--platform", platforms]);
        command
    };

    for state in ["copied", "present"] {
        assert_eq!(states(&narrow("app:1", "linux/amd64").succeeds(), "images"), [state]);
    }
    assert!(to.verified_digest("app:1") != whole && to.has(&amd64) && !to.has(&arm64));

    let pinned = format!("app@{whole}");
    narrow(&pinned, "linux/amd64").fails(1, &["pinned by the digest of its index", "--platform"]);
    narrow("app:1", "linux/s390x")
        .fails(1, &["no image for linux/s390x", "linux/amd64, linux/arm64"]);
    narrow("app:1", "amd64").fails(2, &["such as linux/amd64"]);
    narrow(&pinned, "linux/amd64,linux/arm64").succeeds();
    assert_eq!(to.verified_digest(&pinned), whole);
}

#[test]
fn a_windows_child_that_the_registry_refuses_is_named_with_its_remedy() {
    let (to, archive) = (Registry::start(), folder());
    let layout = Layout::create(archive.path()).unwrap();
    let foreign = "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip";
    let urls = vec!["https://windows.example/base".to_owned()];
    let layer = Descriptor { urls, ..Descriptor::new(foreign, Digest::of("base"), 4) };
    let config = layout.add(oci::CONFIG, &b"{}"[..]).unwrap();
    let windows = layout.add_json(oci::MANIFEST, &Manifest::new(config, vec![layer])).unwrap();
    let children =
        [("linux/amd64", image(&layout, "amd64", &[(1, 100)])), ("windows/amd64", windows)];
    let children =
        children.map(|(platform, it)| Descriptor { platform: platform.parse().ok(), ..it });
    let index = layout.add_json(oci::INDEX, &Index::new(children.into())).unwrap();
    layout.set_name(&"r.test/pause:1".parse().unwrap(), &index).unwrap();

    let mut command = mirror("r.test", &["pause:1"], &to.host);
    command.arg("--verbose").arg("--from-archive").arg(archive.path());
    let said = command.fails(1, &["foreign layers", "--platform linux/amd64"]);
    assert!(!said.contains("trying again"), "{said}");
    command.arg("--platform=linux/amd64").succeeds();
    to.verified_digest("pause:1");
    let copy: Value =
        serde_json::from_str(&crane().args(["manifest", &to.image("pause:1")]).succeeds()).unwrap();
    assert_eq!(copy["manifests"].as_array().unwrap().len(), 1);
}

#[test]
fn an_archive_with_one_platform_of_a_whole_index_is_copied_by_naming_it() {
    let (to, archive) = (Registry::start(), folder());
    let layout = Layout::create(archive.path()).unwrap();
    let absent = Descriptor::new(oci::MANIFEST, Digest::of("not pulled"), 10);
    let children = [("linux/amd64", image(&layout, "amd64", &[(1, 100)])), ("linux/arm64", absent)];
    let children =
        children.map(|(platform, it)| Descriptor { platform: platform.parse().ok(), ..it });
    let index = layout.add_json(oci::INDEX, &Index::new(children.into())).unwrap();
    layout.set_name(&"r.test/app:1".parse().unwrap(), &index).unwrap();

    let mut command = mirror("r.test", &["app:1"], &to.host);
    command
        .arg("--from-archive")
        .arg(archive.path())
        .fails(1, &["lacks the manifest", "--platform"]);
    command.arg("--platform=linux/amd64").succeeds();
    to.verified_digest("app:1");
}
