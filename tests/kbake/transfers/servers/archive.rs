//! Images on their way through an OCI layout.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use kbake_common::oci::{Document, Layout};
use kbake_common::progress::Silent;
use kbake_common::reference::Reference;
use kbake_common::transfers::Transfers;
use kbake_release::{Access, Registries};

use super::{kill_when, states};
use crate::images::rig::shell;
use crate::support::{Run, folder, write};
use crate::transfers::rig::proxy::{Action, Harm, Proxy, Request};
use crate::transfers::rig::registry::{Registry, crane};
use crate::transfers::rig::{MIB, kbake};

fn to_archive(host: &str, images: &[&str], archive: &Path) -> Command {
    let mut command = kbake("mirror");
    command.args(images.iter().map(|name| format!("--image={host}/{name}")));
    command.arg("--json").arg("--to-archive").arg(archive);
    command
}

fn from_archive(archive: &Path, to: &Registry) -> Command {
    let mut command = kbake("mirror");
    command.args(["--json", "--registry", &to.host, "--from-archive"]).arg(archive);
    command
}

/// The size and the path of each file in the archive's folder of blobs, the largest first.
fn blobs(archive: &Path) -> Vec<(u64, std::path::PathBuf)> {
    let files = archive.join("blobs/sha256").read_dir().into_iter().flatten().flatten();
    let mut files =
        Vec::from_iter(files.filter_map(|it| Some((it.metadata().ok()?.len(), it.path()))));
    files.sort_by(|a, b| b.cmp(a));
    files
}

#[test]
fn what_is_kept_stays_out_of_an_archive() {
    let (from, work) = (Registry::start(), folder());
    from.seed("app:1", &[(1, 1024)]);
    let mut command = to_archive(&from.host, &["app:1", "absent:1"], work.path());
    let report = command.args(["--keep", &from.image("absent")]).succeeds();
    assert!(report.contains("app:1") && !report.contains("absent"), "{report}");
}

#[test]
fn images_cross_an_air_gap() {
    let (from, to, work) = (Registry::start(), Registry::start(), folder());
    let archive = work.path().join("archive");
    let digests = [from.seed("app:latest", &[(1, MIB)]), from.seed_index("multi:1", (1, MIB))];
    let run = |flags: &[&str], code| {
        states(
            &to_archive(&from.host, &["app", "multi:1"], &archive).args(flags).exits(code).0,
            "images",
        )
    };
    assert_eq!(run(&["--check"], 1), ["missing"; 2]);
    assert!(!archive.exists());
    assert_eq!(run(&[], 0), ["copied"; 2]);
    assert_eq!(run(&["--check"], 0), ["present"; 2]);

    let (size, layer) = blobs(&archive).remove(0);
    write(&layer, vec![0; size as usize]);
    from_archive(&archive, &to).fails(1, &[layer.to_str().unwrap(), "is damaged"]);
    assert!(!to.has("app") && !to.has("multi:1"));
    assert_eq!(run(&[], 0), ["copied"; 2]);

    let absent = from.image("absent:1");
    drop(from);
    from_archive(&archive, &to).args(["--image", &absent]).fails(1, &["it is not in"]);
    assert_eq!(states(&from_archive(&archive, &to).succeeds(), "images"), ["copied"; 2]);
    assert_eq!(["app", "multi:1"].map(|name| to.verified_digest(name)), digests);
    // Another tool reads the layout too.
    crane().args(["push", "--index"]).arg(&archive).arg(to.image("all:1")).succeeds();
    to.verified_digest("all:1");
}

#[test]
fn a_download_goes_on_where_it_was_cut_or_killed() {
    let (from, to, archive) = (Registry::start(), Registry::start(), folder());
    let digest = from.seed("app:1", &[(1, 16 * MIB)]);
    let is_blob = |request: &Request| request.is("GET", "/blobs/");
    let mut stalling = true;
    let proxy = Proxy::start(&from.host, move |request| match request.header("range") {
        // The configuration comes first, since there is one job.
        None if is_blob(request) => match std::mem::replace(&mut stalling, false) {
            true => Action::Pass,
            false => Action::Downstream(Harm::Stall),
        },
        _ => Action::Pass,
    });
    let mut command = to_archive(&proxy.host, &["app:1"], archive.path());
    let saved = || blobs(archive.path()).first().map_or(0, |(size, _)| *size as usize);
    kill_when(command.arg("--jobs=1"), || saved() > 7 * MIB);
    assert_eq!(Layout::open(archive.path()).unwrap().images().unwrap(), []);

    let missing = 16 * MIB - saved();
    let proxy = Proxy::scripted(&from.host, is_blob, vec![Action::Downstream(Harm::Stall); 2]);
    to_archive(&proxy.host, &["app:1"], archive.path()).arg("--timeout=1s").succeeds();
    assert!(proxy.count("GET", "/blobs/") >= 3 && proxy.moved()[1] < missing + MIB);
    from_archive(archive.path(), &to).succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
}

#[test]
fn a_corrupted_download_is_not_kept() {
    let (from, to, archive) = (Registry::start(), Registry::start(), folder());
    let digest = from.seed("app:1", &[(1, MIB)]);
    let script = vec![Action::Downstream(Harm::Corrupt); 2];
    let proxy = Proxy::scripted(&from.host, |request| request.is("GET", "/blobs/"), script);
    to_archive(&proxy.host, &["app:1"], archive.path()).arg("-v").fails(0, &["does not match"]);
    from_archive(archive.path(), &to).succeeds();
    assert_eq!(to.verified_digest("app:1"), digest);
}

#[test]
fn the_one_file_that_another_tool_writes_is_an_archive_too() {
    let (from, work) = (Registry::start(), folder());
    // One layer twice, which Docker writes the second time as a link.
    from.seed("app:1", &[(1, 100), (2, 100), (1, 100)]);
    let (name, path) = (from.image("app:1"), work.path());
    for format in ["tarball", "legacy", "oci"] {
        let pull = ["pull", "--annotate-ref", "--format", format, &name, format];
        crane().args(pull).current_dir(path).succeeds();
    }
    shell(
        path,
        "tar -czf oci.tar.gz -C oci .; mkdir docker; cd docker; tar -xf ../legacy
         read -r first last <<<$(jq -r '.[0].Layers | [first, last] | join(\" \")' manifest.json)
         [ $first = $last ] || ln -sf ../$first $last; tar -cf ../docker.tar *",
    );
    let config = |image: &str| crane().args(["config", image]).succeeds();
    for file in ["tarball", "docker.tar", "oci.tar.gz"] {
        let to = Registry::start();
        from_archive(&path.join(file), &to).succeeds();
        assert_eq!(config(&to.image("app:1")), config(&name), "{file}");
        crane().args(["export", &to.image("app:1"), "/dev/null"]).succeeds();
    }

    shell(path, "head -c 2000 tarball >cut; truncate -s 20 oci/index.json");
    from_archive(&path.join("cut"), &from).fails(2, &["truncated"]);
    from_archive(&path.join("oci"), &from)
        .fails(1, &["index.json is cut short", "copy the folder again"]);
}

#[tokio::test]
async fn one_architecture_is_pulled_and_can_be_pushed() {
    let (registry, work) = (Registry::start(), folder());
    let index = registry.seed_index("multi:1", (1, 100));
    registry.seed("single:1", &[(1, 100)]);
    let transfers =
        Transfers::new(4.try_into().unwrap(), Transfers::DEFAULT_TIMEOUT, Arc::new(Silent));
    let client = Registries::new(&transfers, Access::default()).unwrap();
    let name = |name: &str| registry.image(name).parse::<Reference>().unwrap();

    let layout = Layout::create(&work.path().join("layout")).unwrap();
    let image = client.pull(&name("multi:1"), "arm64", &layout).await.unwrap();
    let expected =
        crane().args(["digest", "--platform=linux/arm64", &registry.image("multi:1")]).succeeds();
    assert_eq!(image.digest.to_string(), expected.trim());
    assert_eq!(blobs(layout.path()).len(), 4, "a manifest, a configuration and two layers");

    let tar = work.path().join("image.tar");
    layout.write_tar(fs_err::File::create(&tar).unwrap()).unwrap();
    crane().args(["validate", "--tarball"]).arg(tar).succeeds();

    client.push(&layout, &image, &[name("app-a:1"), name("app-b:2")]).await.unwrap();
    assert_eq!(
        ["app-a:1", "app-b:2"].map(|name| registry.verified_digest(name)),
        [expected.trim(); 2]
    );

    // Where tags are immutable, even the same image may not be pushed again.
    let strict = Proxy::start(&registry.host, |it| {
        if it.method == "PUT" { Action::status(400) } else { Action::Pass }
    });
    client
        .push(&layout, &image, &[format!("{}/app-a:1", strict.host).parse().unwrap()])
        .await
        .unwrap();

    let pinned = client.pull(&name(&format!("multi@{index}")), "arm64", &layout).await.unwrap();
    assert!(matches!(
        Document::parse(&layout.read(pinned.digest).unwrap()),
        Ok(Document::Index(_))
    ));
    for (image, cause) in
        [("multi:1", "no image for linux/s390x"), ("single:1", "it is for linux/amd64")]
    {
        let error = client.pull(&name(image), "s390x", &layout).await.unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    assert_eq!(layout.images().unwrap().len(), 2);
}
