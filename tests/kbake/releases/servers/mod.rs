//! Releases into MinIO and docker-registry, and other makers' checks of the examples.

#[cfg(all(feature = "azure", feature = "gce", feature = "openstack"))]
mod of_0_2_0;
mod pointers;

use super::{Project, docs, list, pod, states, text};
use crate::images::rig::program;
use crate::images::rig::tiny::kubernetes;
use crate::support::{Run, write};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::proxy::{Action, Proxy};
use crate::transfers::rig::registry::{Registry, crane};
use crate::transfers::rig::{kbake, tool};

#[test]
fn each_region_gets_the_locked_images_although_their_tag_has_moved() {
    let (minio, source, target) = (Minio::start(), Registry::start(), Registry::start());
    let (store, registry) = (Proxy::watching(&minio.host), Proxy::watching(&target.host));
    let (app, tool) = (source.seed_index("app:1", (1, 4096)), source.seed("tool:1", &[(2, 4096)]));
    let project = Project::new(&format!(
        "kubernetes = 'v1.32.3'
         [[addons]]
         path = '.'
         region = ['east', 'west']
         registry = '{}/{{region}}'
         image = '{}'
         [upload]
         destination = 's3://bucket/k8s'
         marker = 'stable.txt'",
        registry.host,
        source.image("tool:1")
    ));
    let release = |project: &Project, arguments: &[&str]| {
        let mut command = project.release(arguments);
        point_at(&mut command, &store.host);
        command
    };
    let writes = || [&store, &registry].map(|it| it.count("PUT", "") + it.count("POST", ""));

    project.write("app.yaml", pod(&source.image("absent:1")));
    release(&project, &["--plan"]).fails(1, &["addons-east", "absent:1"]);
    project.write("app.yaml", pod(&source.image("app:1")));
    release(&project, &["--plan"])
        .env("AWS_SECRET_ACCESS_KEY", "wrong")
        .fails(1, &["s3://bucket/k8s"]);
    release(&project, &["--plan"]).succeeds();
    assert_eq!(writes(), [0, 0]);

    let moved = source.seed("app:1", &[(3, 4096)]);
    for job in ["addons-east", "addons-west", "finish"] {
        assert_eq!(minio.text("k8s/stable.txt"), None);
        let runner = project.copy(&["kbake.toml", "release.lock", "app.yaml"]);
        release(&runner, &["--only", job]).succeeds();
    }
    let folder = format!("k8s/v1.32.3/{}", project.build());
    let record: serde_json::Value =
        serde_json::from_slice(&minio.get(&format!("{folder}/release.json")).unwrap()).unwrap();
    let copies = [
        ("east/app:1", &app),
        ("east/tool:1", &tool),
        ("west/app:1", &app),
        ("west/tool:1", &tool),
    ];
    assert_eq!(list(&record["containers"]).count(), copies.len());
    for (entry, (name, digest)) in list(&record["containers"]).zip(copies) {
        assert_eq!(text(&entry["name"]), format!("{}/{name}", registry.host));
        assert_eq!([text(&entry["digest"]), &target.verified_digest(name)], [digest; 2]);
    }
    let manifest = pod(&format!("{}/west/app:1", registry.host));
    minio.assert_holds(&format!("{folder}/addons/west/app.yaml"), manifest.as_bytes());
    assert_eq!(minio.text("k8s/stable.txt").unwrap(), "v1.32.3");

    let before = writes();
    release(&project, &[]).succeeds();
    assert_eq!(writes(), before);

    crane().args(["copy", &source.image("tool:1"), &target.image("west/app:1")]).succeeds();
    release(&project, &["--only=finish"])
        .fails(1, &["addons-west", "west/app:1 is missing or has changed"]);
    release(&project, &["--update=packages"]).fails(1, &["someone else's image", "--force"]);
    let mended = states(&mut release(&project, &["--update=packages", "--force"]), 0);
    assert_eq!(mended, ["addons-east present", "addons-west done", "finish done"]);
    assert_eq!(target.verified_digest("west/app:1"), app);

    release(&project, &["--update=all"]).succeeds();
    assert_eq!(target.verified_digest("west/app:1"), moved);
}

#[test]
fn a_file_that_is_saved_after_the_plan_is_not_published() {
    let minio = Minio::start();
    let project = Project::new(
        "kubernetes = 'v1.32.3'\n[upload]\ndestination = 's3://bucket'\npath = 'notes'",
    );
    project.write("notes", "pinned");
    let notes = project.path("notes");
    // A job looks for its receipt just before it starts.
    let store = Proxy::start(&minio.host, move |request| {
        if request.is("GET", "receipts/files.json") {
            write(&notes, "saved");
        }
        Action::Pass
    });
    point_at(&mut project.release(&[]), &store.host)
        .fails(1, &["notes changed since release.lock"]);
    assert_eq!(store.count("PUT", ""), 0);
}

#[test]
fn a_release_mirrors_the_platform_that_it_names() {
    let (source, target) = (Registry::start(), Registry::start());
    let whole = source.seed_index("app:1", (1, 100));
    let project = Project::new(&format!(
        "kubernetes = 'v1.32.3'\n[[addons]]\npath = 'app.yaml'\nregistry = '{}'
         platform = 'linux/arm64'\nreferrers = true\n[upload]\ndestination = 'r'",
        target.host
    ));
    project.write("app.yaml", pod(&source.image("app:1")));
    project.release(&[]).succeeds();
    let copy = target.verified_digest("app:1");
    assert!(copy != whole && project.read("release.lock").contains(&whole));
    assert_eq!(project.json("out/release/release.json")["containers"][0]["digest"], copy);
    assert_eq!(states(&mut project.release(&[]), 0), ["addons present", "finish done"]);

    let moved = source.seed_index("app:1", (2, 100));
    project.release(&["--update=all"]).succeeds();
    let change = &project.json("out/release/release.json")["changes"]["containers"][0];
    assert_eq!([text(&change["before"]), text(&change["after"])], [&whole, &moved]);

    project.write("app.yaml", pod(&source.image(&format!("app@{whole}"))));
    project
        .release(&["--update=edits", "--plan"])
        .fails(1, &["pinned by the digest", "`platform`"]);
}

#[test]
fn kubeadms_images_are_mirrored_under_the_names_that_it_asks_for() {
    let (source, target) = (Registry::start(), Registry::start());
    let names = ["pause:3.10", "coredns/coredns:v1"];
    let digests = [1, 2].map(|seed| source.seed(names[seed - 1], &[(seed as u64, 100)]));
    let project = Project::new(&format!(
        "kubernetes = 'kubernetes.tar.gz'
         [[addons]]\npath = 'map.yaml'\nregistry = '{}'\nkubeadm = true
         [upload]\ndestination = 'releases'",
        target.image("k8s")
    ));
    let kubeadm = program(&format!("puts({:?});", names.map(|it| source.image(it)).join("\n")));
    let files = [("kubernetes/node/bin/kubeadm", &*kubeadm)];
    project.write("kubernetes.tar.gz", kubernetes("v1.32.3", &files));
    project.write("map.yaml", "kind: ConfigMap");

    project.release(&[]).fails(0, &[&format!("--image-repository {}\n", target.image("k8s"))]);
    let copies = ["k8s/pause:3.10", "k8s/coredns:v1"];
    assert_eq!(copies.map(|name| target.verified_digest(name)), digests);
    assert_eq!(list(&project.json("out/release/release.json")["containers"]).count(), 3);
}

#[test]
fn actionlint_passes_the_workflow() {
    let workflow = fs_err::read_to_string(docs("examples/release.yml")).unwrap();
    let project = Project::new("");
    let lint = |text: &str| {
        project.write("release.yml", text);
        let mut command = tool("releases", "actionlint");
        command.arg(project.path("release.yml"));
        command
    };
    lint(&workflow).succeeds();
    let (said, _) =
        lint(&workflow.replace("needs.plan.outputs.jobs", "needs.plan.outputs.job")).exits(1);
    assert!(said.contains("\"job\" is not defined"), "{said}");
}

#[test]
fn the_schema_and_kbake_agree_on_the_examples_and_on_slips() {
    let project = Project::new("");
    kbake("init").current_dir(project.path("")).arg("--force").succeeds();
    let written = project.read("kbake.toml");
    let is_setting =
        |line: &&str| line.starts_with('[') || line.contains(" = ") && !line.contains('`');
    let uncommented =
        written.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    let example = fs_err::read_to_string(docs("examples/kbake.toml")).unwrap();
    let good = [written.clone(), Vec::from_iter(uncommented).join("\n"), example.clone()];
    let slips = [
        ("kubeadm =", "kubadm ="),
        ("\"uefi\"", "\"efi\""),
        ("\"1.33\"\n", "1.33\n"),
        ("[upload]", "[[upload]]"),
    ];

    let check = |file: &str| {
        project.write("kbake.toml", file);
        let mut command = tool("releases", "check-jsonschema");
        command.arg("--schemafile").arg(docs("kbake.schema.json")).arg(project.path("kbake.toml"));
        command
    };
    // With no lock, this stops as soon as it has read the file.
    let read = || project.release(&["--only=finish"]);
    for file in good {
        check(&file).succeeds();
        read().fails(2, &["there is no release.lock"]);
    }
    for (old, new) in slips {
        check(&example.replace(old, new)).exits(1);
        read().fails(2, &["cannot read kbake.toml:"]);
    }
}
