//! A request's own files and words, read and checked before anything is downloaded.

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::reference::Reference;

use crate::debian::{Package, Wanted, deb};
use crate::disk::Layout;
use crate::fetch::fingerprint;
use crate::kubernetes::Spec;
use crate::kubernetes::runtime::Choice;
use crate::lock::{self, Asked};
use crate::node::Extras;
use crate::preload::Wish;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::workshop::Workshop;

pub(crate) struct Wishes {
    pub(crate) spec: Spec,
    pub(crate) layout: Layout,
    pub(crate) packages: Vec<Wanted>,
    pub(crate) debs: Vec<Package>,
    pub(crate) preload: Vec<Wish>,
    pub(crate) pause_image: Option<Reference>,
    pub(crate) extras: Extras,
}

impl Wishes {
    pub(crate) fn read(shop: &Workshop, recipe: &Recipe, request: &Request) -> Result<Self> {
        let spec = request.kubernetes.as_deref().map(Spec::parse).transpose()?;
        let packages = request.packages.iter().map(|text| text.parse());
        let debs =
            request.debs.iter().map(|path| deb::import(shop.cache(), path, recipe.architecture));
        let pause_image = request.pause_image.as_deref().map(str::parse::<Reference>);
        Ok(Self {
            spec: match &request.lock {
                Some(lock) => lock.kubernetes.pin(spec)?,
                None => spec.map_or_else(|| Spec::parse(&recipe.default_kubernetes), Ok)?,
            },
            layout: Layout::new(request.size)?,
            packages: packages
                .collect::<Result<_>>()
                .hint("give --package once for each")
                .invalid()?,
            debs: debs.collect::<Result<_>>()?,
            preload: request.preload.iter().map(|text| Wish::parse(text)).collect::<Result<_>>()?,
            pause_image: pause_image.transpose().context("--pause-image is wrong").invalid()?,
            extras: Extras::read(shop.cache(), recipe, request)?,
        })
    }

    /// What a lock records of them.
    pub(crate) fn asked(&self, recipe: &Recipe, containerd: &Choice) -> Asked {
        let mut inputs = self.extras.digests();
        inputs.insert(lock::RECIPE.into(), fingerprint(recipe));
        let debs = self.debs.iter().map(|deb| (deb.pinned.name.clone(), deb.pinned.blob.digest));
        Asked {
            distro: recipe.name.clone(),
            architecture: recipe.architecture,
            size: self.layout.size,
            containerd: match containerd {
                Choice::Automatic => None,
                Choice::Distro => Some("distro".into()),
                Choice::Upstream(version) => Some(version.to_string()),
                Choice::Tarball(..) => Some(lock::TARBALL.into()),
            },
            extra_packages: Wanted::latest(&self.packages).into_iter().map(String::from).collect(),
            debs: debs.collect(),
            inputs,
        }
    }
}
