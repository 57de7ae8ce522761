//! Plans a bake: checks the inputs and decides what goes into the image, before any install.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::transfers::Transfers;
use serde::Serialize;

use super::Request;
use super::inputs::Inputs;
use super::output::Output;
use super::planner::{Planner, check_machine};
use crate::changelogs::{Fixes, read_from_packages, upgrades_between};
use crate::context::Context;
use crate::ext4::Usage;
use crate::formats::Format;
use crate::kubernetes::Documents;
use crate::lock::{self, Change, Lock, Resolved};
use crate::recipe::Recipe;
use crate::stages::disk::Layout;
use crate::stages::drivers::{Drivers, ModuleKey};
use crate::stages::emulator;
use crate::stages::fetch::{PackageFetcher, Sources};
use crate::stages::install::Guess;
use crate::stages::install::debconf::Answer;
use crate::stages::node::Node;
use crate::stages::preload::{Preload, Pull};

/// A bake whose inputs have all been checked. [`Plan::run`] does the slow part.
pub struct Plan {
    pub(super) context: Context,
    pub(super) recipe: Recipe,
    pub(super) documents: Documents,
    pub(super) sources: Sources,
    pub(super) node: Node,
    pub(super) answers: Vec<Answer>,
    pub(super) module_key: Option<ModuleKey>,
    pub(super) shell_on_failure: bool,
    pub(super) guess: Option<Guess>,
    preload: Preload,
    /// The image's lock without its preloaded images, some of which have not been pulled yet.
    draft: Lock,
    /// The lock to follow, if the request has one.
    given: Option<Lock>,
    pub(super) formats: Vec<Format>,
    /// Whether one of the files that the request names is private on the host.
    pub(super) has_private_input: bool,
    pub(super) folder: PathBuf,
    /// The locked output folder. The default folder is locked later, as its name needs the version.
    pub(super) output: Option<Output>,
}

/// What a plan would bake, as `--dry-run` shows it.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// The output folder.
    pub output: PathBuf,
    /// The recipe's name.
    pub distro: String,
    /// The version of Kubernetes.
    pub kubernetes: String,
    /// The container runtime and its version.
    pub runtime: String,
    /// The version of each package that the image keeps.
    pub packages: BTreeMap<String, String>,
    /// The container images to preload.
    pub preload: Vec<String>,
    /// How the packages differ from those of the request's lock.
    pub changes: Vec<Change>,
    /// The CVEs that those changes fix.
    pub fixed: Vec<Fixes>,
}

impl Plan {
    /// Checks `request`. For that it downloads Kubernetes and the package indexes.
    pub async fn new(request: &Request, transfers: &Transfers) -> Result<Self> {
        let context = Context::open(transfers)?.offline(request.offline);
        let explain = context.explainer();
        Self::make(context, request).await.map_err(explain)
    }

    async fn make(context: Context, request: &Request) -> Result<Self> {
        // First the checks that need no download.
        let inputs = Inputs::read(&context, request)?;
        let context = context.running(inputs.recipe.architecture);
        let output = lock_named_output(request, &inputs.formats)?;
        check_machine(&context, &inputs.recipe).await?;
        emulator::prepare(&context, &inputs.mirrors).await?;
        let planner = Planner::new(&context, request, &inputs).await?;
        planner.check_lock_fits()?;

        // Then the steps that depend on Kubernetes' version and the package indexes.
        let (kubernetes, available) = planner.fetch_kubernetes_and_indexes().await?;
        let mut packages = planner.choose_packages(&kubernetes, available).await?;
        let programs = planner.fetch_runtime_programs(&kubernetes, &mut packages).await?;
        let preload = planner.plan_preload(&kubernetes).await?;
        let node = planner.render_node(&kubernetes, &packages, &programs)?;
        let sources = planner.package_sources(&packages)?;
        let draft = planner.draft_lock(&kubernetes, packages, programs);
        let fetcher = PackageFetcher::new(&context, &sources);
        node.check_needs(&fetcher, &draft.resolved.packages).await?;

        let plan = Self {
            folder: request.output.clone().unwrap_or_else(|| default_folder(&draft)),
            formats: inputs.formats,
            has_private_input: request.has_private_file()
                || (request.values.are_private && !inputs.extras.values.is_empty()),
            answers: inputs.answers,
            module_key: inputs.module_key,
            shell_on_failure: request.shell_on_failure,
            given: request.lock.clone(),
            recipe: inputs.recipe,
            documents: kubernetes.documents,
            guess: kubernetes.guess,
            context,
            sources,
            node,
            preload,
            draft,
            output,
        };
        plan.check_size()?;
        plan.drivers().check()?;
        Ok(plan)
    }

    pub(super) fn drivers(&self) -> Drivers<'_> {
        let (packages, key) = (&self.draft.resolved.packages, self.module_key.as_ref());
        Drivers { packages, key, secure_boot: self.recipe.features.secure_boot }
    }

    /// Fails if the disk is sure to be too small for the files, or too large for a format.
    fn check_size(&self) -> Result<()> {
        let files = Usage { bytes: self.expected_size(), inodes: 0 };
        let layout = Layout::new(self.draft.asked.size, files)?;
        self.formats.iter().try_for_each(|format| format.check_size(layout.size))
    }

    pub(crate) fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// The version of Kubernetes, with its `v`.
    pub fn kubernetes(&self) -> String {
        self.draft.kubernetes()
    }

    /// A low estimate of the total size of the image's files, in bytes.
    pub(super) fn expected_size(&self) -> u64 {
        let packages = self.draft.resolved.packages.packages().map(|it| it.installed_size);
        let images = self.preload.archives.iter().map(|archive| archive.blob.size);
        packages.chain(images).fold(self.node.size(), u64::saturating_add)
    }

    /// The images that the caller must pull before [`Plan::lock`] or [`Plan::run`].
    pub fn pulls(&self) -> &[Pull] {
        &self.preload.pulls
    }

    /// The lock of the image that would be baked.
    pub async fn lock(&self) -> Result<Lock> {
        let (images, pulled) = self.preload.gather(&self.context).await?;
        let Some(given) = &self.given else {
            return Ok(Lock { images, pulled, ..self.draft.clone() });
        };
        given.check_images(&images, 0)?;
        // Use the lock's list of images, which has their aliases even if the request does not
        // repeat them.
        Ok(Lock { images: given.images.clone(), pulled, ..self.draft.clone() })
    }

    /// What would be baked. It downloads the upgraded packages, to read their changelogs.
    pub async fn summary(&self) -> Summary {
        let Resolved { runtime, packages, .. } = &self.draft.resolved;
        let changes =
            self.given.iter().flat_map(|it| lock::changes(&it.resolved.packages, packages));
        let upgrades =
            self.given.iter().flat_map(|it| upgrades_between(&it.resolved.packages, packages));
        let fetcher = PackageFetcher::new(&self.context, &self.sources);
        Summary {
            output: self.folder.clone(),
            distro: self.recipe.name.clone(),
            kubernetes: self.draft.kubernetes(),
            runtime: format!("{} {}", runtime.engine, runtime.version_text()),
            packages: packages.kept().map(|it| (it.name.clone(), it.version.to_string())).collect(),
            preload: self.preload.names(),
            changes: changes.collect(),
            fixed: read_from_packages(&fetcher, upgrades.collect()).await,
        }
    }
}

/// Locks the output folder before any download, so that a busy or unwritable one fails quickly.
fn lock_named_output(request: &Request, formats: &[Format]) -> Result<Option<Output>> {
    let named = request.output.as_deref().filter(|_| !request.dry_run);
    named.map(|folder| Output::lock(folder, formats)).transpose()
}

fn default_folder(lock: &Lock) -> PathBuf {
    let (name, architecture) = (lock.name(), lock.asked.architecture);
    Path::new("out").join(format!("{name}-{}-{architecture}", lock.kubernetes()))
}
