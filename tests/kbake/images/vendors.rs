//! Vendors' repositories in the forms that they really have, judged by the host's apt and by kbake.

use std::process::Command;

use kbake_common::digest::Digest;
use sha2::{Digest as _, Sha512};

use super::rig::archive::{self, DATE, Signer};
use super::rig::tiny::Tiny;
use super::rig::{folder, shell, write};
use crate::support::Run;

const INDEX: &str = "main/binary-amd64/Packages";

/// A change to the text of an index or of a `Release`: what to replace, and with what.
type Edit<'a> = (&'a str, &'a str);
const NONE: Edit = ("", "");

/// The tiny distro, and a repository with the package `agent`.
struct Vendor {
    tiny: Tiny,
    signer: Signer,
    deb: Vec<u8>,
}

impl Vendor {
    fn new(distros_packages: &[&str], signer: Signer) -> Self {
        let tiny = Tiny::with(Signer::new("never"), distros_packages);
        let deb = archive::deb("agent 1", &[("key", &signer.fingerprint)]);
        tiny.site.put("/vendor/agent.deb", deb.clone());
        tiny.write("vendor.asc", signer.public_key());
        let vendor = Self { tiny, signer, deb };
        vendor.add_to_recipe("");
        vendor
    }

    fn add_to_recipe(&self, more: &str) {
        self.tiny.recipe(&format!(
            "[repositories.vendor]\nurl = '{}'\nsuite = 'stable'\ncomponents = ['main']\nkeys = ['vendor.asc']\n{more}",
            self.tiny.site.url("/vendor")
        ));
    }

    /// Serves the index and the `Release`, each with both strong hashes and then edited.
    fn publish(&self, index: Edit, release: Edit) {
        let hashes = |bytes: &[u8]| {
            let sha512 =
                String::from_iter(Sha512::digest(bytes).iter().map(|it| format!("{it:02x}")));
            (bytes.len(), Digest::of(bytes).hex(), sha512)
        };
        let (size, sha256, sha512) = hashes(&self.deb);
        let index = format!(
            "Package: agent\nVersion: 1\nArchitecture: all\nFilename: agent.deb\nSize: {size}\nSHA256: {sha256}\nSHA512: {sha512}\n\n"
        )
        .replace(index.0, index.1);
        let (size, sha256, sha512) = hashes(index.as_bytes());
        let release = format!(
            "Suite: stable\n{DATE}\nComponents: main\nArchitectures: amd64 all\nSHA256:\n {sha256} {size} {INDEX}\nSHA512:\n {sha512} {size} {INDEX}\n"
        )
        .replace(release.0, release.1);
        let put = |name: &str, content| {
            self.tiny.site.put(&format!("/vendor/dists/stable/{name}"), content)
        };
        put(release.split_whitespace().last().unwrap(), index.into_bytes());
        put("InRelease", self.signer.sign(&release, "--clearsign"));
    }

    /// Serves the index only as `program` compresses it. The `Release` lists the plain one too.
    fn publish_compressed(&self, program: &str) {
        let site = &self.tiny.site;
        let plain = archive::pool(site, "/vendor", std::slice::from_ref(&self.deb));
        self.tiny.write("index", &plain);
        shell(self.tiny.path(), &format!("{program} <index >compressed"));
        let compressed = fs_err::read(self.tiny.path().join("compressed")).unwrap();
        let index = (&*format!("{INDEX}.{program}"), compressed);
        let release = archive::release(site, "/vendor/dists/stable", "Components: main\n", index)
            + &format!(" {} {} {INDEX}\n", Digest::of(&plain).hex(), plain.len());
        site.put("/vendor/dists/stable/InRelease", self.signer.sign(&release, "--clearsign"));
    }

    fn apt_takes_it(&self) -> bool {
        let root = folder();
        let (path, key) = (root.path().display(), self.tiny.path().join("vendor.asc"));
        let source = format!(
            "deb [signed-by={}] {} stable main",
            key.display(),
            self.tiny.site.url("/vendor")
        );
        write(root.path().join("etc/apt/sources.list"), source);
        for file in
            ["status", "var/lib/apt/lists/partial/.keep", "var/cache/apt/archives/partial/.keep"]
        {
            write(root.path().join(file), "");
        }
        let settings = format!(
            r#"Dir "{path}"; Dir::State::status "{path}/status"; APT::Sandbox::User "root"; APT::Architecture "amd64";
               Acquire::http::Proxy "DIRECT"; Acquire::http::Pipeline-Depth "0";"#
        );
        let settings = write(root.path().join("apt.conf"), settings);
        [&["update"][..], &["download", "agent"]].iter().all(|arguments| {
            let mut apt = Command::new("apt-get");
            apt.args(*arguments).env("APT_CONFIG", &settings).current_dir(&root);
            apt.output().unwrap().status.success()
        })
    }

    fn dry_run(&self) -> Command {
        self.tiny.dry_run(&["--package=agent"])
    }
}

#[test]
fn what_apt_takes_kbake_takes() {
    let vendor = Vendor::new(&[], Signer::new("never"));
    let relic =
        "Package: relic\nVersion: 1\nFilename: relic.deb\nSize: 1\nMD5sum: 00\n\nPackage: agent";
    for (index, release) in [
        (NONE, NONE),
        (("Package: agent", relic), NONE),
        (("\n", "\r\n"), NONE),
        (("Package: agent", "package: Agent"), NONE),
        (
            ("\nVersion", "\nDescription: an agent\nthat is not indented\nHomepage: none\nVersion"),
            NONE,
        ),
        (("SHA256", "Other"), NONE),
        (NONE, ("SHA256", "Other")),
        (NONE, ("\n", "\r\n")),
        (NONE, (DATE, "Date: Thu., 09 May 2024 06:03:43 GMT")),
        (NONE, (DATE, "Date: 2016-09-29 13:22:30 UTC")),
        (NONE, (DATE, "Valid-Until: Mon, 01 Jan 2999 00:00:00 Z")),
        (NONE, ("Suite: stable", "Suite: bionic")),
        (NONE, ("binary-amd64", "binary-all")),
    ] {
        vendor.publish(index, release);
        assert!(vendor.apt_takes_it(), "apt refuses {index:?} {release:?}");
        let plan = vendor.dry_run().succeeds().to_lowercase();
        assert!(plan.contains(r#""agent": "1""#), "{index:?} {release:?}: {plan}");
    }
}

#[test]
fn an_index_that_is_served_only_in_a_rare_compression_is_read() {
    for program in ["lz4", "lzma"] {
        let vendor = Vendor::new(&[], Signer::new("never"));
        vendor.publish_compressed(program);
        assert!(vendor.apt_takes_it(), "{program}");
        assert!(vendor.dry_run().succeeds().contains(r#""agent": "1""#), "{program}");
    }
}

#[test]
fn what_apt_cannot_trust_kbake_refuses() {
    let vendor = Vendor::new(&[], Signer::new("never"));
    let md5 = format!("MD5sum: {}\nOther", "0".repeat(32));
    for (index, release, phrase) in [
        (("SHA", &*md5), NONE, "no SHA-256 or SHA-512 for agent 1"),
        (NONE, ("SHA", "Other"), "it lists no SHA-256 or SHA-512"),
        (NONE, (DATE, "Valid-Until: soon"), "is not a date"),
    ] {
        vendor.publish(index, release);
        assert!(!vendor.apt_takes_it(), "apt takes {index:?} {release:?}");
        vendor.dry_run().fails(1, &[phrase]);
    }

    vendor.publish(("SHA256", "Other"), NONE);
    vendor.tiny.site.put("/vendor/agent.deb", vec![0; vendor.deb.len()]);
    assert!(!vendor.apt_takes_it());
    vendor.dry_run().fails(1, &["agent.deb", "its hash is"]);
}

#[test]
fn a_repository_that_the_nodes_apt_would_refuse_is_left_out_of_its_sources() {
    let sha1 = "--cert-digest-algo SHA1 --allow-weak-key-signatures";
    for (packages, options, lifetime, reason) in [
        (&["apt 3; Essential: yes; Depends: sqv", "sqv 1"][..], "", "never", None),
        (
            &["apt 3; Essential: yes; Depends: sqv", "sqv 1"],
            sha1,
            "never",
            Some("self-signed with SHA-1"),
        ),
        (&["apt 2; Essential: yes"], sha1, "never", None),
        (&["apt 2; Essential: yes"], "", "1y", Some("an expired key")),
    ] {
        let vendor = Vendor::new(packages, Signer::with_options(options, lifetime));
        vendor.add_to_recipe("archived = true");
        vendor.publish(NONE, NONE);
        // This template cannot be rendered if the node gets the vendor's repository.
        let template = "{% if repositories | length > 1 %}{{ is_in_sources }}{% endif %}";
        vendor.tiny.write("site/etc/probe.j2", template);
        let (status, phrase) = reason.map_or((2, "is_in_sources has no value"), |it| (0, it));
        vendor.dry_run().arg("--overlay=site").fails(status, &[phrase]);
    }
}

#[test]
fn the_runtime_is_the_package_that_gets_installed() {
    let docker = "containerd.io 2.1.4-1; Provides: containerd; Conflicts: containerd";
    let tiny = Tiny::with(
        Signer::new("never"),
        &["containerd 1.7.27-1", docker, "tool 1; Depends: containerd.io"],
    );
    assert_eq!(tiny.plan(&["--package=containerd=1.7.24~ds1-6"])["runtime"], "containerd 1.7.24");
    tiny.dry_run(&["--package=tool"]).fails(2, &["takes the place of containerd", "replaced_by"]);

    tiny.write("site.toml", "extends = './tiny.toml'\nruntime.replaced_by = ['containerd.io']");
    for package in ["--package=containerd.io", "--package=tool"] {
        assert_eq!(tiny.plan(&["--distro", "site.toml", package])["runtime"], "containerd 2.1.4");
    }
}
