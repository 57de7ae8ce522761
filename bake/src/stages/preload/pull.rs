//! The images that come from a registry: by name, or by a lock's digest, or from the cache.

use std::path::Path;

use anyhow::{Context as _, Result};
use kbake_common::architecture::Architecture;
use kbake_common::caller::hand_over;
use kbake_common::digest::Digest;
use kbake_common::fail;
use kbake_common::oci::{Descriptor, Layout};
use kbake_common::reference::Reference;

use crate::cache::{Cache, fingerprint};
use crate::context::Context;
use crate::image_archive::Archive;
use crate::lock::Lock;
use crate::setting_names::OFFLINE;

/// An image that the caller must pull before the bake runs. This crate speaks to no registry.
#[derive(Debug, Clone)]
pub struct Pull {
    /// The image.
    pub reference: Reference,
    /// The one architecture that is needed of it.
    pub architecture: Architecture,
    /// Where to put it, under the name `reference`. It stays in the cache for the next bake.
    pub layout: Layout,
}

/// An image that comes from a registry.
pub(super) struct Remote {
    /// What the node calls it.
    pub(super) name: Reference,
    availability: Availability,
}

enum Availability {
    /// The lock's archive is in the cache.
    Cached(Archive, Digest),
    /// The bake is offline, and uses what an earlier bake pulled.
    PulledEarlier(Pull),
    ToPull(Pull),
}

impl Remote {
    pub(super) async fn plan(
        context: &Context,
        name: Reference,
        architecture: Architecture,
        lock: Option<&Lock>,
    ) -> Result<Self> {
        let locked = lock.and_then(|lock| lock.pull_of(&name));
        if let Some((archive, digest)) = locked
            && context.downloader.cached(archive.blob).await?
        {
            return Ok(Self { name, availability: Availability::Cached(archive.clone(), digest) });
        }
        let reference =
            locked.map_or_else(|| name.clone(), |(_, digest)| name.clone().with_digest(digest));
        let pull = Pull { layout: layout(context.cache(), &reference)?, reference, architecture };
        if !context.downloader.offline {
            return Ok(Self { name, availability: Availability::ToPull(pull) });
        }
        if pull.layout.find(&pull.reference)?.is_none() {
            fail!("{name} is not in the cache, and the bake is offline"; "run the same bake once without {OFFLINE}");
        }
        Ok(Self { name, availability: Availability::PulledEarlier(pull) })
    }

    pub(super) fn pull(&self) -> Option<Pull> {
        if let Availability::ToPull(pull) = &self.availability { Some(pull.clone()) } else { None }
    }

    /// The image and its digest, once the caller has pulled it.
    pub(super) async fn archive(&self, context: &Context) -> Result<(Archive, Digest)> {
        let Pull { reference, layout, .. } = match &self.availability {
            Availability::Cached(archive, digest) => return Ok((archive.clone(), *digest)),
            Availability::PulledEarlier(pull) | Availability::ToPull(pull) => pull,
        };
        hand_over_all(layout.path())?;
        let found = layout.find(reference)?;
        let Descriptor { media_type, digest, size, .. } =
            found.with_context(|| format!("{reference} has not been pulled"))?;
        // Keep only the fields that a pull by digest also gives, so that a bake from the lock has
        // the same bytes.
        let image = Descriptor::new(&media_type, digest, size).named(&self.name);
        Ok((Archive::of_layout(context, vec![image], layout.clone()).await?, digest))
    }
}

fn layout(cache: &Cache, reference: &Reference) -> Result<Layout> {
    let folder = cache.layout_folder(fingerprint(reference));
    let open = || Layout::create(&folder).and_then(|layout| layout.images().map(|_| layout));
    // A damaged layout is deleted and created again.
    let layout = open().or_else(|_| {
        fs_err::remove_dir_all(&folder)?;
        open()
    })?;
    hand_over_all(&folder)?;
    Ok(layout)
}

fn hand_over_all(folder: &Path) -> Result<()> {
    // Skip errors and hidden files, as another bake's temporary files can vanish during the walk.
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    Ok(entries
        .filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."))
        .try_for_each(|it| hand_over(it.path()))?)
}
