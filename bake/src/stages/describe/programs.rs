//! The entries of an SBOM for software that is no package of the distro.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::spdx::{Package, cpe_version, encode};
use crate::cache::Blob;
use crate::lock::{Kubernetes, Lock};
use crate::software::{GoProgram, Software, Versioned};

/// The licence of Kubernetes, containerd, runc, the CNI plugins and crictl.
const APACHE: &str = "Apache-2.0";

/// A program that kbake has put into the image, and whose version it therefore knows.
pub(super) struct Program {
    name: String,
    version: String,
    purl: String,
    blob: Blob,
}

impl Program {
    pub(super) fn of_kubernetes(kubernetes: &Kubernetes) -> Vec<Self> {
        let version = kubernetes.version.to_string();
        let program = |(name, blob): (&String, &Blob)| Self {
            name: name.clone(),
            version: version.clone(),
            purl: format!("{}#cmd/{name}", kubernetes_purl(&version)),
            blob: *blob,
        };
        kubernetes.binaries.iter().map(program).collect()
    }

    /// The runtime's programs that no package supplies.
    pub(super) fn of_runtime(lock: &Lock) -> Vec<Self> {
        let program = |(path, blob): (&String, &Blob)| {
            let (name, (project, version)) =
                (file_name(path), lock.resolved.runtime.supplier(path));
            let purl = format!("pkg:generic/{project}@{}#{}", encode(&version), encode(name));
            Self { name: name.to_owned(), version, purl, blob: *blob }
        };
        lock.programs.0.iter().map(program).collect()
    }

    pub(super) fn entry(&self) -> Package {
        Package {
            purl: Some(self.purl.clone()),
            digest: Some(self.blob.digest),
            licence: Some(APACHE.to_owned()),
            ..Package::new(&self.name, &self.version, "APPLICATION")
        }
    }

    /// Whether the image still has this program, which an overlay or a script may have replaced.
    pub(super) fn is_in(&self, software: &Software) -> bool {
        software.executables.contains(&(self.name.clone(), self.blob.size))
    }

    fn is(&self, found: &GoProgram) -> bool {
        self.name == file_name(&found.path) && self.blob.size == found.size
    }
}

pub(super) fn kubernetes_source(kubernetes: &Kubernetes) -> Option<Package> {
    let version = kubernetes.version.to_string();
    Some(Package {
        purl: Some(kubernetes_purl(&version)),
        digest: Some(kubernetes.source?.digest),
        licence: Some(APACHE.to_owned()),
        ..Package::new("kubernetes", &version, "SOURCE")
    })
}

/// The kernel as grype finds it in `/boot`, and looks it up in the NVD.
pub(super) fn kernel(release: &str) -> Package {
    Package {
        purl: Some(format!("pkg:generic/linux-kernel@{}", encode(release))),
        cpe: Some(format!("cpe:2.3:o:linux:linux_kernel:{}:*:*:*:*:*:*:*", cpe_version(release))),
        ..Package::new("linux-kernel", release, "OTHER")
    }
}

/// The Go modules and toolchains, DKMS modules and Python packages of `software`.
pub(super) fn found_in(software: &Software, known: &[Program]) -> Vec<Package> {
    let library = |kind: &str, Versioned { name, version }: &Versioned, origin: &str| Package {
        purl: Some(format!("pkg:{kind}/{}@{}", encode(name), encode(version))),
        source_info: Some(origin.to_owned()),
        ..Package::new(name, version, "LIBRARY")
    };
    let dkms = software.dkms_modules.iter();
    let dkms = dkms.map(|module| library("generic", module, "a kernel module that DKMS built"));
    let python = software.python_packages.iter();
    let python = python.map(|package| library("pypi", package, "a Python package"));
    go_modules(&software.go_programs, known).into_iter().chain(dkms).chain(python).collect()
}

/// Each version of a toolchain or module once, with the programs that have it.
fn go_modules(programs: &[GoProgram], known: &[Program]) -> Vec<Package> {
    let mut toolchains = BTreeMap::<_, Vec<&str>>::new();
    let mut modules = BTreeMap::<_, Vec<&str>>::new();
    for program in programs {
        toolchains.entry(&program.toolchain).or_default().push(&program.path);
        let mut main = program.main.clone();
        // Kubernetes' builds, among others, do not record their own version.
        if let Some(main) = main.as_mut().filter(|main| !main.is_release())
            && let Some(known) = known.iter().find(|known| known.is(program))
        {
            main.version = Some(format!("v{}", known.version.trim_start_matches('v')));
        }
        for module in program.dependencies.iter().cloned().chain(main) {
            modules.entry(module).or_default().push(&program.path);
        }
    }

    let linked_into = |paths: Vec<&str>| Some(format!("linked into {}", paths.join(", ")));
    let toolchains = toolchains.into_iter().map(|(version, paths)| Package {
        purl: Some(format!("pkg:golang/stdlib@{}", encode(version))),
        cpe: Some(format!("cpe:2.3:a:golang:go:{}:-:*:*:*:*:*:*", cpe_version(version))),
        source_info: linked_into(paths),
        ..Package::new("stdlib", &format!("go{version}"), "LIBRARY")
    });
    let modules = modules.into_iter().map(|(module, paths)| {
        let path = module.path.split('/').map(encode).join("/");
        let at_version = module.version.as_ref().map(|version| format!("@{}", encode(version)));
        Package {
            name: module.path,
            version: module.version,
            purpose: "LIBRARY",
            purl: Some(format!("pkg:golang/{path}{}", at_version.unwrap_or_default())),
            source_info: linked_into(paths),
            ..Package::default()
        }
    });
    toolchains.chain(modules).collect()
}

fn kubernetes_purl(version: &str) -> String {
    format!("pkg:golang/k8s.io/kubernetes@{}", encode(version))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
