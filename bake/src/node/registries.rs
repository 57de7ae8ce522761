//! How a node reaches private registries: its mirrors and kubelet's credential provider.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reference::{DOCKER_HUB, canonical_registry, is_registry};
use kbake_common::reject;
use serde::Serialize;
use serde_json::json;
use url::Url;

use super::Parts;
use super::values::Values;
use crate::data;
use crate::fetch::{Blob, Cache, parse_url};
use crate::kubernetes::{check_executable, eras};
use crate::recipe::{Engine, Recipe};
use crate::request::Request;
use crate::sandbox::Entry;

const PROVIDER_FOLDER: &str = "/usr/local/lib/kubelet-credential-providers";
const PROVIDER_CONFIGURATION: &str = "/etc/kubernetes/credential-providers.yaml";

#[derive(Serialize)]
pub(crate) struct Registries {
    /// The mirrors of each registry, the first to try first.
    pub(crate) mirrors: BTreeMap<String, Vec<Url>>,
    pub(super) provider: Option<Provider>,
}

#[derive(Serialize)]
pub(super) struct Provider {
    pub(super) name: String,
    pub(super) blob: Blob,
}

impl Registries {
    pub(super) fn read(cache: &Cache, recipe: &Recipe, request: &Request) -> Result<Self> {
        let mut mirrors = BTreeMap::<_, Vec<_>>::new();
        for text in &request.registry_mirrors {
            let (host, url) =
                parse_mirror(text, recipe.runtime.engine).context("--registry-mirror is wrong")?;
            mirrors.entry(host).or_default().push(url);
        }
        let provider = request.credential_provider.as_deref().map(|path| {
            let context = || format!("cannot use the credential provider {}", path.display());
            Provider::read(cache, path, recipe).with_context(context).invalid()
        });
        Ok(Self { mirrors, provider: provider.transpose()? })
    }

    pub(super) fn files(&self, parts: &Parts) -> Result<Vec<Entry>> {
        let render = |name: &str, values| {
            Values::new(&values)?.render(name, data::text(&format!("templates/{name}")))
        };
        let mut files = Vec::new();
        for (host, urls) in
            self.mirrors.iter().filter(|_| parts.runtime.engine == Engine::Containerd)
        {
            let mirror = |url: &Url| json!({ "url": url.as_str().trim_end_matches('/'), "has_api_path": url.path().starts_with("/v2") });
            let text = render(
                "hosts.toml.j2",
                json!({ "mirrors": urls.iter().map(mirror).collect::<Vec<_>>() }),
            )?;
            files.push(Entry::file(format!("/etc/containerd/certs.d/{host}/hosts.toml"), text));
        }
        let Some(Provider { name, .. }) = &self.provider else { return Ok(files) };
        let version = &parts.release.version;
        let Some(api) = eras::of(version).credential_provider_api else {
            reject!("Kubernetes {version} has no credential providers"; "drop --credential-provider: this kubelet logs in to ECR itself");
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

    /// kubelet does not start if its provider has no configuration.
    pub(super) fn check_configured(&self, overlays: &[Entry]) -> Result<()> {
        let Some(Provider { name, .. }) = &self.provider else { return Ok(()) };
        let known = known_providers();
        if !known.contains_key(name)
            && overlays.iter().all(|it| it.path != Path::new(PROVIDER_CONFIGURATION))
        {
            reject!(
                "kbake does not know which images the credential provider {name} is for";
                "put {PROVIDER_CONFIGURATION} in an --overlay, or name the file {}",
                known.into_keys().collect::<Vec<_>>().join(" or ")
            );
        }
        Ok(())
    }
}

impl Provider {
    fn read(cache: &Cache, path: &Path, recipe: &Recipe) -> Result<Self> {
        check_executable(path, recipe.architecture)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Its makers publish it with the platform in its name.
        let name = name.trim_end_matches(&format!("-linux-{}", recipe.architecture)).to_owned();
        Ok(Self { name, blob: cache.import(path)? })
    }

    pub(super) fn path(&self) -> String {
        format!("{PROVIDER_FOLDER}/{}", self.name)
    }
}

/// The image patterns of each provider that needs no configuration from the user.
fn known_providers() -> BTreeMap<String, Vec<String>> {
    data::table("credential-providers.toml")
}

fn parse_mirror(text: &str, engine: Engine) -> Result<(String, Url)> {
    let Some((host, url)) = text.split_once('=').filter(|(host, _)| is_registry(host)) else {
        reject!("it does not start with a registry's host and `=`"; "write it as docker.io=https://mirror.example");
    };
    let (host, url) = (canonical_registry(host), parse_url(url)?);
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        reject!("its URL has a login or a query, which would be baked into the image"; "use a credential provider or a pull secret");
    }
    if engine == Engine::Docker && host != DOCKER_HUB {
        reject!("Docker can mirror only {DOCKER_HUB}"; "rewrite the manifests with `kbake addons --registry`, and set --pause-image");
    }
    Ok((host, url))
}
