//! The node stage: turns an installed Debian into a Kubernetes node, and adds the user's own.

mod apt;
mod certificates;
mod containerd;
mod extras;
mod line_ends;
mod needs;
mod overlay;
mod package_search;
mod parts;
mod registries;
mod registry_files;
mod rendering;
mod template;
mod values;

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;

use self::extras::Script;
pub(crate) use self::extras::{Customization, Extras};
use self::needs::Need;
use self::overlay::Overlay;
pub(crate) use self::parts::Parts;
use self::rendering::Rendered;
use crate::context::Context;
use crate::debian::Selection;
use crate::sandbox::{Entry, Root};
use crate::setting_names::VERBOSE;
use crate::stages::fetch::PackageFetcher;
use crate::stages::install::EarlyFiles;

/// What is in these must be there before the initramfs is made.
const EARLY_FOLDERS: [&str; 2] = ["/etc/initramfs-tools", "/etc/modprobe.d"];

/// The work of the stage, with every template rendered, so that none can fail late.
pub(crate) struct Node {
    /// What kbake adds itself, which the overlays may replace.
    base: Vec<Entry>,
    overlays: Vec<Entry>,
    /// Those that it would be with none of the user's.
    built_in_overlays: Vec<Entry>,
    /// What the user's overlays count on the packages for.
    needs: Vec<Need>,
    /// containerd's settings as kbake alone would write them. Docker has none.
    stock_config: Option<Vec<u8>>,
    units: Vec<String>,
    cni_folder: Option<String>,
    new_certificates: bool,
    scripts: Vec<Script>,
}

impl Node {
    pub(crate) fn plan(context: &Context, parts: &Parts) -> Result<Self> {
        let cache = context.cache();
        let Parts { release, documents, programs, extras, .. } = parts;
        let binaries = release
            .contents
            .binaries
            .iter()
            .map(|(name, blob)| (format!("/usr/bin/{name}"), *blob));
        let provider =
            extras.registries.provider.iter().map(|provider| (provider.path(), provider.blob));
        let programs = binaries.chain(programs.0.clone()).chain(provider);
        let mut base: Vec<_> = programs
            .map(|(path, blob)| Entry::copy(path, cache.path(&blob)).executable())
            .collect();
        base.extend(documents.entries(cache));
        base.extend(apt::keys(parts));
        base.extend(registry_files::of(parts)?);
        base.extend(extras.certificates.iter().map(|(path, text)| Entry::file(path, &**text)));

        let Rendered { entries: overlays, stock_config } =
            Rendered::new(parts, &*context.progress)?;
        registry_files::check_configured(&extras.registries, &overlays)?;
        Ok(Self {
            needs: needs::unmet(&extras.overlays, &[&base[..], &overlays].concat())?,
            base,
            overlays,
            built_in_overlays: rendering::built_in(parts)?,
            stock_config,
            units: extras.overlays.iter().flat_map(Overlay::units).cloned().collect(),
            cni_folder: parts.runtime.cni_folder.clone(),
            new_certificates: !extras.certificates.is_empty(),
            scripts: extras.scripts.clone(),
        })
    }

    /// Fails if the overlays name a unit, an owner or a path that none of `packages` can supply.
    pub(crate) async fn check_needs(
        &self,
        fetcher: &PackageFetcher<'_>,
        packages: &Selection,
    ) -> Result<()> {
        let clues = self.needs.iter().flat_map(Need::clues).collect();
        // With a package that cannot be had, the install has the last word.
        let Ok(absent) = package_search::absent(fetcher, packages, clues).await else {
            return Ok(());
        };
        self.needs.iter().try_for_each(|need| need.report(&absent, &*fetcher.context.progress))
    }

    /// Fails if the runtime refuses the settings that the overlays and scripts have left in `root`.
    pub(crate) async fn check_runtime(&self, context: &Context, root: &Root) -> Result<()> {
        let Some(stock) = &self.stock_config else { return Ok(()) };
        containerd::check(context, root, stock).await
    }

    /// Roughly what it adds to the disk.
    pub(crate) fn size(&self) -> u64 {
        self.base.iter().chain(&self.overlays).map(Entry::size).sum()
    }

    /// The files for the install stage, read in so that its cache key covers their content.
    pub(crate) fn early_files(&self) -> Result<EarlyFiles> {
        let is_early =
            |entry: &&Entry| EARLY_FOLDERS.iter().any(|folder| entry.path.starts_with(folder));
        let read = |entries: &[Entry]| {
            entries.iter().filter(is_early).map(Entry::read_in).collect::<Result<_>>()
        };
        Ok(EarlyFiles { built_in: read(&self.built_in_overlays)?, all: read(&self.overlays)? })
    }

    /// `images` are the files of the preloaded images. Returns the files that the overlays and
    /// scripts have written.
    pub(crate) async fn apply(
        &self,
        root: &Root,
        images: Vec<Entry>,
        progress: &dyn Progress,
    ) -> Result<Vec<String>> {
        let task = progress.task("Setting up the node", None);
        if let Some(folder) = &self.cni_folder {
            root.script("cni.sh", &[folder]).await?;
        }
        root.place([self.base.clone(), images].concat()).await?;
        let before = root.stamps().await?;
        root.place(self.overlays.clone()).await?;
        if self.new_certificates {
            root.run(&["update-ca-certificates"]).await?;
        }
        let enable =
            ["systemctl", "enable", "--"].into_iter().chain(self.units.iter().map(String::as_str));
        let enabled = root.run(&enable.collect::<Vec<_>>()).await;
        enabled.hint("check the names under `enable` in each kbake-overlay.toml")?;
        drop(task);

        for Script { name, content, .. } in &self.scripts {
            let _task = progress.task(&format!("Running {name}"), None);
            let path = format!("/run/kbake/{}", name.rsplit('/').next().unwrap_or(name));
            root.place(vec![Entry::file(&path, content.clone()).executable()]).await?;
            (root.run(&[path]).await)
                .with_context(|| format!("the script {name} failed"))
                .hint(format!("it runs as root in the image, with no network and no services; {VERBOSE} shows all of its output"))?;
        }
        let after = root.stamps().await?.into_iter();
        Ok(after.filter(|(path, it)| before.get(path) != Some(it)).map(|(path, _)| path).collect())
    }
}
