//! The node stage: adds Kubernetes, the runtime, the overlays and the scripts to an installed
//! system.

mod apt;
mod certificates;
mod containerd;
mod extras;
mod needs;
mod overlay;
mod own_values;
mod package_search;
mod parts;
mod registries;
mod registry_files;
mod rendering;
mod secrets;
mod template;
mod values;

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;

use self::extras::Script;
pub(crate) use self::extras::{Customization, Extras};
use self::needs::Need;
use self::overlay::Overlay;
pub use self::own_values::OwnValues;
pub(crate) use self::parts::Parts;
use self::rendering::Rendered;
use self::secrets::Secrets;
use crate::context::Context;
use crate::debian::Selection;
use crate::sandbox::{Entry, PublicDigests, Root, Secret};
use crate::setting_names::VERBOSE;
use crate::stages::fetch::PackageFetcher;
use crate::stages::install::EarlyFiles;
use crate::stages::{drivers, shims};

/// Overlay files at or below these paths are placed during the install, as they configure dpkg,
/// DKMS and the initramfs.
const EARLY_PATHS: [&str; 5] = [
    "/etc/default/amd64-microcode",
    "/etc/dkms",
    "/etc/dpkg/dpkg.cfg.d/kbake-lean",
    "/etc/initramfs-tools",
    "/etc/modprobe.d",
];

/// Everything that the stage will add. Templates are rendered while planning, so errors show early.
pub(crate) struct Node {
    /// What kbake adds itself, which the overlays may replace.
    base: Vec<Entry>,
    overlays: Rendered,
    /// The units, accounts and paths that the user's overlays expect some package to supply.
    needs: Vec<Need>,
    units: Vec<String>,
    cni_folder: Option<String>,
    new_certificates: bool,
    scripts: Vec<Script>,
    /// What the scripts are told about the image, apart from its kernel.
    variables: [(&'static str, String); 3],
    secrets: Secrets,
    has_own_values: bool,
}

/// The paths of the files that the node stage has written, apart from kbake's own programs.
#[derive(Default)]
pub(crate) struct Written {
    /// By any overlay or script, the built-in ones included.
    pub(crate) all: BTreeSet<String>,
    /// By the user's overlays. This also has their folders and links, and all their parents.
    pub(crate) by_user_overlays: BTreeSet<String>,
    pub(crate) by_user_scripts: BTreeSet<String>,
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

        let overlays = Rendered::new(parts, &*context.progress)?;
        registry_files::check_configured(&extras.registries, &overlays.entries)?;
        Ok(Self {
            needs: needs::unmet(&extras.overlays, &[&base[..], &overlays.entries].concat())?,
            base,
            overlays,
            units: extras.overlays.iter().flat_map(Overlay::units).cloned().collect(),
            cni_folder: parts.runtime.cni_folder.clone(),
            new_certificates: !extras.certificates.is_empty(),
            scripts: extras.scripts.clone(),
            variables: [
                ("KBAKE_DISTRO", parts.recipe.name.clone()),
                ("KBAKE_ARCH", parts.recipe.architecture.to_string()),
                ("KBAKE_KUBERNETES", release.version.to_string()),
            ],
            secrets: extras.secrets.clone(),
            has_own_values: !extras.values.is_empty(),
        })
    }

    /// Fails if the overlays name a unit, an owner or a path that none of `packages` can supply.
    pub(crate) async fn check_needs(
        &self,
        fetcher: &PackageFetcher<'_>,
        packages: &Selection,
    ) -> Result<()> {
        let clues = self.needs.iter().flat_map(Need::clues).collect();
        // If a package cannot be downloaded, skip this check. The install will report that error.
        let Ok(absent) = package_search::absent(fetcher, packages, clues).await else {
            return Ok(());
        };
        self.needs.iter().try_for_each(|need| need.report(&absent, &*fetcher.context.progress))
    }

    /// Fails if the runtime refuses the settings that the overlays and scripts have left in `root`.
    pub(crate) async fn check_runtime(&self, context: &Context, root: &Root) -> Result<()> {
        let Some(stock) = &self.overlays.stock_config else { return Ok(()) };
        containerd::check(context, root, stock).await
    }

    /// Roughly how many bytes the stage adds to the disk.
    pub(crate) fn size(&self) -> u64 {
        self.base.iter().chain(&self.overlays.entries).map(Entry::size).sum()
    }

    /// The files to place before the initramfs is built. They are read into memory, so that the
    /// install's cache key covers their content.
    pub(crate) fn early_files(&self) -> Result<EarlyFiles> {
        let is_early = |entry: &&Entry| EARLY_PATHS.iter().any(|path| entry.path.starts_with(path));
        let read = |entries: &[Entry]| {
            entries.iter().filter(is_early).map(Entry::read_in).collect::<Result<_>>()
        };
        let mut all: Vec<Entry> = read(&self.overlays.entries)?;
        // These files are copied into the initramfs, so it must be as private as they are.
        if all.iter().any(|entry| entry.mode.is_some_and(|mode| mode & 0o004 == 0)) {
            all.push(Entry::file("/etc/initramfs-tools/conf.d/kbake-private", "UMASK=0077\n"));
        }
        let mut for_base: Vec<Entry> = read(&self.overlays.built_in)?;
        let users = read(&self.overlays.entries[self.overlays.first_user_entry..])?;
        for_base.extend(users.into_iter().filter(|entry| entry.path.starts_with("/etc/dpkg")));
        Ok(EarlyFiles { for_base, all })
    }

    /// Takes the digests of the rendered templates out of `files` if the user has given values,
    /// because anyone could test guesses at a password among those against them.
    pub(crate) fn hide_rendered(&self, mut files: PublicDigests) -> PublicDigests {
        let users = &self.overlays.entries[self.overlays.first_user_entry..];
        let users = users.iter().filter(|_| self.has_own_values);
        let rendered = BTreeSet::from_iter(users.filter_map(Entry::digest_in_memory));
        for digest in files.values_mut() {
            digest.take_if(|digest| rendered.contains(digest));
        }
        files
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        self.secrets.to_conceal()
    }

    /// `root` as a script sees it: with the shims, the secrets and the variables.
    pub(crate) async fn for_scripts(&self, root: &Root) -> Result<Root> {
        shims::place(root, &[]).await?;
        root.place(self.secrets.files()).await?;
        let root = root.clone().with_variable("KBAKE_KERNEL", root.output(&["uname", "-r"]).await?);
        Ok(self.variables.iter().fold(root, |root, (name, value)| root.with_variable(name, value)))
    }

    /// Adds everything to `root`. `secrets` are all that the overlays and scripts must not leave
    /// in the image.
    pub(crate) async fn apply(
        &self,
        root: &Root,
        secrets: Vec<Secret>,
        progress: &dyn Progress,
    ) -> Result<Written> {
        let task = progress.task("Setting up the node", None);
        if let Some(folder) = &self.cni_folder {
            root.script("cni.sh", &[folder]).await?;
        }
        self.warn_of_replaced_programs(root, progress).await?;
        root.place(self.base.clone()).await?;

        if !secrets.is_empty() {
            root.conceal(secrets).await?;
        }
        let mut written = Written::default();
        let customize = async {
            written.by_user_overlays = self.place_overlays(root).await?;
            drop(task);
            for script in &self.scripts {
                let root = &self.for_scripts(root).await?;
                let run = run_script(root, script, progress);
                if script.is_built_in {
                    run.await?;
                } else {
                    written.by_user_scripts.extend(root.files_changed_by(run).await?);
                }
            }
            Ok(())
        };
        written.all = root.files_changed_by(customize).await?;

        (root.script("check-forwarding.sh", &[]).await)
            .context("the image turns IP forwarding off, so its pods would have no network")
            .hint("remove that line, or replace /etc/sysctl.d/60-kubernetes.conf in an overlay if you set forwarding yourself")
            .invalid()?;
        Ok(written)
    }

    /// The lock pins Kubernetes' and the runtime's programs, so they win over a package's.
    async fn warn_of_replaced_programs(&self, root: &Root, progress: &dyn Progress) -> Result<()> {
        let is_program = |entry: &&Entry| entry.mode == Some(0o755);
        let paths = self.base.iter().filter(is_program).filter_map(|entry| entry.path.to_str());
        let list_existing =
            ["sh", "-c", r#"for path; do [ ! -e "$path" ] || echo "$path"; done"#, "sh"];
        let existing = root.output(&Vec::from_iter(list_existing.into_iter().chain(paths))).await?;
        for path in existing.lines() {
            progress.warn(&format!(
                "a package has installed {path}, and kbake replaces it with the version in the lock"
            ));
        }
        Ok(())
    }

    /// Places the overlays and enables their units. Returns [`Written::by_user_overlays`].
    async fn place_overlays(&self, root: &Root) -> Result<BTreeSet<String>> {
        let (built_in, users) = self.overlays.entries.split_at(self.overlays.first_user_entry);
        root.place(built_in.to_vec()).await?;
        let paths = users.iter().flat_map(|entry| entry.path.ancestors());
        let mut paths = BTreeSet::from_iter(paths.map(|path| path.display().to_string()));
        if !users.is_empty() {
            // A file that is placed through a link, such as /lib, ends up under another path.
            paths.extend(root.files_changed_by(root.place(users.to_vec())).await?);
        }
        if self.new_certificates {
            root.run(&["update-ca-certificates"]).await?;
        }
        let mut enable = vec!["systemctl", "enable", "--"];
        enable.extend(self.units.iter().map(String::as_str));
        root.run(&enable)
            .await
            .hint("check the names under `enable` in each kbake-overlay.toml")?;
        Ok(paths)
    }
}

async fn run_script(root: &Root, script: &Script, progress: &dyn Progress) -> Result<()> {
    let name = &script.name;
    let _task = progress.task(&format!("Running {name}"), None);
    let path = format!("/run/kbake/{}", name.rsplit('/').next().unwrap_or(name));
    root.place(vec![Entry::file(&path, script.content.clone()).executable()]).await?;
    (drivers::with_build_log(root, root.run(&[path]).await).await)
        .with_context(|| format!("the script {name} failed"))
        .hint(format!("it runs as root in the image, with no network and no services; {VERBOSE} shows all of its output"))
}
