//! Pull-through caches, from which images are read in place of their own registries.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use kbake_common::reference::{
    Reference, canonical_registry, is_registry, is_repository, names_a_registry,
};

/// A cache of one registry, written `REGISTRY=CACHE[/PATH]`.
#[derive(Debug, Clone)]
pub struct PullThrough {
    registry: String,
    cache: String,
}

impl PullThrough {
    /// The name under which the first of `caches` that serves `image` has it, or else its own.
    pub fn locate(caches: &[Self], image: &Reference) -> Result<Reference> {
        match caches.iter().find(|cache| cache.registry == image.registry()) {
            Some(Self { registry, cache }) => {
                image.to_string().replacen(registry, cache, 1).parse()
            }
            None => Ok(image.clone()),
        }
    }
}

impl FromStr for PullThrough {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str =
            "expected REGISTRY=CACHE[/PATH] with no scheme, as in docker.io=cache.example/hub";
        let (registry, cache) = text.split_once('=').context(FORM)?;
        let (registry, cache) = (registry.trim(), cache.trim().trim_end_matches('/'));
        let (host, path) =
            cache.split_once('/').map_or((cache, None), |(host, path)| (host, Some(path)));
        let is_host = |host: &str| is_registry(host) && names_a_registry(host);
        ensure!(is_host(registry) && is_host(host) && path.is_none_or(is_repository), FORM);
        Ok(Self { registry: canonical_registry(registry), cache: cache.to_owned() })
    }
}
