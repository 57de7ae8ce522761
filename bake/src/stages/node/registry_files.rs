//! The files that tell containerd its mirrors, and kubelet its credential provider.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use kbake_common::reject;
use serde_json::json;
use url::Url;

use super::Parts;
use super::registries::{Provider, Registries};
use super::template::Renderer;
use crate::data;
use crate::kubernetes::version_rules;
use crate::recipe::Engine;
use crate::sandbox::Entry;
use crate::setting_names::{CREDENTIAL_PROVIDER, DEB, OVERLAY, REGISTRY_MIRROR};

const PROVIDER_CONFIGURATION: &str = "/etc/kubernetes/credential-providers.yaml";

pub(super) fn of(parts: &Parts) -> Result<Vec<Entry>> {
    let registries = &parts.extras.registries;
    let render = |name: &str, values| {
        Renderer::new(&values)?.render(name, data::text(&format!("templates/{name}")))
    };
    check_mirrors_are_read(parts)?;
    let mut files = Vec::new();
    for (host, urls) in
        registries.mirrors.iter().filter(|_| parts.runtime.engine == Engine::Containerd)
    {
        let mirror = |url: &Url| json!({ "url": url.as_str().trim_end_matches('/'), "has_api_path": url.path().starts_with("/v2") });
        let text = render(
            "hosts.toml.j2",
            json!({ "mirrors": urls.iter().map(mirror).collect::<Vec<_>>() }),
        )?;
        files.push(Entry::file(format!("/etc/containerd/certs.d/{host}/hosts.toml"), text));
    }
    let Some(Provider { name, .. }) = &registries.provider else { return Ok(files) };
    let version = &parts.release.version;
    let Some(api) = version_rules::of(version).credential_provider_api else {
        reject!("Kubernetes {version} has no credential providers"; "drop {CREDENTIAL_PROVIDER}: this kubelet logs in to ECR itself");
    };
    if let Some(images) = known_providers().remove(name) {
        let text = render(
            "credential-providers.yaml.j2",
            json!({ "api": api, "name": name, "images": images }),
        )?;
        files.push(Entry::file(PROVIDER_CONFIGURATION, text));
    }
    Ok(files)
}

/// Fails if mirrors are given for a Docker before 1.10, which does not read `daemon.json`.
fn check_mirrors_are_read(Parts { runtime, extras, .. }: &Parts) -> Result<()> {
    let version = &runtime.version;
    let is_too_old = runtime.engine == Engine::Docker && (version.major, version.minor) < (1, 10);
    if is_too_old && !extras.registries.mirrors.is_empty() {
        reject!("Docker {version} cannot be given a registry mirror"; "drop {REGISTRY_MIRROR}, or give Docker 1.10 or newer with {DEB}");
    }
    Ok(())
}

/// Fails if the credential provider has no configuration, without which kubelet would not start.
pub(super) fn check_configured(registries: &Registries, overlays: &[Entry]) -> Result<()> {
    let Some(Provider { name, .. }) = &registries.provider else { return Ok(()) };
    let known = known_providers();
    if !known.contains_key(name)
        && overlays.iter().all(|it| it.path != Path::new(PROVIDER_CONFIGURATION))
    {
        reject!(
            "kbake does not know which images the credential provider {name} is for";
            "put {PROVIDER_CONFIGURATION} in an {OVERLAY}, or name the file {}",
            known.into_keys().join(" or ")
        );
    }
    Ok(())
}

/// The image patterns of each provider that needs no configuration from the user.
fn known_providers() -> BTreeMap<String, Vec<String>> {
    data::table("credential-providers.toml")
}
