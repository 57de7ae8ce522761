//! Chooses the container runtime, and the programs to download because the distro lacks them.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kbake_common::architecture::Architecture;
use kbake_common::progress::Progress;
use kbake_common::reject;
use serde::{Deserialize, Serialize};

use super::upstream::{Asset, Programs};
use super::version_rules::{self, VersionRules};
use super::{Version, probe};
use crate::context::Context;
use crate::debian::{Package, Pinned, Wanted};
use crate::recipe::{Engine, Recipe};
use crate::setting_names::{CONTAINERD, DEB, OVERLAY};

const CRICTL: &str = "crictl";
/// Kubernetes' own packages of the CNI plugins and of crictl. Each makes a download needless.
const CNI_PACKAGE: &str = "kubernetes-cni";
const CRICTL_PACKAGE: &str = "cri-tools";

/// Which containerd the user asks for.
#[derive(Debug, Clone, Serialize)]
pub(crate) enum ContainerdChoice {
    Automatic,
    Distro,
    Upstream(semver::Version),
    Tarball(semver::Version, Programs),
}

impl ContainerdChoice {
    pub(crate) async fn read(
        context: &Context,
        text: Option<&str>,
        recipe: &Recipe,
    ) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::Automatic) };
        if recipe.runtime.engine != Engine::Containerd {
            reject!("{} runs Docker, not containerd", recipe.name; "drop {CONTAINERD}, and give another Docker with {DEB}");
        }
        match text.trim_start_matches('v').parse() {
            Ok(version) => Ok(Self::Upstream(version)),
            _ if text == "distro" => Ok(Self::Distro),
            _ if Path::new(text).is_file() => {
                Self::tarball(context, text.into(), recipe.architecture)
                    .await
                    .with_context(|| format!("cannot use {text}"))
            }
            _ => reject!(
                "{CONTAINERD} {text:?} is no version, and there is no such file";
                "give `distro`, a whole version such as 2.3.7, or one of containerd's release tarballs"
            ),
        }
    }

    async fn tarball(context: &Context, path: PathBuf, architecture: Architecture) -> Result<Self> {
        let file = context.with_cache(move |cache| cache.import_tarball(&path)).await?;
        let asset = Asset::new("containerd", None, architecture);
        let programs = asset.programs(context, file, architecture).await?;
        let Some(&containerd) = programs.0.get(&format!("{}containerd", asset.destination)) else {
            reject!("it has no containerd in it"; "give containerd-VERSION-linux-{architecture}.tar.gz");
        };
        let output = probe::run(context, containerd, &["containerd", "--version"]).await?;
        // A distro's build prints a version such as 1.7.24~ds1, whose suffix is not semver.
        Ok(Self::Tarball(probe::version_in(&output.replace('~', " "))?, programs))
    }

    /// The programs that the user supplied.
    pub(crate) fn programs(&self) -> Programs {
        if let Self::Tarball(_, programs) = self { programs.clone() } else { Programs::default() }
    }
}

/// The runtime of one image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Runtime {
    pub(crate) engine: Engine,
    pub(crate) version: semver::Version,
    /// Whether a package supplies the runtime, and so its systemd unit too.
    pub(crate) packaged: bool,
    pub(crate) packages: Vec<Wanted>,
    /// Where `packages` put the CNI plugins, if they do.
    pub(crate) cni_folder: Option<String>,
    pub(crate) downloads: Vec<Asset>,
}

impl Runtime {
    /// The version as its makers write it. Docker 17 to 19 have a month of two digits, as in 17.03.2.
    pub(crate) fn version_text(&self) -> String {
        let semver::Version { major, minor, patch, .. } = self.version;
        if self.engine == Engine::Docker && (17..=19).contains(&major) {
            return format!("{major}.{minor:02}.{patch}");
        }
        self.version.to_string()
    }

    /// The upstream project that the program at `path` is from, and its version.
    pub(crate) fn supplier(&self, path: &str) -> (String, String) {
        let name = path.rsplit('/').next().unwrap_or(path);
        // Match by name first, because containerd and crictl are installed in the same folder.
        let by_name = self.downloads.iter().find(|asset| asset.name == name);
        let by_place = || {
            let mut others = self.downloads.iter().filter(|asset| asset.name != CRICTL);
            others.find(|asset| path.starts_with(&asset.destination))
        };
        match by_name.or_else(by_place) {
            Some(asset) => (asset.name.trim_end_matches("-static").into(), asset.version.clone()),
            None => (self.engine.to_string(), self.version_text()),
        }
    }
}

/// The package that would supply the runtime.
pub(crate) fn package(recipe: &Recipe, debs: &[Package]) -> Wanted {
    replacement(recipe, debs)
        .map_or_else(|| recipe.runtime.package.clone(), |deb| deb.pinned.wanted())
}

/// The user's `.deb` that takes the place of the recipe's runtime package.
pub(crate) fn replacement<'a>(recipe: &Recipe, debs: &'a [Package]) -> Option<&'a Package> {
    let replaces = |name: &String| {
        *name == recipe.runtime.package.name || recipe.runtime.replaced_by.contains(name)
    };
    debs.iter().find(|deb| replaces(&deb.pinned.name))
}

/// What the choice of a runtime depends on.
pub(crate) struct RuntimeNeeds<'a> {
    pub(crate) recipe: &'a Recipe,
    pub(crate) kubernetes: &'a Version,
    pub(crate) choice: &'a ContainerdChoice,
    /// The preferred version of [`package`] in the archives, if they have it.
    pub(crate) offered: Option<&'a Pinned>,
    pub(crate) debs: &'a [Package],
    /// Every package that the recipe or the user asks for, `debs` included.
    pub(crate) packages: &'a [Wanted],
}

impl RuntimeNeeds<'_> {
    pub(crate) fn choose(&self, progress: &dyn Progress) -> Result<Runtime> {
        let Self { recipe, kubernetes, choice, .. } = *self;
        let (rules, offer) = (version_rules::of(kubernetes), &recipe.runtime);
        if offer.engine == Engine::Docker && !rules.can_use_docker {
            reject!("Kubernetes {kubernetes} cannot use Docker"; "use 1.23 or older, or a recipe with containerd");
        }
        let suits = |version: &_| {
            offer.engine == Engine::Docker || rules.containerd.iter().any(|it| it.matches(version))
        };
        let asset = |name, version| Asset::new(name, version, recipe.architecture);
        let is_own = replacement(recipe, self.debs).is_some();
        let package = package(recipe, self.debs);
        let offered = self.offered.and_then(|package| package.version.upstream_release());

        let with_helpers = |version| Runtime {
            engine: offer.engine,
            version,
            packaged: false,
            packages: offer.helpers.clone(),
            cni_folder: offer.cni_folder.clone(),
            downloads: Vec::new(),
        };
        let upstream = |version: &semver::Version| {
            let name = if offer.static_upstream { "containerd-static" } else { "containerd" };
            let downloads = vec![asset(name, Some(version.to_string())), asset("runc", None)];
            Runtime {
                downloads,
                packages: Vec::new(),
                cni_folder: None,
                ..with_helpers(version.clone())
            }
        };
        let will_do =
            offer.engine == Engine::Docker || is_own || offered.as_ref().is_some_and(suits);
        let mut runtime = match choice {
            ContainerdChoice::Upstream(version) => upstream(version),
            ContainerdChoice::Automatic if !will_do => upstream(&rules.upstream_containerd),
            ContainerdChoice::Tarball(version, _) => with_helpers(version.clone()),
            ContainerdChoice::Automatic | ContainerdChoice::Distro => {
                let Some(version) = offered else {
                    reject!("no repository has {package}"; "give the runtime's package as a file with {DEB}");
                };
                Runtime {
                    packaged: true,
                    packages: [&offer.helpers[..], &[package]].concat(),
                    ..with_helpers(version)
                }
            }
        };

        if !suits(&runtime.version) {
            progress.warn(&format!(
                "containerd {} is not supported with Kubernetes {kubernetes}",
                runtime.version
            ));
        }
        let has_package = |name| self.packages.iter().any(|package| package.name == name);
        if has_package(CNI_PACKAGE) {
            // The package installs straight into /opt/cni/bin.
            runtime.cni_folder = None;
        } else if rules.needs_cni && runtime.cni_folder.is_none() {
            runtime.downloads.push(cni_plugins(&rules, recipe.architecture));
        }
        if has_package(CRICTL_PACKAGE) {
            return Ok(runtime);
        }
        if self.takes_crictl(&runtime, &rules) {
            runtime.downloads.push(crictl(kubernetes, &rules, recipe.architecture));
        } else if rules.kubeadm_needs_crictl {
            progress.warn(&format!(
                "kubeadm {kubernetes} needs crictl; add it with {DEB} or {OVERLAY}"
            ));
        }
        Ok(runtime)
    }

    /// Whether to download crictl. If kubeadm does not need it, it comes only when the bake uses
    /// GitHub anyway.
    fn takes_crictl(&self, runtime: &Runtime, rules: &VersionRules) -> bool {
        let uses_github = !runtime.downloads.is_empty();
        // With these choices of containerd, the user has asked for a bake that needs no GitHub.
        let avoids_github =
            matches!(self.choice, ContainerdChoice::Distro | ContainerdChoice::Tarball(..));
        if rules.kubeadm_needs_crictl {
            return uses_github || !avoids_github;
        }
        uses_github && runtime.engine == Engine::Containerd
    }
}

/// The downloads from GitHub without which the recipe's node cannot run `kubernetes`, each with the
/// package that can take its place.
pub(crate) fn required_assets(recipe: &Recipe, kubernetes: &Version) -> Vec<(Asset, &'static str)> {
    let rules = version_rules::of(kubernetes);
    let mut assets = Vec::new();
    if rules.needs_cni && recipe.runtime.cni_folder.is_none() {
        assets.push((cni_plugins(&rules, recipe.architecture), CNI_PACKAGE));
    }
    if rules.kubeadm_needs_crictl {
        assets.push((crictl(kubernetes, &rules, recipe.architecture), CRICTL_PACKAGE));
    }
    assets
}

fn cni_plugins(rules: &VersionRules, architecture: Architecture) -> Asset {
    Asset::new("cni-plugins", Some(rules.cni_plugins.clone()), architecture)
}

/// crictl is released for each minor version of Kubernetes, some weeks later, and also works with
/// newer ones.
fn crictl(kubernetes: &Version, rules: &VersionRules, architecture: Architecture) -> Asset {
    let known = version_rules::outdated_by(kubernetes).unwrap_or_else(|| kubernetes.clone());
    // crictl 1.21 is the first that was published with a checksum file.
    let minor = known.minor().max(21);
    let version = rules.crictl.clone().unwrap_or_else(|| format!("{}.{minor}.0", known.major()));
    Asset::new(CRICTL, Some(version), architecture)
}

impl Asset {
    /// Whether a node of this Kubernetes version works without the download.
    pub(crate) fn is_optional(&self, kubernetes: &Version) -> bool {
        self.name == CRICTL && !version_rules::of(kubernetes).kubeadm_needs_crictl
    }
}
