//! A recipe that has been merged with the recipes that it extends, and checked.

use anyhow::{Context, Result};
use jiff::civil::Date;
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::image::{Features, Hardware};
use kbake_common::reject;
use semver::VersionReq;

use super::checks::{kernel_argument, required, word};
use super::file::RecipeFile;
use super::variant::{Condition, Variant};
use super::{Engine, Origin, repositories};
use crate::debian::{Repository, Wanted};

/// A recipe, merged with the recipes that it extends.
#[derive(Debug, Clone)]
pub(crate) struct Recipe {
    pub(crate) name: String,
    pub(crate) architecture: Architecture,
    pub(crate) features: Features,
    pub(crate) user: String,
    pub(crate) security_fixes_until: Option<Date>,
    /// The apt repositories, starting with the one named `main`.
    pub(crate) repositories: Vec<Repository>,
    pub(crate) packages: Vec<Wanted>,
    pub(crate) merged_usr: bool,
    pub(crate) apt_key_folder: String,
    pub(crate) overlays: Vec<Origin>,
    pub(crate) scripts: Vec<Origin>,
    pub(crate) kernel_arguments: Vec<String>,
    pub(crate) ext4_features: String,
    pub(crate) hardware: Hardware,
    pub(crate) kubernetes_versions: VersionReq,
    pub(crate) default_kubernetes: String,
    pub(crate) runtime: RuntimeRecipe,
}

/// What the distro offers to run containers with.
#[derive(Debug, Clone)]
pub(crate) struct RuntimeRecipe {
    pub(crate) engine: Engine,
    pub(crate) package: Wanted,
    /// The name of a repository that is needed only for `package`.
    pub(crate) repository: Option<String>,
    /// A user's package with one of these names takes the place of `package`.
    pub(crate) replaced_by: Vec<String>,
    /// The packages of runc and the CNI plugins.
    pub(crate) helpers: Vec<Wanted>,
    /// The folder in which `helpers` install the CNI plugins. If it is `None`, they are downloaded.
    pub(crate) cni_folder: Option<String>,
    /// Whether the distro's C library is too old for upstream's usual containerd.
    pub(crate) static_upstream: bool,
}

impl Recipe {
    /// Whether the recipe has the overlay `kbake:2015`, which makes apt accept an expired key.
    pub(crate) fn lets_apt_take_expired_keys(&self) -> bool {
        let is_2015 =
            |overlay: &Origin| matches!(overlay, Origin::BuiltIn(path) if path == "files/2015");
        self.overlays.iter().any(is_2015)
    }

    /// Loads a built-in recipe by its name, or else a file, with the tables under `[when]` that `variant` calls for.
    pub(crate) fn load(name: &str, mut variant: Variant) -> Result<Self> {
        let origin = Origin::recipe(name, None)?;
        if variant.architecture.is_none() {
            variant.architecture = RecipeFile::load(&origin, variant)?.architecture;
        }
        let file = RecipeFile::load(&origin, variant)?;
        check_variant(&file, variant)
            .and_then(|()| Self::complete(file, &origin, variant.features))
            .with_context(|| format!("cannot use the recipe {origin}"))
            .invalid()
    }

    pub(crate) fn is_built_in(name: &str) -> bool {
        matches!(Origin::recipe(name, None), Ok(Origin::BuiltIn(_)))
    }

    /// The overlay of the container runtime, followed by those that the recipe lists.
    pub(crate) fn all_overlays(&self) -> Vec<Origin> {
        let runtime = Origin::BuiltIn(format!("files/{}", self.runtime.engine));
        std::iter::once(runtime).chain(self.overlays.iter().cloned()).collect()
    }

    fn complete(file: RecipeFile, origin: &Origin, features: Features) -> Result<Self> {
        let repositories = file.repositories.into_iter().map(|(name, repository)| {
            let context = format!("its repository {name} is wrong");
            repositories::complete(name, repository, &file.archives).context(context)
        });
        let mut repositories = repositories.collect::<Result<Vec<_>>>()?;
        repositories.sort_by_key(|repository| repository.name != "main");
        let main = repositories.first().filter(|repository| repository.name == "main");
        let main = required("repositories.main", main).map(drop);
        let kernel_arguments = file.kernel_arguments.into_iter().map(kernel_argument);
        let runtime = file.runtime;
        Ok(Self {
            name: word("name", file.name.unwrap_or_else(|| origin.stem()))?,
            architecture: required("architecture", file.architecture)?,
            features,
            user: word("user", required("user", file.user)?)?,
            security_fixes_until: file.security_fixes_until,
            repositories: main.map(|()| repositories)?,
            packages: file.packages,
            merged_usr: required("merged_usr", file.merged_usr)?,
            apt_key_folder: required("apt_key_folder", file.apt_key_folder)?,
            overlays: file.overlays,
            scripts: file.scripts,
            kernel_arguments: kernel_arguments.collect::<Result<_>>()?,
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

/// Fails if `variant` asks for something, such as Secure Boot, for which the recipe has no `[when]`
/// table. The bake would otherwise silently make a plain node.
fn check_variant(file: &RecipeFile, variant: Variant) -> Result<()> {
    const REMEDY: &str =
        "trixie, bookworm and noble have it; docs/recipes.md says how to add it under [when]";
    if let Some(asked) =
        variant.architecture.filter(|it| file.architecture.is_some_and(|own| own != *it))
    {
        reject!("it has nothing for {asked}"; "{REMEDY}");
    }
    for (condition, name) in
        [(Condition::SecureBoot, "Secure Boot"), (Condition::Harden, "hardening")]
    {
        if variant.meets(condition) && !file.met.contains(&condition) {
            reject!("it has nothing for {name}"; "{REMEDY}");
        }
    }
    if variant.features.nvidia && !file.met.contains(&Condition::Nvidia) {
        reject!("it has nothing for NVIDIA's driver"; "trixie has it; docs/recipes.md says how to add it under [when]");
    }
    let mut providers = variant.features.providers.iter();
    if let Some(missing) = providers.find(|&provider| !file.met.contains(&provider.into())) {
        reject!(
            "it has nothing for the provider {}", missing.into_str();
            "trixie and bookworm have every provider; docs/recipes.md says how to add one under [when]"
        );
    }
    Ok(())
}
