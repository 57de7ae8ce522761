//! How each input is hashed for a lock of format 1: as the JSON of a type in this file.
//!
//! These types are apart from the working ones, so that those are free to change. Here, a new name,
//! order or field makes every released lock a misfit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::civil::Date;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::image::Firmware;
use serde::Serialize;
use url::Url;

use crate::cache::Blob;
use crate::{debian, recipe};

/// The keys of a lock's `inputs`, besides `overlay N` and `script N`.
pub(crate) const RECIPE: &str = "the recipe";
pub(crate) const BUILT_IN: &str = "the built-in overlays and scripts";
pub(crate) const CERTIFICATES: &str = "--ca-cert";
pub(crate) const REGISTRIES: &str = "--registry-mirror and --credential-provider";

pub(super) fn of(stored: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(stored).expect("it is plain data"))
}

/// Each built-in overlay's or script's digest, after the count of the user's own that come before it.
pub(crate) fn of_built_in(digests: &[(usize, Digest)]) -> Digest {
    of(&digests)
}

#[derive(Serialize)]
struct File {
    digest: Digest,
    size: u64,
}

impl From<&Blob> for File {
    fn from(blob: &Blob) -> Self {
        Self { digest: blob.digest, size: blob.size }
    }
}

pub(super) fn of_licences(licences: &BTreeMap<PathBuf, Blob>) -> Digest {
    of(&BTreeMap::from_iter(licences.iter().map(|(path, blob)| (path, File::from(blob)))))
}

/// A file, folder or link of an overlay.
#[derive(Serialize)]
pub(crate) struct OverlayItem<'a> {
    pub(crate) path: &'a Path,
    pub(crate) executable: bool,
    pub(crate) what: OverlayContent<'a>,
}

#[derive(Serialize)]
pub(crate) enum OverlayContent<'a> {
    Folder,
    Link(&'a Path),
    Text(&'a str),
    File([Digest; 1]),
    Template([&'a str; 1]),
}

/// What `kbake-overlay.toml` says of one path.
#[derive(Serialize)]
pub(crate) struct OverlayPath<'a> {
    pub(crate) mode: Option<u32>,
    pub(crate) owner: Option<&'a str>,
    pub(crate) link: Option<&'a Path>,
    pub(crate) folder: bool,
}

pub(crate) fn of_overlay(
    items: &[OverlayItem],
    enable: &[String],
    paths: &BTreeMap<&Path, OverlayPath>,
) -> Digest {
    #[derive(Serialize)]
    struct Settings<'a> {
        format: u32,
        enable: &'a [String],
        paths: &'a BTreeMap<&'a Path, OverlayPath<'a>>,
    }

    of(&(items, Settings { format: 1, enable, paths }))
}

/// Each certificate's path in the image, and its text.
pub(crate) fn of_certificates(certificates: &[(String, String)]) -> Digest {
    #[derive(Serialize)]
    struct Entry<'a> {
        path: &'a str,
        kind: Kind,
        mode: (),
        owner: (),
    }
    #[derive(Serialize)]
    enum Kind {
        File {
            #[serde(rename = "Bytes")]
            hex: String,
        },
    }

    let entries = certificates.iter().map(|(path, text)| Entry {
        path,
        kind: Kind::File { hex: hex::encode(text) },
        mode: (),
        owner: (),
    });
    of(&Vec::from_iter(entries))
}

/// The mirrors of each registry, and the credential provider's name and program.
pub(crate) fn of_registries(
    mirrors: &BTreeMap<String, Vec<Url>>,
    provider: Option<(&str, &Blob)>,
) -> Digest {
    #[derive(Serialize)]
    struct Registries<'a> {
        mirrors: &'a BTreeMap<String, Vec<Url>>,
        provider: Option<Provider<'a>>,
    }
    #[derive(Serialize)]
    struct Provider<'a> {
        name: &'a str,
        blob: File,
    }

    let provider = provider.map(|(name, blob)| Provider { name, blob: blob.into() });
    of(&Registries { mirrors, provider })
}

#[derive(Serialize)]
struct Recipe<'a> {
    name: &'a str,
    architecture: Architecture,
    user: &'a str,
    security_fixes_until: Option<Date>,
    main_archive: &'a str,
    repositories: Vec<Repository<'a>>,
    packages: Vec<String>,
    merged_usr: bool,
    apt_key_folder: &'a str,
    kernel_arguments: &'a [String],
    ext4_features: &'a str,
    hardware: Hardware<'a>,
    kubernetes_versions: String,
    default_kubernetes: &'a str,
    runtime: Runtime<'a>,
}

#[derive(Serialize)]
struct Repository<'a> {
    name: &'a str,
    archive: &'a str,
    suite: &'a str,
    components: &'a [String],
    keys: Vec<Key>,
    fetched_key: Option<FetchedKey<'a>>,
    archived: bool,
}

#[derive(Serialize)]
struct Key {
    bytes: String,
    built_in: bool,
}

#[derive(Serialize)]
struct FetchedKey<'a> {
    fingerprint: &'a str,
}

#[derive(Serialize)]
struct Hardware<'a> {
    boot_modes: &'a [Firmware],
    ena: bool,
    nvme: bool,
    imdsv2: bool,
}

#[derive(Serialize)]
struct Runtime<'a> {
    engine: String,
    package: String,
    repository: Option<&'a str>,
    replaced_by: &'a [String],
    helpers: Vec<String>,
    cni_folder: Option<&'a str>,
    static_upstream: bool,
}

/// Without its overlays and scripts, which have digests of their own, and without any URL.
pub(crate) fn of_recipe(recipe: &recipe::Recipe) -> Digest {
    let hardware = &recipe.hardware;
    of(&Recipe {
        name: &recipe.name,
        architecture: recipe.architecture,
        user: &recipe.user,
        security_fixes_until: recipe.security_fixes_until,
        main_archive: &recipe.repositories[0].archive,
        repositories: recipe.repositories.iter().map(repository).collect(),
        packages: packages(&recipe.packages),
        merged_usr: recipe.merged_usr,
        apt_key_folder: &recipe.apt_key_folder,
        kernel_arguments: &recipe.kernel_arguments,
        ext4_features: &recipe.ext4_features,
        hardware: Hardware {
            boot_modes: &hardware.boot_modes,
            ena: hardware.ena,
            nvme: hardware.nvme,
            imdsv2: hardware.imdsv2,
        },
        kubernetes_versions: recipe.kubernetes_versions.to_string(),
        default_kubernetes: &recipe.default_kubernetes,
        runtime: runtime(&recipe.runtime),
    })
}

fn repository(repository: &debian::Repository) -> Repository<'_> {
    let key = |key: &debian::Key| Key { bytes: hex::encode(&key.bytes), built_in: key.built_in };
    let fetched_key = repository.fetched_key.as_ref();
    Repository {
        name: &repository.name,
        archive: &repository.archive,
        suite: &repository.suite,
        components: &repository.components,
        keys: repository.keys.iter().map(key).collect(),
        fetched_key: fetched_key.map(|key| FetchedKey { fingerprint: &key.fingerprint }),
        archived: repository.archived,
    }
}

fn runtime(runtime: &recipe::RuntimeRecipe) -> Runtime<'_> {
    Runtime {
        engine: runtime.engine.to_string(),
        package: runtime.package.clone().into(),
        repository: runtime.repository.as_deref(),
        replaced_by: &runtime.replaced_by,
        helpers: packages(&runtime.helpers),
        cni_folder: runtime.cni_folder.as_deref(),
        static_upstream: runtime.static_upstream,
    }
}

fn packages(wanted: &[debian::Wanted]) -> Vec<String> {
    wanted.iter().cloned().map(String::from).collect()
}
