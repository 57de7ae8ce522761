//! Every form of `--kubernetes`, against a stand-in with the official site's layout.

use super::rig::site::Fault;
use super::rig::tiny::{SUITE, Tiny, any_program, kubernetes, source};
use super::rig::{containers, program, real_kubernetes, shell, tarball};
use crate::support::{Run, saved_on_windows, tools};
use crate::transfers::rig::noise;

const NODE: &str = "/release/v1.32.3/kubernetes-node-linux-amd64.tar.gz";

/// A release that no other test's cache has.
fn unique(tiny: &Tiny) -> Vec<u8> {
    kubernetes("v1.32.3", &[("kubernetes/unique", tiny.signer.fingerprint.as_bytes())])
}

#[test]
fn a_version_or_marker_is_downloaded_once_and_checked() {
    let tiny = Tiny::new();
    tiny.site.put("/release/stable.txt", "v1.32.3\n");
    tiny.site.put("/release/stable-1.32.txt", "v1.32.3");
    tiny.site.put_with_checksum(NODE, ".sha256", unique(&tiny));
    let good = tiny.site.take(NODE);
    tiny.site.put(NODE, &good[1..]);
    tiny.dry_run(&["--kubernetes", "stable"]).fails(1, &[NODE, "its hash is"]);

    tiny.site.put(NODE, good);
    let downloads = || tiny.site.requests(NODE).iter().filter(|it| it.path == NODE).count();
    let before = downloads();
    for name in ["stable", "1.32", "v1.32.3", &tiny.site.url(NODE)] {
        let plan = tiny.plan(&["--kubernetes", name]);
        assert_eq!(
            (&plan["kubernetes"], &plan["output"]),
            (&"v1.32.3".into(), &"out/tiny-v1.32.3-amd64".into())
        );
    }
    assert_eq!(downloads(), before + 1);
    tiny.dry_run(&["--kubernetes", "v1.32.99"]).fails(1, &["has no tarball", "has been released"]);

    let pause = ["--kubernetes", "stable", "--pause-image", "registry.example/pause:3"];
    assert_eq!(tiny.plan(&pause)["preload"][0], "registry.example/pause:3");
}

#[test]
fn the_limits_on_transfers_hold_for_kubernetes_and_the_package_indexes() {
    // Each stalls once, and the two are asked for side by side unless there is only one slot.
    let first_two_requests = |jobs| {
        let tiny = Tiny::new();
        tiny.site.put_with_checksum(NODE, ".sha256", unique(&tiny));
        for path in [format!("{NODE}.sha256"), format!("{SUITE}/InRelease")] {
            tiny.site.spoil(&path, &[Fault::Stall]);
        }
        let options = ["--kubernetes", "v1.32.3", "--timeout=3s", "--verbose", jobs];
        let (_, said) = tiny.dry_run(&options).exits(0);
        assert!(said.matches("nothing moved for 3s").count() >= 2, "{said}");
        let requests = tiny.site.requests("/");
        (requests[0].path.clone(), requests[1].path.clone())
    };
    let (first, second) = first_two_requests("--jobs=1");
    assert_eq!(first, second);
    let (first, second) = first_two_requests("--jobs=2");
    assert_ne!(first, second);
}

#[test]
fn a_download_that_is_cut_again_and_again_goes_on_while_it_gains_ground() {
    let tiny = Tiny::new();
    let ballast = [
        ("kubernetes/ballast", &noise(1, 1 << 20)[..]),
        ("kubernetes/id", tiny.signer.fingerprint.as_bytes()),
    ];
    tiny.site.put_with_checksum(NODE, ".sha256", kubernetes("v1.32.3", &ballast));
    tiny.site.spoil(NODE, &[Fault::Cut; 12]);
    tiny.plan(&["--kubernetes", "v1.32.3"]);
    assert_eq!(tiny.site.requests(NODE).iter().filter(|it| it.path == NODE).count(), 13);
}

#[test]
fn a_bucket_with_the_versions_at_its_top_is_a_mirror_too() {
    let tiny = Tiny::new();
    tiny.site.put("/stable.txt", "v1.32.3");
    tiny.site.put_with_checksum(NODE.trim_start_matches("/release"), ".sha256", unique(&tiny));
    tiny.site.spoil("/release/stable.txt", &[Fault::NoSuchKey, Fault::Status(403)]);
    assert_eq!(tiny.plan(&["--kubernetes", "stable"])["kubernetes"], "v1.32.3");
    tiny.dry_run(&["--kubernetes", "stable"]).fails(1, &["403", ".netrc"]);
}

#[test]
fn a_marker_or_a_version_file_that_was_saved_on_windows_is_read() {
    let tiny = Tiny::new();
    tiny.site.put_with_checksum(NODE, ".sha256", unique(&tiny));
    tiny.write("built/kubelet", any_program());
    for line in saved_on_windows("v1.32.3") {
        tiny.write("built/version", &line);
        tiny.site.put("/release/stable.txt", line);
        for release in ["built", "stable"] {
            assert_eq!(
                tiny.plan(&["--kubernetes", release, "--no-source"])["kubernetes"],
                "v1.32.3"
            );
        }
    }
}

#[test]
fn a_url_without_a_checksum_is_used_with_a_warning() {
    let tiny = Tiny::new();
    tiny.site.put("/build.tar.gz", unique(&tiny));
    let (_, stderr) =
        tiny.dry_run(&["--kubernetes", &tiny.site.url("/build.tar.gz?signature=s3cret")]).exits(0);
    assert!(stderr.contains("is not checked") && !stderr.contains("s3cret"), "{stderr}");
}

#[test]
fn a_release_of_2016_is_read_from_its_server_tarball() {
    let (tiny, kubelet) = (Tiny::new(), program(r#"puts("Kubernetes v1.2.7");"#));
    let image =
        tarball(&[("repositories", br#"{"gcr.io/google_containers/kube-proxy":{"9f3b":"00"}}"#)]);
    let release = tarball(&[
        ("kubernetes/LICENSES", b"all in one file"),
        ("kubernetes/server/bin/kubelet", &kubelet),
        ("kubernetes/server/bin/kubectl", &kubelet),
        ("kubernetes/server/bin/kube-proxy.tar", &image),
    ]);
    let path = "/release/v1.2.7/kubernetes-server-linux-amd64.tar.gz";
    tiny.write("old.tar.gz", &release);
    tiny.site.put(&format!("{path}.sha1"), &shell(tiny.path(), "sha1sum old.tar.gz")[..40]);
    tiny.site.put(path, release);
    tiny.write("source.tar.gz", source());

    for name in ["v1.2.7", "old.tar.gz"] {
        let old = ["--kubernetes", name, "--containerd", "distro"];
        tiny.dry_run(&old).fails(2, &["v1.2.7 has no source", "--source", "--no-source"]);
        for way in [&["--source", "source.tar.gz"][..], &["--no-source"]] {
            let plan = tiny.plan(&[&old, way].concat());
            assert_eq!(plan["kubernetes"], "v1.2.7");
            assert_eq!(plan["preload"][0], "gcr.io/google_containers/kube-proxy:9f3b");
        }
    }
}

#[test]
fn a_source_tarball_with_no_source_in_it_does_not_count() {
    let (tiny, hollow) = (Tiny::new(), tarball(&[("README.md", b"")]));
    let release = kubernetes("v1.32.3", &[("kubernetes/kubernetes-src.tar.gz", &hollow)]);
    tiny.site.put_with_checksum(NODE, ".sha256", release);
    tiny.write("hollow.tar.gz", hollow);
    tiny.dry_run(&["--kubernetes", "v1.32.3"]).fails(2, &["has no source", "--source"]);
    tiny.dry_run(&["--source", "hollow.tar.gz"]).fails(2, &["has no Go source"]);

    tiny.site.put_with_checksum("/release/v1.32.3/kubernetes-src.tar.gz", ".sha256", source());
    tiny.dry_run(&["--kubernetes", "v1.32.3"]).succeeds();
}

#[test]
fn a_version_that_the_recipe_does_not_support_is_refused_before_any_download() {
    let tiny = Tiny::new();
    tiny.write("new.tar.gz", kubernetes("v1.40.0-alpha.1", &[]));
    let refusal = ["tiny supports Kubernetes >=1.2, <1.40", "kbake distros"];
    for name in ["v1.1.8", "1.40"] {
        tiny.dry_run(&["--kubernetes", name]).fails(2, &refusal);
    }
    assert_eq!(tiny.site.requests("").len(), 0);

    // A tarball's version is known only once it is unpacked, and the indexes are read meanwhile.
    // Their failure must not hide the refusal.
    tiny.site.put(&format!("{SUITE}/InRelease"), "damaged");
    tiny.dry_run(&["--kubernetes", "new.tar.gz"]).fails(2, &refusal);
}

#[test]
fn a_broken_release_is_refused_with_its_fault() {
    let (tiny, mut arm) = (Tiny::new(), any_program());
    arm[18] = 183;
    let whole = kubernetes("v1.32.3", &[]);
    let cases: [(&[u8], &str); 6] = [
        (&whole[..whole.len() / 2], "truncated"),
        (&whole[..whole.len() - 4], "truncated"),
        (&b"<html>not found</html>".repeat(40), "no tarball"),
        (&tarball(&[("kubernetes/README", b"")]), "has no Kubernetes binaries"),
        (
            &kubernetes("v1.32.3", &[("kubernetes/node/bin/kubelet", &arm)]),
            "built for arm64, and the image is amd64",
        ),
        (
            &kubernetes("v1.32.3", &[("kubernetes/node/bin/kubectl", b"MZ")]),
            "not a Linux executable",
        ),
    ];
    for (content, fault) in cases {
        tiny.write("kubernetes.tar.gz", content);
        tiny.dry_run(&[]).fails(2, &["kubernetes.tar.gz", fault, "hint:"]);
    }
    tiny.dry_run(&["--kubernetes", "missing.tar.gz"]).fails(2, &["no such file"]);
}

#[test]
fn images_are_preloaded_from_the_release_and_from_archives() {
    let (tiny, proxy) =
        (Tiny::new(), containers::docker_archive(&["registry.k8s.io/kube-proxy-amd64:v1.32.3"]));
    tiny.write(
        "kubernetes.tar.gz",
        kubernetes("v1.32.3", &[("kubernetes/server/bin/kube-proxy.tar", &proxy)]),
    );
    tiny.write("docker.tgz", containers::docker_archive(&["busybox:1"]));
    containers::oci_layout(&tiny.path().join("layout"), "example.com/app:2");
    shell(tiny.path(), "tar -cf oci.tar -C layout .");

    let plan = tiny.plan(&[
        "--preload=docker.tgz",
        "--preload=oci.tar",
        "--preload=busybox:1",
        "--preload=quay.io/a/b",
    ]);
    let expected = [
        "registry.k8s.io/kube-proxy-amd64:v1.32.3",
        "registry.k8s.io/kube-proxy:v1.32.3",
        "docker.io/library/busybox:1",
        "example.com/app:2",
        "quay.io/a/b:latest",
    ];
    assert_eq!(plan["preload"], serde_json::json!(expected));

    tiny.write("old.tar.gz", kubernetes("v1.11.10", &[]));
    let old =
        tiny.plan(&["--kubernetes", "old.tar.gz", "--containerd=distro", "--preload=kubeadm"]);
    assert_eq!(old["preload"][2], "k8s.gcr.io/kube-apiserver-amd64:v1.11.10");

    tiny.write("nameless.tar", containers::docker_archive(&[]));
    tiny.dry_run(&["--preload=nameless.tar"]).fails(2, &["no image with a name", "docker save"]);
    tiny.dry_run(&["--preload=mistyped.tar"]).fails(2, &["is not an archive"]);
}

mod servers {
    use super::*;

    #[test]
    fn real_binaries_are_asked_for_their_version_and_their_images() {
        // A test of locks damages this release in the cache.
        let _turn = crate::images::bakes::turn();
        let tiny = Tiny::new();
        let (new, old) = (real_kubernetes(), tools().join("kubernetes-1.23"));
        for (release, version, pause) in [
            (new, "v1.32.3", "registry.k8s.io/pause:3.10"),
            (old, "v1.23.6", "k8s.gcr.io/pause:3.6"),
        ] {
            let release = release.to_str().unwrap();
            let plan = tiny.plan(&[
                "--kubernetes",
                release,
                "--no-source",
                "--containerd=distro",
                "--preload=kubeadm",
            ]);
            let images = plan["preload"].as_array().unwrap();
            assert_eq!((&plan["kubernetes"], images.len()), (&version.into(), 7), "{plan}");
            assert!(images.contains(&pause.into()), "{plan}");
        }
    }
}
