//! The node stage: turns an installed Debian into a Kubernetes node, and adds the user's own.

mod apt;
mod certificates;
mod extras;
mod overlay;
mod parts;
mod registries;
mod registry_files;
mod template;
mod values;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;

use self::extras::Script;
pub(crate) use self::extras::{Customization, Extras};
use self::overlay::Overlay;
pub(crate) use self::parts::Parts;
use self::template::Renderer;
use crate::cache::Cache;
use crate::sandbox::{Entry, Root};
use crate::setting_names::VERBOSE;

/// What is in these must be there before the initramfs is made.
const EARLY_FOLDERS: [&str; 2] = ["/etc/initramfs-tools", "/etc/modprobe.d"];

/// The work of the stage, with every template rendered, so that none can fail late.
pub(crate) struct Node {
    /// What kbake adds itself, which the overlays may replace.
    base: Vec<Entry>,
    overlays: Vec<Entry>,
    units: Vec<String>,
    cni_folder: Option<String>,
    new_certificates: bool,
    scripts: Vec<Script>,
}

impl Node {
    pub(crate) fn plan(cache: &Cache, parts: &Parts) -> Result<Self> {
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

        let renderer = Renderer::new(&values::of(parts))?;
        let mut overlays = Vec::new();
        for overlay in &extras.overlays {
            overlays.extend(overlay.render(&renderer)?);
        }
        registry_files::check_configured(&extras.registries, &overlays)?;
        Ok(Self {
            base,
            overlays,
            units: extras.overlays.iter().flat_map(Overlay::units).cloned().collect(),
            cni_folder: parts.runtime.cni_folder.clone(),
            new_certificates: !extras.certificates.is_empty(),
            scripts: extras.scripts.clone(),
        })
    }

    /// Roughly what it adds to the disk.
    pub(crate) fn size(&self) -> u64 {
        self.base.iter().chain(&self.overlays).map(Entry::size).sum()
    }

    /// The files for the install stage, read in so that its cache key covers their content.
    pub(crate) fn early_files(&self) -> Result<Vec<Entry>> {
        let early =
            |entry: &&Entry| EARLY_FOLDERS.iter().any(|folder| entry.path.starts_with(folder));
        self.overlays.iter().filter(early).map(Entry::read_in).collect()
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
