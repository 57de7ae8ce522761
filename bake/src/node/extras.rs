//! The overlays, scripts and certificates of a recipe and a request, read and checked up front.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kbake_common::digest::Digest;
use kbake_common::error::Advise;

use super::certificates;
use super::overlay::Overlay;
use super::registries::Registries;
use crate::fetch::{Cache, fingerprint};
use crate::lock;
use crate::recipe::{Origin, Recipe};
use crate::request::Request;
use crate::sandbox::Entry;

pub(crate) struct Extras {
    pub(super) overlays: Vec<Overlay>,
    pub(super) scripts: Vec<Script>,
    pub(super) certificates: Vec<Entry>,
    pub(crate) registries: Registries,
}

#[derive(Clone)]
pub(super) struct Script {
    pub(super) name: String,
    pub(super) content: Vec<u8>,
    is_built_in: bool,
}

impl Extras {
    pub(crate) fn read(cache: &Cache, recipe: &Recipe, request: &Request) -> Result<Self> {
        let own = |paths: &[PathBuf]| paths.iter().cloned().map(Origin::File).collect();
        let engine = vec![Origin::BuiltIn(format!("files/{}", recipe.runtime.engine))];
        let overlays = [engine, recipe.overlays.clone(), own(&request.overlays)].concat();
        let overlay = |origin: &Origin| {
            Overlay::read(origin)
                .with_context(|| format!("cannot use the overlay {origin}"))
                .invalid()
        };
        let scripts = [recipe.scripts.clone(), own(&request.scripts)].concat();
        Ok(Self {
            overlays: overlays.iter().map(overlay).collect::<Result<_>>()?,
            scripts: scripts.iter().map(Script::read).collect::<Result<_>>()?,
            certificates: certificates::read(&request.ca_certificates)?,
            registries: Registries::read(cache, recipe, request)?,
        })
    }

    /// A digest of each, by a name that says what it is and not where it lies on this machine.
    pub(crate) fn digests(&self) -> BTreeMap<String, Digest> {
        let overlays = self.overlays.iter().map(|it| ("overlay", it.is_built_in, it.digest));
        let scripts =
            self.scripts.iter().map(|it| ("script", it.is_built_in, Digest::of(&it.content)));
        let (mut digests, mut built_in) = (BTreeMap::new(), Vec::new());
        let mut counts = BTreeMap::<_, usize>::new();
        for (kind, is_built_in, digest) in overlays.chain(scripts) {
            let count = counts.entry(kind).or_default();
            if is_built_in {
                built_in.push((*count, digest));
            } else {
                *count += 1;
                digests.insert(format!("{kind} {count}"), digest);
            }
        }
        let rest = [
            (lock::BUILT_IN.into(), fingerprint(&built_in)),
            ("--ca-cert".into(), fingerprint(&self.certificates)),
            ("--registry-mirror and --credential-provider".into(), fingerprint(&self.registries)),
        ];
        digests.into_iter().chain(rest).collect()
    }
}

impl Script {
    /// A script with Windows' line ends could not even start, and one with no `#!` is for `sh -e`.
    fn read(origin: &Origin) -> Result<Self> {
        let bytes = origin.read()?;
        let runs_as_it_is = bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"#!");
        let content = match origin.read_text() {
            // A program, or a script with an archive after it.
            _ if runs_as_it_is && bytes.contains(&0) => bytes,
            Ok(text) if text.starts_with("#!") => text.into(),
            Ok(text) => format!("#!/bin/sh -e\n{text}").into(),
            Err(_) if runs_as_it_is => bytes,
            Err(error) => return Err(error),
        };
        Ok(Self {
            name: origin.to_string(),
            content,
            is_built_in: matches!(origin, Origin::BuiltIn(_)),
        })
    }
}
