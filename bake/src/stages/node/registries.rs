//! How a node reaches private registries: its mirrors and kubelet's credential provider.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::reference::{DOCKER_HUB, canonical_registry, is_registry};
use kbake_common::reject;
use url::Url;

use crate::cache::{Blob, Cache};
use crate::kubernetes::check_executable;
use crate::lock::digests;
use crate::recipe::{Engine, Recipe};
use crate::setting_names::{PAUSE_IMAGE, REGISTRY_MIRROR};
use crate::urls::parse_url;

const PROVIDER_FOLDER: &str = "/usr/local/lib/kubelet-credential-providers";

pub(crate) struct Registries {
    /// The mirrors of each registry, the first to try first.
    pub(crate) mirrors: BTreeMap<String, Vec<Url>>,
    pub(super) provider: Option<Provider>,
}

pub(super) struct Provider {
    pub(super) name: String,
    pub(super) blob: Blob,
}

impl Registries {
    pub(super) fn read(
        cache: &Cache,
        recipe: &Recipe,
        given_mirrors: &[String],
        provider: Option<&Path>,
    ) -> Result<Self> {
        let mut mirrors = BTreeMap::<_, Vec<_>>::new();
        for text in given_mirrors {
            let (host, url) = parse_mirror(text, recipe.runtime.engine)
                .with_context(|| format!("{REGISTRY_MIRROR} is wrong"))?;
            mirrors.entry(host).or_default().push(url);
        }
        let provider = provider.map(|path| {
            let context = || format!("cannot use the credential provider {}", path.display());
            Provider::read(cache, path, recipe).with_context(context).invalid()
        });
        Ok(Self { mirrors, provider: provider.transpose()? })
    }

    pub(super) fn digest(&self) -> Digest {
        let provider = self.provider.as_ref().map(|it| (it.name.as_str(), &it.blob));
        digests::of_registries(&self.mirrors, provider)
    }
}

impl Provider {
    fn read(cache: &Cache, path: &Path, recipe: &Recipe) -> Result<Self> {
        check_executable(path, recipe.architecture)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        // Released providers have names such as `ecr-credential-provider-linux-amd64`. Drop the
        // platform.
        let name = name.trim_end_matches(&format!("-linux-{}", recipe.architecture)).to_owned();
        Ok(Self { name, blob: cache.import(path)? })
    }

    pub(super) fn path(&self) -> String {
        format!("{PROVIDER_FOLDER}/{}", self.name)
    }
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
        reject!("Docker can mirror only {DOCKER_HUB}"; "rewrite the manifests with `kbake addons --registry`, and set {PAUSE_IMAGE}");
    }
    Ok((host, url))
}
