//! The drivers stage: builds, checks and signs the kernel modules that the distro does not ship.
//!
//! DKMS builds most of them while their packages are installed. Signing comes here, after the
//! cached install, so that the user's key never reaches the cache.

mod key;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::progress::Progress;
use kbake_common::reject;

pub(crate) use self::key::ModuleKey;
use super::shims;
use crate::debian::{Pinned, Selection, Wanted};
use crate::sandbox::Root;
use crate::setting_names::{MODULE_CERT, MODULE_KEY, PACKAGE, SECURE_BOOT, UPDATE};

const DKMS: &str = "dkms";
/// The key pairs that DKMS generates on Debian and on Ubuntu.
const GENERATED_KEYS: [&str; 5] = [
    "/var/lib/dkms/mok.key",
    "/var/lib/dkms/mok.pub",
    "/var/lib/shim-signed/mok/.rnd",
    "/var/lib/shim-signed/mok/MOK.der",
    "/var/lib/shim-signed/mok/MOK.priv",
];

pub(crate) fn has_dkms(batches: &[Vec<Pinned>]) -> bool {
    batches.iter().flatten().any(|package| package.name == DKMS)
}

/// The packages that DKMS needs and does not depend on. Without them, it skips the build silently.
pub(crate) fn build_tools(packages: &Selection) -> Vec<Wanted> {
    if !has_dkms(&packages.batches) {
        return Vec::new();
    }
    let kernels = packages.packages().filter_map(Pinned::kernel_release);
    let names = kernels.map(|release| format!("linux-headers-{release}")).chain(["gcc".into()]);
    let missing = names.filter(|name| packages.find(name).is_none());
    missing.map(|name| Wanted { name, version: None }).collect()
}

/// Adds the compiler's messages to an `outcome` that has failed, if DKMS has left any. DKMS only
/// names its log, which is gone when the bake ends.
pub(crate) async fn with_build_log(root: &Root, outcome: Result<()>) -> Result<()> {
    let Err(error) = outcome else { return Ok(()) };
    let show = "for log in /var/lib/dkms/*/*/build/make.log; do [ ! -e $log ] || ! tail -v -n 19 $log; done";
    // The log comes as the output of a command that fails, in which secrets are masked.
    match root.run(&["sh", "-c", show, DKMS]).await {
        Err(log) if log.to_string().contains("make.log") => Err(error.context(log.to_string())),
        _ => Err(error),
    }
}

pub(crate) struct Drivers<'a> {
    pub(crate) packages: &'a Selection,
    pub(crate) key: Option<&'a ModuleKey>,
    pub(crate) secure_boot: bool,
}

impl Drivers<'_> {
    /// Fails if the packages bring a module that cannot be built, or that Secure Boot would not let
    /// the node load.
    pub(crate) fn check(&self) -> Result<()> {
        let names = || self.packages.packages().map(|package| &*package.name);
        let by_name = names().find(|name| name.ends_with("-dkms"));
        let driver = by_name.or(self.packages.automatic.get(DKMS).map(String::as_str));
        let Some(driver) = driver else { return Ok(()) };
        // Only a lock of kbake 0.2.0 or earlier can lack them.
        if let Some(headers) = build_tools(self.packages).iter().find(|tool| tool.name != "gcc") {
            reject!(
                "the lock has {driver} without {}, so its module cannot be built", headers.name;
                "add {UPDATE} packages, which brings the headers"
            );
        }
        if self.secure_boot && self.key.is_none() {
            reject!(
                "{driver} builds a kernel module, which {SECURE_BOOT} lets a node load only if it is signed";
                "{}", key_hint()
            );
        }
        Ok(())
    }

    /// `overlay_paths` are those of the user's overlays, whose own DKMS key stays.
    pub(crate) async fn run(
        &self,
        root: &Root,
        overlay_paths: &BTreeSet<String>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let own_key = GENERATED_KEYS.into_iter().find(|&path| overlay_paths.contains(path));
        if let Some(path) =
            own_key.filter(|_| self.key.is_none() && has_dkms(&self.packages.batches))
        {
            reject!("an overlay has {path}, but kbake does not sign the image's modules with that"; "{}", key_hint());
        }
        let _task = progress.task("Finishing the kernel modules", None);
        shims::place(root, &[]).await?;
        let built = with_build_log(root, root.script("build-modules.sh", &[]).await).await;
        built.context("a DKMS module cannot be built for the image's kernel")?;

        root.place(self.key.map(ModuleKey::files).unwrap_or_default()).await?;
        let signatures = if self.secure_boot { "required" } else { "optional" };
        let signed = root.script("sign-modules.sh", &[signatures]).await;
        signed.context("cannot sign the kernel modules").hint(key_hint())?;

        let generated = GENERATED_KEYS.into_iter().filter(|&it| !overlay_paths.contains(it));
        root.run(&Vec::from_iter(["rm", "-f"].into_iter().chain(generated))).await?;
        self.purge_build_tools(root).await
    }

    async fn purge_build_tools(&self, root: &Root) -> Result<()> {
        if self.packages.build_only.is_empty() {
            return Ok(());
        }
        let names = self.packages.build_only.iter().map(String::as_str);
        let purge =
            Vec::from_iter(["dpkg", "--force-unsafe-io", "--purge"].into_iter().chain(names));
        (root.run(&purge).await)
            .context("cannot remove the compiler and headers that DKMS needed")
            .hint(format!("if a package that a script installs depends on one of them, ask for it with {PACKAGE}"))
    }
}

fn key_hint() -> String {
    format!("give a key with {MODULE_KEY} and {MODULE_CERT}; docs/drivers.md says how to make one")
}
