//! `kbake mirror`: copies images to the names that `kbake addons` gives them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kbake_common::oci::Layout;
use kbake_common::reject;
use kbake_common::scratch::Scratch;
use kbake_common::transfers::Transfers;
use kbake_manifests::{Findings, TextFile, Values};
use kbake_release::{Access, MirrorOptions, Registries, State};
use serde_json::json;

use super::Outcome;
use super::summary::conclude;
use crate::operations::addons::RenderContext;
use crate::operations::mirror::MirrorList;
use crate::operations::{addons, image_list};
use crate::options::addons::{CheckOptions, TemplateOptions};
use crate::options::mirror::PartOptions;
use crate::options::registry::RegistryOptions;
use crate::options::transfers::AccessOptions;
use crate::printer::{Printer, table};

/// Copy images to the names that `kbake addons` gives them
///
/// Digests, signatures and multi-architecture indexes are kept, and what is there already is skipped.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kbake mirror manifests/ --kubernetes v1.32.3 --registry registry.example/k8s
  kbake mirror manifests/ --to-archive /media/usb/images
  kbake mirror --from-archive /media/usb/images --registry registry.internal")]
pub(crate) struct Args {
    /// Copy into an OCI layout in this folder, to carry across an air gap
    #[arg(long, value_name = "DIR")]
    to_archive: Option<PathBuf>,
    /// Copy from such a folder, or from a file of `docker save`: all of it, unless images are named
    #[arg(long, value_name = "PATH")]
    from_archive: Option<PathBuf>,
    #[command(flatten)]
    parts: PartOptions,
    /// Create the ECR repositories that are missing
    #[arg(long, conflicts_with = "to_archive")]
    create_repositories: bool,
    /// Also replace tags whose images did not come from their source
    #[arg(long, conflicts_with = "to_archive")]
    force: bool,
    /// Only report what is missing or outdated, and exit 1 if anything is
    #[arg(long)]
    check: bool,
    /// Show what would be copied, and copy nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    images: ImageArgs,
    #[command(flatten)]
    access: AccessOptions,
}

#[derive(clap::Args)]
struct ImageArgs {
    /// Manifests, folders of them, charts, kustomizations, or .txt lists of images [default: the built-in addons, if nothing else is named]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also copy this image
    #[arg(long = "image", value_name = "REF")]
    images: Vec<String>,
    /// Also copy the images of this release's kubeadm, as its --image-repository expects them
    #[arg(long, value_name = "RELEASE")]
    kubernetes: Option<String>,
    #[command(flatten)]
    checks: CheckOptions,
    #[command(flatten)]
    registry: RegistryOptions,
    #[command(flatten)]
    templates: TemplateOptions,
}

impl ImageArgs {
    /// Lists the images to copy, and fails if the manifests use one that cannot be copied.
    async fn resolve(
        &self,
        from_archive: Option<&Layout>,
        to_archive: bool,
        transfers: &Transfers,
        access: Access,
        printer: &Printer,
    ) -> Result<MirrorList> {
        let mapping = match self.registry.mapping()? {
            mapping if mapping.moves_any() => mapping,
            // An archive keeps the old names, so the rules only have to pick every image.
            _ if to_archive => self.registry.mapping_or(Some("archive.invalid"))?,
            _ => reject!("there is nowhere to copy the images to";
                "add --registry HOST/PATH, --map FROM=TO or --to-archive DIR"),
        };

        let names_images =
            !(self.paths.is_empty() && self.images.is_empty() && self.kubernetes.is_none());
        let (lists, manifests): (Vec<_>, Vec<_>) =
            self.paths.iter().cloned().partition(|path| is_image_list(path));
        let mut images = self.images.clone();
        for path in &lists {
            images.extend(image_list::read(path)?);
        }

        let has_chart = |path: &PathBuf| {
            addons::is_chart(path, &self.templates.charts) || addons::has_helm_charts(path)
        };
        let kubernetes =
            match self.kubernetes.as_deref().filter(|_| manifests.iter().any(has_chart)) {
                Some(release) => {
                    Some(kbake_bake::resolve_kubernetes(release, transfers).await?.version)
                }
                None => None,
            };
        let context = RenderContext::new(kubernetes, access, printer);
        let mut findings = Findings::default();
        let values = self.templates.values_over(Values::default())?;
        let uses_builtin_addons = !names_images && from_archive.is_none();
        if uses_builtin_addons || !manifests.is_empty() {
            findings =
                addons::find_images(&manifests, &self.templates, &values, &mapping, &context)?;
        }
        values.check_all_read()?;
        context.check_used(&self.templates.charts)?;
        // An image that the user names is copied, even if kbake cannot move it in a manifest.
        let checks = CheckOptions { allow: [&*self.checks.allow, &images].concat(), ..self.checks };
        checks.check_left_alone(&findings, printer)?;

        let release = self.kubernetes.as_deref();
        let mut wanted =
            MirrorList::new(&images, release.as_slice(), &mapping, transfers, printer).await?;
        checks.check_complete(
            findings.incomplete.iter().filter(|entry| !wanted.covers(entry)),
            printer,
        )?;
        wanted.add_found(&findings, &addons::recorded_origins(&manifests)?);
        if let Some(archive) = from_archive.filter(|_| !names_images) {
            wanted.add_archive(archive, &mapping, printer)?;
        }

        if wanted.routes().is_empty() {
            reject!("there is no image to copy";
                "`kbake addons --list-images`, with the same options, shows what was found");
        }
        if to_archive {
            wanted.keep_names();
        } else {
            wanted.advise_kubeadm(printer);
        }
        Ok(wanted)
    }
}

pub(super) async fn run(args: Args, printer: &Printer) -> Result<Outcome> {
    let dry_run = args.check || args.dry_run;
    let transfers = args.access.transfers(printer);
    let access = args.access.access(args.create_repositories);
    let registries = Registries::new(&transfers, access.clone())?;
    let (from_archive, _unpacked) = args.from_archive.map(open_archive).transpose()?.unzip();
    let wanted = args.images.resolve(
        from_archive.as_ref(),
        args.to_archive.is_some(),
        &transfers,
        access,
        printer,
    );
    let wanted = wanted.await?;

    let to_archive = args.to_archive.map(|folder| create_archive(&folder, dry_run));
    let (to_archive, _temporary) = to_archive.transpose()?.unzip();
    let options = MirrorOptions {
        from_archive,
        to_archive,
        force: args.force,
        dry_run,
        ..args.parts.mirror_options()
    };
    let images = registries.mirror(&wanted.routes(), &options).await?;
    if let (Some(archive), false) = (&options.to_archive, dry_run) {
        wanted.label(archive)?;
    }

    let rows = images.iter().map(|image| {
        let destination = match &options.to_archive {
            Some(_) => "(the archive)".to_owned(),
            None => image.route.destination.to_string(),
        };
        [image.state.to_string(), image.route.source.to_string(), destination]
    });
    printer
        .result(&json!({ "images": images }), table(["STATE", "SOURCE", "DESTINATION"], rows))?;
    let outcome =
        conclude(printer, images.iter().map(|image| (&image.state, image.state.failure())));
    let found_something = args.check && images.iter().any(|image| image.state != State::Present);
    Ok(if found_something { Outcome::Failure } else { outcome })
}

/// Whether `path` is a list of images. A manifest can have the same extension, but has a `kind`.
fn is_image_list(path: &Path) -> bool {
    let has_kind =
        |file: TextFile| file.text().contains("kind:") || file.text().contains("\"kind\"");
    image_list::is_named_like_one(path)
        && (image_list::read(path).is_ok() || !TextFile::open(path).is_ok_and(has_kind))
}

/// Opens the archive at `path`. A tarball is unpacked into a temporary folder, which is returned too.
fn open_archive(path: PathBuf) -> Result<(Layout, Option<Scratch>)> {
    if !path.is_file() {
        return Ok((Layout::open(&path)?, None));
    }
    let scratch = Scratch::new()?;
    let layout = Layout::create(scratch.path())?;
    kbake_bake::unpack_images(&path, &layout)?;
    Ok((layout, Some(scratch)))
}

/// Opens or creates the archive in `folder`. In place of creating it, a dry run uses a temporary one.
fn create_archive(folder: &Path, dry_run: bool) -> Result<(Layout, Option<Scratch>)> {
    if !dry_run {
        return Ok((Layout::create(folder)?, None));
    }
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Ok((Layout::open(folder)?, None));
    }
    let scratch = Scratch::new()?;
    Ok((Layout::create(scratch.path())?, Some(scratch)))
}
