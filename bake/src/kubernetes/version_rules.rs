//! Looks up the settings that depend on Kubernetes' version in overlays/data/kubernetes.toml.

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::reference::Reference;
use semver::VersionReq;
use serde::Deserialize;

use super::Version;
use crate::host::{Environment, KUBERNETES_SITE};

/// The settings for one version of Kubernetes.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct VersionRules {
    pub(super) node_tarball: bool,
    pub(crate) programs: Vec<String>,
    pub(super) kubeadm_lists_images: bool,
    pub(super) kubeadm_images: Option<Vec<String>>,
    pub(super) kubeadm_needs_crictl: bool,
    pub(crate) kubeadm_reads_v1beta4: bool,
    pub(super) can_use_docker: bool,
    pub(super) needs_cni: bool,
    pub(crate) pause_image: String,
    preload_pause: bool,
    pub(crate) cgroup_driver: String,
    pub(crate) kubelet_arguments: Vec<String>,
    pub(crate) credential_provider_api: Option<String>,
    /// The versions of containerd that the containerd project supports with this Kubernetes.
    pub(super) containerd: Vec<VersionReq>,
    pub(super) upstream_containerd: semver::Version,
    pub(super) cni_plugins: String,
    /// The version of crictl. The default is the `.0` release of the same minor version.
    pub(super) crictl: Option<String>,
}

impl VersionRules {
    /// Whether a bake of an official release pulls the pause image unasked. A user who needs a
    /// mirror of the download site probably cannot reach the official registry either.
    pub(crate) fn pulls_pause(&self, environment: &Environment) -> bool {
        let site = environment.kubernetes_site.as_str().trim_end_matches('/');
        self.preload_pause && site == KUBERNETES_SITE
    }
}

/// Fills in `{arch}` and `{version}` in an image name from the rules.
pub(crate) fn image(
    name: &str,
    version: &Version,
    architecture: Architecture,
) -> Result<Reference> {
    let tag = version.to_string().replace('+', "_");
    name.replace("{arch}", architecture.as_str()).replace("{version}", &tag).parse()
}

#[derive(Deserialize)]
struct File {
    newest: Version,
    rule: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    versions: VersionReq,
    #[serde(flatten)]
    settings: toml::Table,
}

/// The newest release that the rules were written for, if `version` is newer still.
pub(crate) fn outdated_by(version: &Version) -> Option<Version> {
    let newest = crate::data::table::<File>("kubernetes.toml").newest;
    ((version.major(), version.minor()) > (newest.major(), newest.minor())).then_some(newest)
}

/// Merges every rule whose range includes `version`. A later rule overrides an earlier one.
pub(crate) fn of(version: &Version) -> VersionRules {
    let rules = crate::data::table::<File>("kubernetes.toml").rule.into_iter();
    let rules = rules.filter(|rule| version.is_in(&rule.versions));
    let settings: toml::Table = rules.flat_map(|rule| rule.settings).collect();
    settings.try_into().expect("the first rule has every setting")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_era_has_its_kubelet_arguments() {
        for minor in 2..50 {
            let arguments = of(&Version::new(1, minor, 0)).kubelet_arguments;
            let has = |flag| arguments.iter().any(|argument| argument.starts_with(flag));
            assert_eq!(has("--api-servers"), minor < 4, "1.{minor}");
            assert_eq!(has("--require-kubeconfig"), (4..8).contains(&minor), "1.{minor}");
            assert_eq!(has("--authorization-mode"), (6..11).contains(&minor), "1.{minor}");
            assert_eq!(has("--bootstrap-kubeconfig"), minor >= 8, "1.{minor}");
            assert_eq!(has("--config=/var/lib/kubelet/config.yaml"), minor >= 11, "1.{minor}");
        }
    }

    #[test]
    fn only_a_later_minor_version_outdates_the_rules() {
        let newest = outdated_by(&Version::new(2, 0, 0)).unwrap();
        assert_eq!(outdated_by(&Version::new(1, newest.minor(), 99)), None);
        assert!(outdated_by(&Version::new(1, newest.minor() + 1, 0)).is_some());
    }

    #[test]
    fn the_upstream_containerd_is_always_a_supported_one() {
        for minor in 24..50 {
            let VersionRules { containerd, upstream_containerd, .. } =
                of(&Version::new(1, minor, 0));
            assert!(
                containerd.iter().any(|range| range.matches(&upstream_containerd)),
                "1.{minor}"
            );
        }
    }
}
