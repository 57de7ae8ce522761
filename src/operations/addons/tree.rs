//! Edits a tree of kustomizations so that it builds to the same tags under the new names.
//!
//! The files are edited like any others. Each outermost kustomization is then built from a copy of
//! the edited tree, which shows whether the edits have had that effect.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::Result;
use kbake_common::fail;
use kbake_common::scratch::Scratch;
use kbake_manifests::{
    Edited, Findings, FoundImage, Kustomization, LeftAlone, Mapping, Reason, ResourcePolicy,
    Severity, TextFile,
};

use super::context::{RenderContext, Usage};
use super::input::Input;
use super::kustomize::{Overlay, folder_of};

/// The kustomizations among a run's files whose images only a build can tell.
#[derive(Default)]
pub(super) struct Tree {
    outermost: Vec<Outermost>,
    /// The real path of each input that is a plain file.
    paths: Vec<Option<PathBuf>>,
    /// The files that are used only through those kustomizations.
    covered: HashSet<PathBuf>,
}

/// A kustomization that no other one has as a base.
struct Outermost {
    overlay: Overlay,
    /// The index of its file among the inputs.
    index: usize,
    /// What it builds to before any edit.
    built: TextFile,
}

impl Tree {
    pub(super) fn of(
        inputs: &[Input],
        kubernetes: Option<&String>,
        context: &RenderContext,
    ) -> Result<Self> {
        let mut overlays = Vec::new();
        for (index, input) in inputs.iter().enumerate().filter(|(_, input)| !input.rendered) {
            if let Some(folder) = input.path.as_deref().and_then(folder_of) {
                overlays.push((index, Overlay::read(folder, kubernetes)?));
            }
        }
        if overlays.is_empty() {
            return Ok(Self::default());
        }
        let real = |input: &Input| if input.rendered { None } else { input.canonical_path() };
        let paths = Vec::from_iter(inputs.iter().map(real));
        let given: HashSet<_> = paths.iter().flatten().collect();
        let mut bases = HashSet::new();
        for (index, overlay) in &overlays {
            bases.extend(
                overlay.files.iter().filter(|file| Some(*file) != paths[*index].as_ref()).cloned(),
            );
        }

        let (mut outermost, mut covered, mut used_as_they_are) =
            (Vec::new(), HashSet::new(), HashSet::new());
        for (index, overlay) in overlays {
            if overlay.is_component
                || paths[index].as_ref().is_some_and(|file| bases.contains(file))
            {
                continue;
            }
            if overlay.hides_images || overlay.resources.iter().any(|file| !given.contains(file)) {
                covered.extend(overlay.files.iter().cloned());
                let (_, built) = overlay.build(Usage::ListImages, context)?;
                outermost.push(Outermost { overlay, index, built });
            } else {
                used_as_they_are.extend(overlay.files);
            }
        }
        covered.retain(|file| !used_as_they_are.contains(file));
        Ok(Self { outermost, paths, covered })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.outermost.is_empty()
    }

    /// What a cluster gets: the builds, and those of `sources` that are not just a part of one.
    fn deployed(&self, sources: &[TextFile]) -> Vec<TextFile> {
        let is_covered =
            |path: &Option<PathBuf>| path.as_ref().is_some_and(|path| self.covered.contains(path));
        let loose = sources
            .iter()
            .zip(&self.paths)
            .filter(|(_, path)| !is_covered(path))
            .map(|(source, _)| source);
        loose.chain(self.outermost.iter().map(|top| &top.built)).cloned().collect()
    }

    /// The images that a cluster gets from `sources`, without what a base or a patch only seems to say.
    pub(super) fn findings(&self, sources: &[TextFile], mapping: &Mapping) -> Result<Findings> {
        if self.is_empty() {
            find(sources, mapping)
        } else {
            find(&self.deployed(sources), mapping)
        }
    }

    /// Has kustomize rename the images of bases that kbake cannot edit, and checks what the result builds to.
    pub(super) fn complete(
        &self,
        sources: &[TextFile],
        mapping: &Mapping,
        edited: &mut Edited,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let Findings { images, incomplete, .. } = self.findings(sources, mapping)?;
        let findings = &mut edited.findings;
        (findings.images, findings.incomplete) = (images, incomplete);
        // The builds below show whether an entry of `images` has had its effect.
        findings.left_alone.retain(|left| {
            left.reason != Reason::Kustomization || folder_of(Path::new(&left.file)).is_none()
        });

        let mut results = self.build_edited(&edited.manifests, mapping)?;
        if results.iter().flat_map(|result| &result.images).any(|image| image.destination.is_some())
        {
            for (top, result) in self.outermost.iter().zip(&results) {
                edited.manifests[top.index] =
                    Kustomization::rename(&edited.manifests[top.index], &result.images)?;
            }
            results = self.build_edited(&edited.manifests, mapping)?;
        }
        for (top, result) in self.outermost.iter().zip(results) {
            top.check(result, sources[top.index].name(), mapping, &mut edited.findings)?;
        }
        Ok(())
    }

    /// What each outermost kustomization would build to, if the inputs were the `edited` texts.
    fn build_edited(&self, edited: &[TextFile], mapping: &Mapping) -> Result<Vec<Findings>> {
        let copy = Scratch::new()?;
        let in_copy = |path: &Path| copy.path().join(path.strip_prefix("/").unwrap_or(path));
        let read: BTreeSet<_> = self.outermost.iter().flat_map(|top| &top.overlay.files).collect();
        let folders: BTreeSet<_> = read.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        folders.iter().try_for_each(|folder| fs_err::create_dir_all(in_copy(folder)))?;
        for (path, text) in self.paths.iter().zip(edited) {
            if let Some(path) = path.as_ref().filter(|path| read.contains(path)) {
                fs_err::write(in_copy(path), text.bytes())?;
            }
        }
        // Everything else in the tree's folders is a link to the original, or to the copy of that.
        let root = folders.iter().rfind(|folder| read.iter().all(|file| file.starts_with(folder)));
        for folder in
            folders.iter().filter(|folder| root.is_some_and(|root| folder.starts_with(root)))
        {
            for path in fs_err::read_dir(folder)?.flatten().map(|entry| entry.path()) {
                if let Some(real) = path.canonicalize().ok().filter(|_| !in_copy(&path).exists()) {
                    let has_copy = real != path && in_copy(&real).exists();
                    symlink(if has_copy { in_copy(&real) } else { real }, in_copy(&path))?;
                }
            }
        }
        let build = |top: &Outermost| {
            let text = top.overlay.build_in(&in_copy(&top.overlay.folder))?;
            find(&[TextFile::new(top.built.name(), text)], mapping)
        };
        self.outermost.iter().map(build).collect()
    }
}

impl Outermost {
    /// Fails if the `result` of the edits lacks an image, and adds what it leaves behind to `findings`.
    fn check(
        &self,
        result: Findings,
        file: &str,
        mapping: &Mapping,
        findings: &mut Findings,
    ) -> Result<()> {
        let names: HashSet<_> = result.images.iter().map(FoundImage::after_edit).collect();
        let expected = find(slice::from_ref(&self.built), mapping)?.images;
        let mut expected_names = expected.iter().map(FoundImage::after_edit);
        if let Some(lost) = expected_names.find(|name| !names.contains(name)) {
            fail!("after the edit, {} would no longer build to {lost}", self.overlay.name.display();
                "a patch or an entry of `images` depends on the old name; name that folder alone, so that kbake builds it first");
        }
        let reported: HashSet<_> =
            findings.left_alone.iter().map(|left| left.text.clone()).collect();
        let unmoved = result.images.into_iter().filter(|image| image.destination.is_some());
        findings.left_alone.extend(unmoved.map(|image| LeftAlone {
            file: file.to_owned(),
            line: 1,
            text: image.source,
            reason: Reason::Kustomization,
            severity: Severity::Error,
        }));
        findings
            .left_alone
            .extend(result.left_alone.into_iter().filter(|left| !reported.contains(&left.text)));
        Ok(())
    }
}

fn find(sources: &[TextFile], mapping: &Mapping) -> Result<Findings> {
    Ok(kbake_manifests::edit(sources, mapping, &ResourcePolicy::default())?.findings)
}
