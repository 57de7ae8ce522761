//! Runs the examples of the help and the docs, in a folder that has all the files that they name.
//!
//! Their registries, buckets and absolute paths are replaced by ones on this machine, and
//! Kubernetes and EC2 are stand-ins. Debian's archive is the real one.

use std::collections::HashSet;
use std::process::Command;

use tempfile::TempDir;

use super::commands::{self, Example};
use super::diff;
use crate::amis::stand_in::StandIn;
use crate::images::bakes::turn;
use crate::images::rig::site::Site;
use crate::images::rig::tiny::{any_program, kubernetes, source};
use crate::images::rig::{program, shell};
use crate::support::{Run, folder, kbake, write};
use crate::transfers::rig::minio::{Minio, point_at};
use crate::transfers::rig::registry::Registry;
use crate::transfers::rig::without_settings;

/// How to run an example: the arguments to add to it, and the exit statuses that count as success.
fn trial(arguments: &[String]) -> (&'static [&'static str], &'static [i32]) {
    let has = |flag: &str| arguments.iter().any(|it| it == flag);
    match &*arguments[0] {
        // Use the distro's containerd, since this one would otherwise be downloaded from GitHub.
        "image" if has("bookworm") => (&["--containerd=distro"], &[0]),
        "init" if !has("--force") => (&["--force"], &[0]),
        "diff" if has("old.lock") => (&[], &[0]),
        // The two images differ, and neither is fit to boot.
        "diff" | "verify" => (&[], &[1]),
        "ami" if has("publish") => (&["--ignore-failed-checks"], &[0]),
        // These commands exit with 1 when they find something, which is no failure of the example.
        _ if ["doctor", "check", "--check", "--diff"].into_iter().any(has) => (&[], &[0, 1]),
        _ => (&[], &[0]),
    }
}

/// Whether a call needs another cloud, an image that boots, a release for arm64, jessie's archive, a
/// signing key or the built-in addons' images. Those have tests of their own, and the binary's tests
/// parse every example.
fn is_beyond_this_world(arguments: &[String]) -> bool {
    let words = ["openstack", "gce", "azure", "test", "--test", "arm64", "amd64,arm64", "jessie"];
    let need_more = ["builds", "shell", "--nvidia", "vendor-driver-dkms.deb"];
    let is_rendered =
        |it: &String| ["./chart", "oci://", "overlays/"].iter().any(|start| it.starts_with(start));
    arguments.iter().any(|it| words.contains(&it.as_str()) || need_more.contains(&it.as_str()))
        || arguments.iter().any(is_rendered)
        || arguments.starts_with(&["mirror".into(), "addons".into()])
        || arguments.contains(&"--sign-key".into())
}

struct World {
    folder: TempDir,
    site: Site,
    registry: Registry,
    minio: Minio,
    aws: StandIn,
}

impl World {
    fn new() -> Self {
        let (registry, minio, aws) = (Registry::start(), Minio::start(), StandIn::start());
        let world = Self { folder: folder(), site: Site::start(), registry, minio, aws };
        // At the registry's root, like the real one, since an example names its mirrored copy.
        world.registry.seed("pause:3.10", &[(1, 1000)]);
        let image = world.registry.image("pause:3.10");
        world.publish_kubernetes(&image);

        let path = world.folder.path();
        let pod = format!("kind: Pod\nspec:\n  containers:\n  - {{name: a, image: '{image}'}}\n");
        for name in ["deploy/pod.yaml", "manifests/pod.yaml", "input"] {
            write(path.join(name), &pod);
        }
        write(path.join("site/etc/motd"), "Hello");
        write(path.join("proxied/etc/proxy.j2"), "{{ proxy }}");
        write(path.join("register.sh"), "test -s /run/secrets/token");
        write(path.join("secrets/token"), "a token for the examples");
        write(path.join("out/v1.32.3/kubelet"), any_program());
        write(path.join("ecr-credential-provider-linux-amd64"), any_program());
        write(path.join("kubernetes-src.tar.gz"), source());
        diff::image(&path.join("out/old"), "v1.32.2", &["a 1 all installed"], ":", "");
        diff::image(&path.join("out/node"), "v1.32.3", &["a 2 all installed"], ":", "");
        world.command(&["image".into()]).args(["--output", "baked"]).succeeds();
        shell(
            path,
            "mv baked/kbake.lock .; cp kbake.lock old.lock; rm -r baked; cp -r out/node out/trixie-v1.32.3-amd64",
        );
        world
    }

    /// On the site and in `_output/bin`, with a kubeadm that lists only `image`.
    fn publish_kubernetes(&self, image: &str) {
        let program = program(&format!(r#"puts("Kubernetes v1.32.3\n{image}");"#));
        let names = "kubeadm kubectl kubelet kube-apiserver kube-controller-manager kube-proxy kube-scheduler";
        let mut files = Vec::new();
        for name in names.split(' ') {
            let path = write(self.folder.path().join("_output/bin").join(name), &program);
            shell(path.parent().unwrap(), "chmod +x ./*");
            files.extend(["node", "server"].map(|kind| format!("kubernetes/{kind}/bin/{name}")));
        }
        let files: Vec<_> = files.iter().map(|name| (&**name, &*program)).collect();
        let tarball = "/release/v1.32.3/kubernetes-server-linux-amd64.tar.gz";
        self.site.put_with_checksum(tarball, ".sha256", kubernetes("v1.32.3", &files));
        for marker in ["stable", "stable-1.32"] {
            self.site.put(&format!("/release/{marker}.txt"), "v1.32.3");
        }
    }

    /// As it is after `kbake init`, whatever earlier examples have written and locked.
    fn start_a_release(&self) {
        shell(self.folder.path(), "rm -rf kbake.toml release.lock releases");
        self.command(&["init".into()]).succeeds();
        // Skip verification, since the stand-in kubelet cannot run. The tests of releases boot a
        // real one.
        shell(self.folder.path(), "sed -i '/^distro/a verify = false' kbake.toml");
    }

    /// Keeps the small images in `out` for the other examples, which would send gigabytes.
    fn with_own_output<T>(&self, bake: impl FnOnce() -> T) -> T {
        shell(self.folder.path(), "mv out kept");
        let outcome = bake();
        shell(self.folder.path(), "rm -rf out; mv kept out");
        outcome
    }

    fn localise(&self, argument: &str) -> String {
        let (head, rest) = argument.split_at(argument.find('/').unwrap_or(argument.len()));
        match head {
            // The name of an SSM parameter only looks like a path.
            "" if !argument.ends_with("/ami") => format!(".{argument}"),
            "localhost:5000" => format!("{}/local{rest}", self.registry.host),
            "s3:" => format!("s3://bucket{}", &rest[1..]),
            _ if head.starts_with("registry.") || head.ends_with(".amazonaws.com") => {
                format!("{}/{head}{rest}", self.registry.host)
            }
            _ => argument.to_owned(),
        }
    }

    fn command(&self, arguments: &[String]) -> Command {
        let mut command = kbake();
        without_settings(&mut command);
        command.current_dir(&self.folder).args(arguments.iter().map(|it| self.localise(it)));
        command.stdin(std::fs::File::open(self.folder.path().join("input")).unwrap());
        point_at(&mut command, &self.minio.host).env("KBAKE_KUBERNETES_URL", self.site.url(""));
        self.aws.point(&mut command);
        // The commands in this list read Debian's archive, so they keep the shared cache. The
        // others get their own, since one of them prunes it.
        if !["image", "hyperkube", "doctor", "release"].contains(&&*arguments[0]) {
            command.env("KBAKE_CACHE_DIR", self.folder.path().join("cache"));
            // Any other host that an example names leads to the site, which has no such page.
            command.env("NO_PROXY", "127.0.0.1");
            command.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, self.site.url(""))));
        }
        command
    }
}

#[test]
#[ignore = "test-full"]
fn the_examples_work() {
    let help = |path: &[&str]| kbake().args(path).arg("--help").succeeds();
    let mut examples = commands::in_help(&[], &help);
    examples.extend(commands::in_docs());
    let mut seen = HashSet::new();
    examples.retain(|example| seen.insert(example.arguments.clone()));
    examples.retain(|example| !is_beyond_this_world(&example.arguments));

    let _turn = turn();
    let (world, mut last, mut failures) = (World::new(), String::new(), Vec::new());
    for Example { place, arguments } in examples {
        let (added, statuses) = trial(&arguments);
        if arguments[0] == "release" && last != "release" {
            world.start_a_release();
        }
        last.clone_from(&arguments[0]);
        let run = || world.command(&arguments).args(added).output().unwrap();
        let bakes = ["image", "release"].contains(&&*arguments[0]);
        let output = if bakes { world.with_own_output(run) } else { run() };
        let stderr = String::from_utf8_lossy(&output.stderr);
        if !output.status.code().is_some_and(|it| statuses.contains(&it))
            || stderr.contains("error:")
        {
            failures.push(format!("{place}: {}: {}\n{stderr}", arguments.join(" "), output.status));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
