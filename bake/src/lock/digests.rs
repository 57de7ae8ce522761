//! How each input is hashed for a lock of format 1: as the JSON of a type in this file.
//!
//! These types are separate from those that the bake works with, so that those can change freely.
//! Renaming, reordering or adding a field here would make every existing lock stop fitting.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use argon2::{Algorithm, Argon2, Params, Version};
use jiff::civil::Date;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::image::Firmware;
use serde::Serialize;
use url::Url;

use crate::cache::{Blob, Cache, key};
use crate::{debian, recipe};

/// The keys of a lock's `inputs`, besides `overlay N`, `script N` and `secret ID`.
pub(crate) const RECIPE: &str = "the recipe";
pub(crate) const BUILT_IN: &str = "the built-in overlays and scripts";
pub(crate) const CERTIFICATES: &str = "--ca-cert";
pub(crate) const REGISTRIES: &str = "--registry-mirror and --credential-provider";
/// These keys are there only if the request has such an input.
pub(crate) const VALUES: &str = "the values of the templates";
pub(crate) const ANSWERS: &str = "the debconf answers";
pub(crate) const MODULE_CERTIFICATE: &str = "the certificate of the kernel modules";

pub(super) fn of(stored: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(stored).expect("it is plain data"))
}

/// One digest for all built-in overlays and scripts. Each comes with the number of the user's own
/// that are applied before it, since the order affects the image.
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

/// The digest of a user's overlay, from its [`of_overlay`] digest, its paths and which are private.
pub(crate) fn of_user_overlay(
    cache: &Cache,
    plain: Digest,
    paths: &[&Path],
    private: &BTreeSet<PathBuf>,
) -> Result<Digest> {
    slow_digest(cache, of(&(plain, private)), of(&paths))
}

pub(crate) fn of_user_script(cache: &Cache, content: &[u8]) -> Result<Digest> {
    slow_digest(cache, Digest::of(content), Digest::of("kbake script"))
}

/// Hashes the user's template values or debconf answers, which may hold a password.
pub(crate) fn of_user_values(cache: &Cache, values: &impl Serialize) -> Result<Digest> {
    let mut values = serde_json::to_value(values)?;
    values.sort_all_objects();
    slow_digest(cache, of(&values), Digest::of("kbake values"))
}

/// Hashes `secret` as a password is hashed, so that a published lock is no quick way to test
/// guesses at a token in an overlay or script. The result is cached, as it takes 0.2 seconds.
///
/// The salt cannot be random, because the same inputs must give the same lock.
fn slow_digest(cache: &Cache, secret: Digest, salt: Digest) -> Result<Digest> {
    let key = key("slow digest", &(secret, salt));
    if let Some(digest) = cache.recall(key) {
        return Ok(digest);
    }
    // RFC 9106's second recommended setting: 64 MiB, three passes and four lanes.
    let params = Params::new(64 << 10, 3, 4, None).expect("these are valid");
    let mut hash = [0; 32];
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into(secret.as_bytes(), salt.as_bytes(), &mut hash)
        .map_err(|error| anyhow!("cannot hash an input for the lock: {error}"))?;
    let digest = Digest::of(hash);
    cache.note(key, &digest)?;
    Ok(digest)
}

/// Hashes the CA certificates, each given as its path in the image and its text.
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

/// Hashes the mirrors of each registry, and the credential provider's name and program.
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

/// Hashes a recipe. Its overlays and scripts have their own digests, and URLs are left out because
/// a mirror does not change the image.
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
        package: runtime.package.to_string(),
        repository: runtime.repository.as_deref(),
        replaced_by: &runtime.replaced_by,
        helpers: packages(&runtime.helpers),
        cni_folder: runtime.cni_folder.as_deref(),
        static_upstream: runtime.static_upstream,
    }
}

fn packages(wanted: &[debian::Wanted]) -> Vec<String> {
    wanted.iter().map(ToString::to_string).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value was computed with another implementation of Argon2id.
    #[test]
    fn the_digest_of_a_users_script_never_changes() {
        let folder = tempfile::tempdir().unwrap();
        let digest = of_user_script(&Cache::open(folder.path()).unwrap(), b"true\n").unwrap();
        assert_eq!(
            digest.hex(),
            "19876785db004d2c44532038fa13c6eba01d3b89831d0251530da04f619e1f9a"
        );
    }

    #[test]
    fn the_recipes_of_released_versions_can_still_be_loaded() {
        let mut found = Vec::new();
        for distro in ["bookworm", "bullseye", "jessie", "noble", "trixie", "wily"] {
            for (architecture, extras) in [
                (Architecture::Amd64, false),
                (Architecture::Amd64, true),
                (Architecture::Arm64, true),
            ] {
                let mut variant = recipe::Variant::of(architecture);
                (variant.features.secure_boot, variant.features.hardened) = (extras, extras);
                for version in ["0.1.0", "0.2.0"] {
                    variant.released = recipe::Released::find(version);
                    found.extend(recipe::Recipe::load(distro, variant).map(|it| of_recipe(&it)));
                }
            }
        }
        assert_eq!(
            of(&found).hex(),
            "b4b2c53ea8901779884f5d934cc8407cfa01d5cb65ef80619876241cc7b77613",
            "a built-in recipe or key has changed: keep its old text under overlays/data/released"
        );
    }
}
