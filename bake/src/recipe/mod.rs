//! A distro as data: what to install from where, and which files to add.

mod built_in;
mod file;
mod origin;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::civil::Date;
use kbake_common::error::Advise;
use kbake_common::image::{Architecture, Hardware};
use kbake_common::reject;
use semver::VersionReq;
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::built_in::{Distro, distros};
pub(crate) use self::built_in::{PackageSet, has_passed};
use self::file::{RecipeFile, RepositoryFile};
pub(crate) use self::origin::Origin;
use crate::debian::Wanted;
use crate::debian::mirrors::known_archives;

/// A recipe, with all that it extends folded in.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Recipe {
    pub(crate) name: String,
    pub(crate) architecture: Architecture,
    pub(crate) user: String,
    pub(crate) security_fixes_until: Option<Date>,
    pub(crate) main_archive: String,
    pub(crate) repositories: Vec<Repository>,
    pub(crate) packages: Vec<Wanted>,
    pub(crate) merged_usr: bool,
    pub(crate) apt_key_folder: String,
    #[serde(skip)]
    pub(crate) overlays: Vec<Origin>,
    #[serde(skip)]
    pub(crate) scripts: Vec<Origin>,
    pub(crate) kernel_arguments: Vec<String>,
    pub(crate) ext4_features: String,
    pub(crate) hardware: Hardware,
    pub(crate) kubernetes_versions: VersionReq,
    pub(crate) default_kubernetes: String,
    pub(crate) runtime: RuntimeRecipe,
}

/// One suite of one archive.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Repository {
    pub(crate) name: String,
    pub(crate) archive: String,
    /// The archive's public address, which is what the image's apt gets.
    #[serde(skip)]
    pub(crate) url: Url,
    pub(crate) suite: String,
    pub(crate) components: Vec<String>,
    pub(crate) keys: Vec<Key>,
    pub(crate) fetched_key: Option<FetchedKey>,
    pub(crate) archived: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Key {
    #[serde(skip)]
    pub(crate) name: String,
    #[serde(with = "hex")]
    pub(crate) bytes: Vec<u8>,
    /// Such a key is in the distro's own keyring package, which keeps it up to date.
    pub(crate) built_in: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct FetchedKey {
    /// Absolute, or relative to the archive.
    #[serde(skip)]
    pub(crate) url: String,
    pub(crate) fingerprint: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Engine {
    Containerd,
    Docker,
}

impl std::fmt::Display for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What the distro offers to run containers with.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct RuntimeRecipe {
    pub(crate) engine: Engine,
    pub(crate) package: Wanted,
    /// The repository that is there only for `package`.
    pub(crate) repository: Option<String>,
    /// A `--deb` with one of these names takes the place of `package`.
    pub(crate) replaced_by: Vec<String>,
    /// runc and the CNI plugins.
    pub(crate) helpers: Vec<Wanted>,
    /// Where `helpers` put the CNI plugins. With none, they come from upstream.
    pub(crate) cni_folder: Option<String>,
    /// Whether the distro's C library is too old for upstream's usual containerd.
    pub(crate) static_upstream: bool,
}

impl Repository {
    pub(crate) fn is_flat(&self) -> bool {
        self.components.is_empty()
    }

    /// The folder of the `Release`, relative to the archive.
    pub(crate) fn folder(&self) -> String {
        if self.is_flat() { self.suite.clone() } else { format!("dists/{}", self.suite) }
    }

    /// Whether the image's apt must be given the key.
    pub(crate) fn has_own_key(&self) -> bool {
        self.fetched_key.is_some() || self.keys.iter().any(|key| !key.built_in)
    }
}

impl Recipe {
    /// Loads a built-in recipe by its name, or else a file.
    pub(crate) fn load(name: &str) -> Result<Self> {
        let origin = Origin::recipe(name, None)?;
        let file = RecipeFile::load(&origin)?;
        Self::complete(file, &origin)
            .with_context(|| format!("cannot use the recipe {origin}"))
            .invalid()
    }

    fn complete(file: RecipeFile, origin: &Origin) -> Result<Self> {
        let repositories = file.repositories.into_iter().map(|(name, repository)| {
            let context = format!("its repository {name} is wrong");
            Repository::complete(name, repository, &file.archives).context(context)
        });
        let mut repositories = repositories.collect::<Result<Vec<_>>>()?;
        repositories.sort_by_key(|repository| repository.name != "main");
        let main = repositories.first().filter(|repository| repository.name == "main");
        let runtime = file.runtime;
        Ok(Self {
            name: word("name", file.name.unwrap_or_else(|| origin.stem()))?,
            architecture: required("architecture", file.architecture)?,
            user: word("user", required("user", file.user)?)?,
            security_fixes_until: file.security_fixes_until,
            main_archive: required("repositories.main", main)?.archive.clone(),
            repositories,
            packages: file.packages,
            merged_usr: required("merged_usr", file.merged_usr)?,
            apt_key_folder: required("apt_key_folder", file.apt_key_folder)?,
            overlays: file.overlays,
            scripts: file.scripts,
            kernel_arguments: file
                .kernel_arguments
                .into_iter()
                .map(kernel_argument)
                .collect::<Result<_>>()?,
            ext4_features: required("ext4_features", file.ext4_features)?,
            hardware: required("hardware", file.hardware)?,
            kubernetes_versions: required("kubernetes.versions", file.kubernetes.versions)?,
            default_kubernetes: required("kubernetes.default", file.kubernetes.default)?,
            runtime: RuntimeRecipe {
                engine: required("runtime.engine", runtime.engine)?,
                package: required("runtime.package", runtime.package)?,
                repository: runtime.repository,
                replaced_by: runtime.replaced_by.unwrap_or_default(),
                helpers: runtime.helpers.unwrap_or_default(),
                cni_folder: runtime.cni_folder,
                static_upstream: runtime.static_upstream.unwrap_or(false),
            },
        })
    }
}

impl Repository {
    fn complete(
        name: String,
        file: RepositoryFile,
        archives: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let name = word("name", name)?;
        let (archive, url) = match (file.archive, file.url) {
            (Some(_), Some(_)) => reject!("it has both `archive` and `url`"; "keep one"),
            (None, url) => (name.clone(), required("url", url)?),
            (Some(archive), None) => {
                let known = known_archives().remove(&archive).map(|known| known.url.into());
                let Some(url) = archives.get(&archive).cloned().or(known) else {
                    reject!("there is no archive {archive:?}"; "give its URL under [archives]");
                };
                (archive, url)
            }
        };
        let fetched_key = match (file.key_url, file.fingerprint) {
            (Some(url), Some(fingerprint)) => Some(FetchedKey { url, fingerprint }),
            (None, None) => None,
            _ => reject!("`key_url` and `fingerprint` go together"; "give both, or `keys`"),
        };
        let keys = file.keys.unwrap_or_default();
        if keys.is_empty() && fetched_key.is_none() {
            reject!("it has no key"; "give `keys`, or `key_url` with `fingerprint`");
        }
        let key = |origin: Origin| {
            let built_in = matches!(origin, Origin::BuiltIn(_));
            anyhow::Ok(Key { name: origin.to_string(), bytes: origin.read()?, built_in })
        };
        let components = file.components.unwrap_or_default();
        let suite = match file.suite {
            suite if !components.is_empty() => required("suite", suite)?,
            Some(suite) if !suite.ends_with('/') => reject!(
                "it has no components";
                "add `components = [\"main\"]`, or end a flat repository's suite with a slash"
            ),
            suite => suite.unwrap_or("./".into()),
        };
        Ok(Self {
            name,
            archive,
            url: crate::fetch::parse_url(&url)?,
            suite: restricted("suite", suite, "+-./:_~")?,
            components: components
                .into_iter()
                .map(|it| restricted("component", it, "+-./_"))
                .collect::<Result<_>>()?,
            keys: keys.into_iter().map(key).collect::<Result<_>>()?,
            fetched_key,
            archived: file.archived.unwrap_or(false),
        })
    }
}

fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    let hint = "add it, or start from a built-in recipe with `extends = \"trixie\"`";
    value.with_context(|| format!("it has no `{key}`")).hint(hint)
}

/// A name that also goes into paths and configuration files.
fn word(key: &str, text: String) -> Result<String> {
    restricted(key, text, "-._")
}

/// GRUB's and the shell's quoting differ, and an argument passes through both.
fn kernel_argument(text: String) -> Result<String> {
    restricted("kernel argument", text, "+,-./:=@_")
}

fn restricted(key: &str, text: String, marks: &str) -> Result<String> {
    if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
        reject!("the {key} {text:?} is not allowed"; "use only letters, digits and {marks}");
    }
    Ok(text)
}
