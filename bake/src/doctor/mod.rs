//! Whether this machine can bake and boot images. Each check does what a bake or a boot would.

mod downloads;
mod finding;
mod machine;
mod network;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use kbake_common::architecture::Architecture;
use kbake_common::error::Advise;
use kbake_common::image::Firmware;
use kbake_common::progress::Progress;
use kbake_common::reference::Reference;
use kbake_common::size::GIB;
use kbake_common::transfers::Transfers;
use serde::Serialize;
use smart_default::SmartDefault;

use self::downloads::Downloads;
pub use self::finding::{Finding, Health};
use crate::context::Context;
use crate::debian::mirrors::Mirrors;
use crate::host::Environment;
use crate::image::Request;
use crate::recipe::{Recipe, Variant};
use crate::sandbox;
use crate::setting_names::OUTPUT;
use crate::vm::{Qemu, Uefi};

/// The disk space and memory that one bake of a built-in distro needs, rounded up.
const CACHE_SPACE: u64 = 3 * GIB;
const OUTPUT_SPACE: u64 = 2 * GIB;
const MEMORY: u64 = 3 * GIB;

/// The bake to check for.
#[derive(Debug, Clone, SmartDefault)]
pub struct Checkup {
    /// The name of a built-in recipe, or the path of a recipe file.
    #[default(Request::default().distro)]
    pub distro: String,
    /// The image's architecture, if it is not the recipe's default.
    pub architecture: Option<Architecture>,
    /// The mirrors to use, each as `[ARCHIVE=]URL`.
    pub mirrors: Vec<String>,
    /// Where images will go. It need not exist.
    #[default("out".into())]
    pub output: PathBuf,
}

/// What a checkup found.
#[derive(Debug, Clone, Serialize)]
pub struct Diagnosis {
    /// Whether no check failed.
    pub passed: bool,
    /// Every check that ran. A check is left out if one that it builds on has failed.
    pub checks: Vec<Finding>,
}

impl Checkup {
    /// Runs every check. An error means that the checkup itself, or a setting, is wrong.
    ///
    /// `image_exists` asks a registry for a container image, which this crate cannot do itself.
    pub async fn run(
        &self,
        progress: Arc<dyn Progress>,
        image_exists: impl AsyncFn(&Reference) -> Result<bool>,
    ) -> Result<Diagnosis> {
        let _task = progress.task("Checking this machine", None);
        let variant = Variant { architecture: self.architecture, ..Variant::default() };
        let (environment, recipe) = (Environment::read()?, Recipe::load(&self.distro, variant)?);
        let mirrors = Mirrors::new(&environment, &self.mirrors, &recipe.repositories)?;
        let cache = &environment.cache_folder;

        let mut checks = vec![Finding::needed("subordinate ids", sandbox::ids::describe())];
        let has_ids = checks[0].health == Health::Ok;
        match Context::open(&Transfers::with_defaults(progress.clone())) {
            Ok(context) => {
                let context = context.running(recipe.architecture);
                if has_ids {
                    checks.push(Finding::needed("namespaces", machine::namespaces(&context).await));
                    if let Some(architecture) = context.foreign {
                        let emulator = machine::emulator(&context, architecture).await;
                        checks.push(Finding::needed("emulator", emulator));
                    }
                }
                checks.extend(servers(&context, &recipe, &mirrors, image_exists).await?);
                let room = machine::room(cache, CACHE_SPACE);
                let hint = "run `kbake cache prune`, or name another place in KBAKE_CACHE_DIR";
                checks.push(Finding::needed("cache", room.hint(hint)));
            }
            Err(error) => checks.push(Finding::needed("cache", Err(error))),
        }
        let shared = if machine::share_a_disk(cache, &self.output) { CACHE_SPACE } else { 0 };
        let room = machine::room(&self.output, OUTPUT_SPACE + shared);
        let hint = format!("free some space, or name another place with {OUTPUT}");
        checks.push(Finding::needed("output", room.hint(hint)));
        checks.push(Finding::needed("memory", machine::memory(MEMORY)));
        checks.extend(booting(&recipe).await);
        Ok(Diagnosis { passed: checks.iter().all(|it| it.health != Health::Failed), checks })
    }
}

/// The checks of all that a bake downloads.
async fn servers(
    context: &Context,
    recipe: &Recipe,
    mirrors: &Mirrors,
    image_exists: impl AsyncFn(&Reference) -> Result<bool>,
) -> Result<Vec<Finding>> {
    let (mut checks, site) = tokio::join!(
        network::repositories(context, recipe, mirrors),
        network::kubernetes_site(context)
    );
    let has_repositories = checks.iter().all(|check| check.health == Health::Ok);
    checks.push(site);
    if let Some(downloads) = Downloads::of(context, recipe) {
        let (kubernetes, assets, pause) = tokio::join!(
            downloads.kubernetes(),
            downloads.github_assets(),
            downloads.pause_image(image_exists)
        );
        checks.extend([kubernetes].into_iter().chain(assets).chain(pause?));
        if has_repositories {
            checks.extend(downloads.runtime_package(mirrors).await);
        }
    }
    Ok(checks)
}

/// The checks of all that `kbake verify` needs to boot an image.
async fn booting(recipe: &Recipe) -> Vec<Finding> {
    let working = async {
        let qemu = Qemu::locate(recipe.architecture, Firmware::Bios)?;
        anyhow::Ok((qemu.version().await?, qemu))
    };
    let (qemu, version) = match working.await {
        Ok((version, qemu)) => (Some(qemu), Ok(version)),
        Err(error) => (None, Err(error)),
    };
    let mut checks = vec![Finding::needed("QEMU", version)];
    // KVM runs only the host's own architecture.
    if let Some(qemu) = qemu.filter(|_| recipe.architecture == Architecture::HOST) {
        checks.push(Finding::helpful("KVM", machine::kvm(&qemu).await));
    }
    let firmware = Uefi::find(recipe.architecture).map(|it| it.code.to_owned());
    checks.push(Finding::helpful("UEFI firmware", firmware));
    checks
}
