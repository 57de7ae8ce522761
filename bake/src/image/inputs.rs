//! Reads and checks the files and values that a request names, before anything is downloaded.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_common::reference::Reference;
use kbake_common::reject;

use super::Request;
use crate::cache::Cache;
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::debian::{Package, Wanted, deb};
use crate::formats::Format;
use crate::kubernetes::Spec;
use crate::kubernetes::runtime::ContainerdChoice;
use crate::lock::{self, DiskSize, Requested, digests};
use crate::recipe::Recipe;
use crate::setting_names::{FORMAT, PACKAGE, PAUSE_IMAGE};
use crate::stages::disk;
use crate::stages::drivers::ModuleKey;
use crate::stages::install::debconf::{self, Answer};
use crate::stages::node::{Customization, Extras};
use crate::stages::preload::PreloadSource;

pub(super) struct Inputs {
    name: Option<String>,
    pub(super) recipe: Recipe,
    pub(super) mirrors: Mirrors,
    pub(super) kubernetes: Spec,
    pub(super) size: DiskSize,
    pub(super) formats: Vec<Format>,
    pub(super) packages: Vec<Wanted>,
    pub(super) debs: Vec<Package>,
    pub(super) preload: Vec<PreloadSource>,
    pub(super) pause_image: Option<Reference>,
    pub(super) extras: Extras,
    pub(super) answers: Vec<Answer>,
    pub(super) module_key: Option<ModuleKey>,
}

impl Inputs {
    pub(super) fn read(context: &Context, request: &Request) -> Result<Self> {
        let cache = context.cache();
        let recipe = Recipe::load(&request.distro, request.variant())?;
        if recipe.architecture != Architecture::Amd64 && request.formats.contains(&Format::Ova) {
            reject!("kbake's OVA describes an amd64 machine"; "leave `ova` out of {FORMAT} for {}", recipe.architecture);
        }
        let packages = request.packages.iter().map(|text| text.parse());
        let debs = request.debs.iter().map(|path| deb::import(cache, path, recipe.architecture));
        let preload = request.preload.iter().map(|text| PreloadSource::parse(text));
        let pause_image = request.pause_image.as_deref().map(str::parse::<Reference>).transpose();
        let customization = Customization {
            overlays: &request.overlays,
            scripts: &request.scripts,
            values: &request.values,
            secrets: &request.secrets,
            ca_certificates: &request.ca_certificates,
            registry_mirrors: &request.registry_mirrors,
            credential_provider: request.credential_provider.as_deref(),
        };
        let certificate = request.module_certificate.as_deref();
        let module_key = request.module_key.as_deref().map(|key| ModuleKey::read(key, certificate));
        Ok(Self {
            name: request.name.clone(),
            mirrors: Mirrors::new(&context.environment, &request.mirrors, &recipe.repositories)?,
            kubernetes: which_kubernetes(request, &recipe)?,
            size: disk::check_size(request.size)?,
            formats: request.formats()?,
            packages: packages
                .collect::<Result<_>>()
                .hint(format!("give {PACKAGE} once for each"))
                .invalid()?,
            debs: debs.collect::<Result<_>>()?,
            preload: preload.collect::<Result<_>>()?,
            pause_image: pause_image
                .with_context(|| format!("{PAUSE_IMAGE} is wrong"))
                .invalid()?,
            extras: Extras::read(context, &recipe, &customization)?,
            answers: debconf::read(&request.debconf)?,
            module_key: module_key.transpose()?,
            recipe,
        })
    }

    /// The digests of the inputs that a lock lists only if there are any.
    fn optional_digests(&self, cache: &Cache) -> Result<BTreeMap<String, Digest>> {
        // Nothing of a secret's content is recorded. Its id is, so that it cannot be forgotten.
        let secrets = self.extras.secrets.ids().map(|id| (format!("secret {id}"), Digest::of(id)));
        let mut inputs = BTreeMap::from_iter(secrets);
        if !self.extras.values.is_empty() {
            inputs.insert(
                digests::VALUES.into(),
                digests::of_user_values(cache, &self.extras.values)?,
            );
        }
        if !self.answers.is_empty() {
            let lines = Vec::from_iter(self.answers.iter().map(|answer| &answer.line));
            inputs.insert(digests::ANSWERS.into(), digests::of_user_values(cache, &lines)?);
        }
        inputs.extend(
            self.module_key.iter().map(|key| (digests::MODULE_CERTIFICATE.into(), key.digest())),
        );
        Ok(inputs)
    }

    /// The settings, and the digests of the files, that a lock records for these inputs.
    pub(super) fn asked(&self, cache: &Cache, containerd: &ContainerdChoice) -> Result<Requested> {
        let mut inputs = self.extras.digests();
        inputs.extend(self.optional_digests(cache)?);
        inputs.insert(digests::RECIPE.into(), digests::of_recipe(&self.recipe));
        let debs = self.debs.iter().map(|deb| (deb.pinned.name.clone(), deb.pinned.blob.digest));
        Ok(Requested {
            name: self.name.clone(),
            distro: self.recipe.name.clone(),
            architecture: self.recipe.architecture,
            features: self.recipe.features,
            size: self.size,
            containerd: match containerd {
                ContainerdChoice::Automatic => None,
                ContainerdChoice::Distro => Some("distro".into()),
                ContainerdChoice::Upstream(version) => Some(version.to_string()),
                ContainerdChoice::Tarball(..) => Some(lock::TARBALL.into()),
            },
            extra_packages: Wanted::latest(&self.packages).iter().map(Wanted::to_string).collect(),
            debs: debs.collect(),
            inputs,
        })
    }
}

fn which_kubernetes(request: &Request, recipe: &Recipe) -> Result<Spec> {
    let named = request.kubernetes.as_deref().map(Spec::parse).transpose()?;
    match (&request.lock, named) {
        (Some(lock), named) => lock.kubernetes.pin(named),
        (None, Some(named)) => Ok(named),
        (None, None) => Spec::parse(&recipe.default_kubernetes),
    }
}
