//! The overlays, scripts and certificates of a recipe and a request, read and checked up front.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::maps::list_differing;

use super::certificates;
use super::overlay::Overlay;
use super::own_values::OwnValues;
use super::registries::Registries;
use super::secrets::Secrets;
use crate::cache::{Cache, key};
use crate::context::Context;
use crate::data::to_text;
use crate::lock::digests;
use crate::recipe::{Origin, Recipe};

/// What the user adds to the recipe, as a request names it.
pub(crate) struct Customization<'a> {
    pub(crate) overlays: &'a [PathBuf],
    pub(crate) scripts: &'a [PathBuf],
    pub(crate) values: &'a OwnValues,
    pub(crate) secrets: &'a [String],
    pub(crate) ca_certificates: &'a [PathBuf],
    pub(crate) registry_mirrors: &'a [String],
    pub(crate) credential_provider: Option<&'a Path>,
}

pub(crate) struct Extras {
    pub(super) overlays: Vec<Overlay>,
    pub(super) scripts: Vec<Script>,
    /// Those of the user's values that the overlays' templates read.
    pub(crate) values: serde_json::Map<String, serde_json::Value>,
    pub(crate) secrets: Secrets,
    /// Each certificate's path in the image, and its text.
    pub(super) certificates: Vec<(String, String)>,
    pub(crate) registries: Registries,
}

#[derive(Clone)]
pub(super) struct Script {
    pub(super) name: String,
    pub(super) content: Vec<u8>,
    pub(super) is_built_in: bool,
    /// The digest that a lock records.
    digest: Digest,
}

impl Extras {
    pub(crate) fn read(context: &Context, recipe: &Recipe, given: &Customization) -> Result<Self> {
        let cache = context.cache();
        let own = |paths: &[PathBuf]| paths.iter().cloned().map(Origin::File).collect();
        let overlays = [recipe.all_overlays(), own(given.overlays)].concat();
        let overlay = |origin: &Origin| {
            Overlay::read(origin, cache)
                .with_context(|| format!("cannot use the overlay {origin}"))
                .invalid()
        };
        let scripts = [recipe.scripts.clone(), own(given.scripts)].concat();
        let overlays: Vec<_> = overlays.iter().map(overlay).collect::<Result<_>>()?;
        for overlay in overlays.iter().filter(|it| !it.is_built_in) {
            overlay.check(&*context.progress)?;
            cache.note(listing_key(overlay.digest), &overlay.listing())?;
        }
        let own_overlays = overlays.iter().filter(|overlay| !overlay.is_built_in);
        Ok(Self {
            values: given.values.used_by(&own_overlays.flat_map(Overlay::variables).collect())?,
            secrets: Secrets::read(given.secrets)?,
            overlays,
            scripts: scripts
                .iter()
                .map(|origin| Script::read(origin, cache))
                .collect::<Result<_>>()?,
            certificates: certificates::read(given.ca_certificates)?,
            registries: Registries::read(
                cache,
                recipe,
                given.registry_mirrors,
                given.credential_provider,
            )?,
        })
    }

    /// The digests for a lock's `inputs`. They have names such as `overlay 1`, as a lock holds no
    /// path.
    pub(crate) fn digests(&self) -> BTreeMap<String, Digest> {
        let overlays = Vec::from_iter(self.overlays.iter().map(|it| (it.is_built_in, it.digest)));
        let scripts = self.scripts.iter().map(|it| (it.is_built_in, it.digest));
        let (mut by_name, mut built_in) = (BTreeMap::new(), Vec::new());
        for (kind, list) in [("overlay", overlays), ("script", scripts.collect())] {
            let mut own_so_far = 0;
            for (is_built_in, digest) in list {
                if is_built_in {
                    built_in.push((own_so_far, digest));
                } else {
                    own_so_far += 1;
                    by_name.insert(format!("{kind} {own_so_far}"), digest);
                }
            }
        }
        by_name.insert(digests::BUILT_IN.into(), digests::of_built_in(&built_in));
        by_name.insert(digests::CERTIFICATES.into(), digests::of_certificates(&self.certificates));
        by_name.insert(digests::REGISTRIES.into(), self.registries.digest());
        by_name
    }

    /// Whether the overlay or script with the digest `current` is the one for which a lock of
    /// kbake 0.1 or 0.2 has the digest `locked`.
    pub(crate) fn had_digest(
        &self,
        cache: &Cache,
        current: Digest,
        locked: Digest,
    ) -> Result<bool> {
        let Some(overlay) = self.overlays.iter().find(|overlay| overlay.digest == current) else {
            let script = self.scripts.iter().find(|script| script.digest == current);
            return Ok(script.is_some_and(|script| Digest::of(&script.content) == locked));
        };
        let old_digest = overlay.digest_before_0_3()?;
        cache.note(listing_key(old_digest), &overlay.listing())?;
        Ok(old_digest == locked)
    }

    /// The name of the overlay or script with the digest `asked`, for a message. If the cache has
    /// seen that overlay when it had the digest `locked`, the files that changed are named too.
    pub(crate) fn describe_change(
        &self,
        cache: &Cache,
        locked: Digest,
        asked: Digest,
    ) -> Option<String> {
        let Some(overlay) = self.overlays.iter().find(|it| it.digest == asked) else {
            let script = self.scripts.iter().find(|it| it.digest == asked)?;
            return Some(script.name.clone());
        };
        let Some(before) = cache.recall(listing_key(locked)) else {
            return Some(overlay.name.clone());
        };
        Some(format!("{}: {}", overlay.name, list_differing(&before, &overlay.listing())?))
    }
}

fn listing_key(overlay: Digest) -> Digest {
    key("overlay listing", &overlay)
}

impl Script {
    /// Reads a script and makes it runnable: Windows line ends are converted, and one without `#!`
    /// gets `#!/bin/sh -e`.
    fn read(origin: &Origin, cache: &Cache) -> Result<Self> {
        let bytes = origin.read()?;
        let runs_as_it_is = bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"#!");
        let content = match to_text(&bytes, origin) {
            // A binary, or a script with an archive appended, must not be converted.
            _ if runs_as_it_is && bytes.contains(&0) => bytes,
            Ok(text) if text.starts_with("#!") => text.into(),
            Ok(text) => format!("#!/bin/sh -e\n{text}").into(),
            Err(_) if runs_as_it_is => bytes,
            Err(error) => return Err(error),
        };
        let is_built_in = matches!(origin, Origin::BuiltIn(_));
        let digest = if is_built_in {
            Digest::of(&content)
        } else {
            digests::of_user_script(cache, &content)?
        };
        Ok(Self { name: origin.to_string(), content, is_built_in, digest })
    }
}
