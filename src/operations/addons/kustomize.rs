//! Finds the local files of a kustomization, and builds it with the user's kustomize.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kbake_common::error::Advise;
use kbake_common::{privacy, reject};
use kbake_manifests::chart::Rendering;
use kbake_manifests::{Kustomization, TextFile};
use walkdir::{DirEntry, WalkDir};

use super::context::{RenderContext, Usage};
use super::input::Input;
use super::programs::Program;

/// The kustomization file in `folder`, if it has one.
pub(super) fn file_in(folder: &Path) -> Option<PathBuf> {
    Kustomization::FILE_NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The folder of `path`, if that is a kustomization file.
pub(super) fn folder_of(path: &Path) -> Option<&Path> {
    let folder = path
        .parent()
        .filter(|_| Kustomization::FILE_NAMES.iter().any(|name| path.ends_with(name)))?;
    Some(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
}

/// Refuses to put the files of kustomizations among manifests that are to be applied.
pub(crate) fn refuse_kustomizations(inputs: &[Input]) -> Result<()> {
    let is_one = |input: &&Input| folder_of(&input.output).is_some() && !input.rendered;
    if let Some(input) = inputs.iter().find(is_one) {
        reject!("{} is a kustomization, which is no manifest until it is built", input.name;
            "name the folder of each kustomization that you deploy, and not one above them");
    }
    Ok(())
}

/// The kustomizations at or below `root` that can be read. Hidden folders are passed over.
pub(super) fn overlays_below(root: &Path) -> impl Iterator<Item = Overlay> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries =
        WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(is_visible).flatten();
    entries.filter_map(|entry| Overlay::read(folder_of(entry.path())?, None).ok())
}

/// Whether `path` is a kustomization that renders charts, or a folder that holds one.
pub(crate) fn has_helm_charts(path: &Path) -> bool {
    overlays_below(path).any(|overlay| overlay.has_charts())
}

/// A kustomization, with what it and its local bases refer to. All paths have their links resolved.
#[derive(Default)]
pub(super) struct Overlay {
    /// The folder as the user has named it.
    pub(super) name: PathBuf,
    pub(super) folder: PathBuf,
    /// Every local file that a build reads, the kustomization files included.
    pub(super) files: BTreeSet<PathBuf>,
    /// Those of them that are resources.
    pub(super) resources: BTreeSet<PathBuf>,
    /// Whether a base is remote, or a kustomization changes images, so that the files do not tell the result.
    pub(super) hides_images: bool,
    pub(super) is_component: bool,
    /// The names by which entries of `images` pick images.
    pub(super) picked_images: Vec<String>,
    /// The folders of the charts that it renders.
    chart_homes: Vec<PathBuf>,
    /// A file from which it makes a Secret.
    local_secret: Option<PathBuf>,
    kubernetes: Option<String>,
}

impl Overlay {
    /// Reads the kustomization in the folder `name`. Its charts are told the version `kubernetes`.
    pub(super) fn read(name: &Path, kubernetes: Option<&String>) -> Result<Self> {
        let folder = fs_err::canonicalize(name)?;
        let mut overlay = Self {
            name: name.into(),
            folder: folder.clone(),
            kubernetes: kubernetes.cloned(),
            ..Self::default()
        };
        let mut pending = vec![folder];
        while let Some(folder) = pending.pop() {
            let Some(file) = file_in(&folder) else { continue };
            if !overlay.files.insert(fs_err::canonicalize(&file)?) {
                continue;
            }
            let own = Kustomization::parse(&TextFile::open(&file)?)?;
            let resolve = |path: &String| folder.join(path).canonicalize().ok();
            overlay.is_component |= own.is_component && folder == overlay.folder;
            overlay.hides_images |= own.changes_images;
            overlay.picked_images.extend(own.picked_images);
            overlay.chart_homes.extend(own.chart_home.map(|home| folder.join(home)));
            for resource in own.resources.iter().map(resolve) {
                match resource {
                    Some(base) if base.is_dir() => pending.push(base),
                    Some(file) => drop(overlay.resources.insert(file)),
                    None => overlay.hides_images = true,
                }
            }
            let files = own.possible_files.iter().filter_map(resolve);
            overlay.files.extend(files.filter(|path| path.is_file() && folder_of(path).is_none()));
            let mut secrets = own.secret_files.iter().filter_map(resolve);
            let secret = secrets.find(|path| path.is_file());
            overlay.local_secret = overlay.local_secret.take().or(secret);
        }
        Ok(overlay)
    }

    pub(super) fn has_charts(&self) -> bool {
        !self.chart_homes.is_empty()
    }

    /// Builds the kustomization in `folder`, which is this one's or a copy of it.
    pub(super) fn build_in(&self, folder: &Path) -> Result<String> {
        let mut flags = Vec::new();
        if self.has_charts() {
            flags.push("--enable-helm".to_owned());
            flags.extend(
                self.kubernetes.iter().map(|version| format!("--helm-kube-version={version}")),
            );
        }
        if folder != self.folder {
            // The copy has links to the files that kbake does not edit.
            flags.push("--load-restrictor=LoadRestrictionsNone".to_owned());
        }
        let built = Program::Kustomize.run(|name, command| {
            command
                .arg(if name == "kubectl" { "kustomize" } else { "build" })
                .args(&flags)
                .arg(folder)
        });
        built.with_context(|| format!("cannot build {}", self.name.display())).invalid()
    }

    /// The manifests that it builds to.
    pub(super) fn build(&self, usage: Usage, context: &RenderContext) -> Result<(Input, TextFile)> {
        let name = self.name.display().to_string();
        let mut text = self.build_in(&self.folder)?;
        let mut mode = privacy::readers_below(&self.name, &self.name.join("kustomization.yaml"));
        let in_charts = self
            .chart_homes
            .iter()
            .flat_map(|home| WalkDir::new(home).follow_links(true))
            .flatten();
        for file in self.files.iter().cloned().chain(in_charts.map(DirEntry::into_path)) {
            mode &= privacy::readers(&fs_err::metadata(file)?);
        }
        if usage != Usage::ListImages && self.has_charts() {
            let mut rendering = Rendering::new(&text);
            mode &= context.check_stable(&name, &mut rendering, &self.build_in(&self.folder)?)?;
            text = rendering.text();
        }
        if let Some(file) = self.local_secret.as_ref().filter(|_| usage != Usage::ListImages) {
            let problem = format!("{name} makes a Secret from {}", file.display());
            mode &= context.refuse_or_warn(&problem, "its manifests hold that secret")?;
        }
        let name = format!("{name} (built)");
        let output =
            format!("{}.yaml", self.folder.file_name().unwrap_or_default().display()).into();
        let text = TextFile::new(&name, text).restricted_to(mode);
        let path = Some(self.folder.clone());
        Ok((Input { name, path, output, rendered: true, ..Input::default() }, text))
    }
}
