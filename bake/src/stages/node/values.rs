//! The values that an overlay's templates can use. docs/images.md lists them.

use serde_json::json;

use super::{Parts, apt};
use crate::host::KUBERNETES_SITE;
use crate::kubernetes::version_rules;

/// The values for templates. `config_version` is the version of containerd's `config.toml` format.
pub(super) fn of(parts: &Parts, config_version: u8) -> serde_json::Value {
    let Parts { recipe, release, documents, runtime, extras, .. } = parts;
    let version = &release.version;
    let rules = version_rules::of(version);
    let download = format!("{KUBERNETES_SITE}/release/{version}/kubernetes-src.tar.gz");
    let tree = version.commit().map_or_else(|| version.to_string(), str::to_owned);
    json!({
        "distro": recipe.name,
        "architecture": recipe.architecture,
        "user": recipe.user,
        "kernel_arguments": recipe.kernel_arguments,
        "repositories": apt::sources(parts),
        "kubernetes": {
            "version": version,
            "major": version.major(),
            "minor": version.minor(),
            "pause_image": parts.pause_image,
            "cgroup_driver": rules.cgroup_driver,
            "kubelet_arguments": rules.kubelet_arguments,
            "source": documents.source_path(),
            "licences": documents.licences_path(),
            "download_url": version.commit().is_none().then_some(download),
            "github_url": format!("https://github.com/kubernetes/kubernetes/tree/{tree}"),
        },
        "runtime": {
            "name": runtime.engine,
            "version": runtime.version_text(),
            "major": runtime.version.major,
            "minor": runtime.version.minor,
            "packaged": runtime.packaged,
            "config_version": config_version,
        },
        "registry_mirrors": extras.registries.mirrors,
        "credential_provider": extras.registries.provider.as_ref().map(|it| &it.name),
    })
}
