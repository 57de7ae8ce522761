//! The addons of one region and one version of Kubernetes: renders them, mirrors their images, and uploads the manifests.

use std::path::Path;

use anyhow::Result;
use kbake_common::scratch::Scratch;
use kbake_manifests::{Kustomization, TextFile, Values};

use super::addon_images::AddonImages;
use super::files::FileSet;
use super::pinning::Pinning;
use crate::operations::addons::{self, OutputFile, Usage};
use crate::pipeline::build::Build;
use crate::pipeline::config::AddonKeys;
use crate::pipeline::lock::{self, Pins};
use crate::pipeline::receipt::Outputs;

/// The tables of `kbake.toml` that publish to a cloud, and that cloud's value of `grains.cloud`.
const CLOUDS: [(&str, &str); 4] =
    [("ami", "aws"), ("azure", "azure"), ("gce", "gce"), ("openstack", "openstack")];

pub(super) struct AddonsJob {
    region: Option<String>,
    version: String,
    /// Whether `version` is the release's top-level one.
    is_top_level: bool,
    /// The tables of this region. Each chart has one of its own, with its version and values.
    tables: Vec<AddonKeys>,
    /// The releases whose kubeadm lists its images.
    releases: Vec<String>,
    /// Pinning renders the manifests into this folder, and finds the images.
    rendered: Scratch,
    images: Vec<AddonImages>,
}

impl AddonsJob {
    pub(super) fn new(
        region: Option<String>,
        tables: Vec<AddonKeys>,
        version: &str,
        is_top_level: bool,
        releases: Vec<String>,
    ) -> Result<Self> {
        let (version, rendered) = (version.to_owned(), Scratch::new()?);
        Ok(Self { region, version, is_top_level, tables, releases, rendered, images: Vec::new() })
    }

    /// How many images the job copies.
    pub(super) fn image_count(&self) -> usize {
        self.images.iter().map(|images| images.routes.len()).sum()
    }

    pub(super) fn id(&self) -> String {
        if self.is_top_level {
            self.name('-')
        } else {
            format!("{}-{}", self.name('-'), self.version)
        }
    }

    /// Whether the job belongs to the build with these `pins`. Up to kbake 0.2.0, only the top-level version had addons.
    pub(super) fn is_part_of(&self, pins: &Pins) -> bool {
        self.is_top_level || pins.files.contains_key(&self.id())
    }

    fn name(&self, separator: char) -> String {
        self.region.as_ref().map_or("addons".into(), |region| format!("addons{separator}{region}"))
    }

    fn files(&self) -> FileSet {
        FileSet { paths: vec![self.rendered.path().to_owned()], folder: self.name('/') }
    }

    pub(super) async fn pin(&mut self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let context = pinning.context;
        // With `path = "."`, what the last run wrote would be read as manifests.
        let own = context.config.upload.destination.iter().filter_map(|it| it.folder());
        let skip: Vec<&Path> =
            own.chain([&*context.config.top.output, Path::new(lock::FILE)]).collect();
        // kbake 0.1 and 0.2 published a kustomization's files, and their locks must give the same build.
        let pins_files =
            Kustomization::FILE_NAMES.iter().any(|name| follows_pin(pinning, id, name));
        let usage = if pins_files { Usage::Review } else { Usage::Apply };

        let (mut inputs, mut manifests, mut to_mirror) = (Vec::new(), Vec::new(), Vec::new());
        for keys in &self.tables {
            let rendering = pinning.render_context(&self.version);
            let values = default_values(keys, id, pinning)?;
            let loaded = addons::load(&keys.edits, &keys.path, &skip, values, usage, &rendering)?;
            pinning.pin_charts(&rendering)?;
            let edited = loaded.edit()?;
            if loaded.mapping.moves_any() {
                keys.edits.checks.check_left_alone(&edited.findings, &context.printer)?;
                to_mirror.extend(keys.mirror.then_some((keys, loaded.mapping, edited.findings)));
            }
            inputs.extend(loaded.inputs);
            manifests.extend(edited.manifests);
        }
        addons::refuse_same_output(&inputs, |input| input.output.clone())?;
        let files = inputs.iter().zip(&manifests);
        let files = files
            .map(|(input, text)| OutputFile::new(self.rendered.path().join(&input.output), text));
        addons::write_all(files.collect()).await?;
        self.files().pin(id, pinning).await?;

        for (keys, mapping, findings) in to_mirror {
            self.images
                .push(AddonImages::pin(keys, &mapping, &findings, &self.releases, pinning).await?);
        }
        Ok(())
    }

    pub(super) async fn run(&self, id: &str, build: &Build) -> Result<Outputs> {
        // The images first, so that a manifest can be used as soon as it is there.
        let mut containers = Vec::new();
        for images in &self.images {
            containers.extend(images.mirror(build).await?);
        }
        let files = self.files().send(&self.version, id, build).await?;
        Ok(Outputs { containers, files, ..Outputs::default() })
    }
}

/// Whether a lock is being followed that pins the file `name` for the job `id`.
fn follows_pin(pinning: &Pinning<'_>, id: &str, name: &str) -> bool {
    pinning.update.is_none()
        && pinning.old.files.get(id).is_some_and(|files| files.contains_key(name))
}

/// For the built-in addons, sets `grains.cloud` if the release publishes to exactly one cloud.
fn default_values(keys: &AddonKeys, id: &str, pinning: &Pinning<'_>) -> Result<Values> {
    let published_to = only_cloud(|table| pinning.context.config.find(table).is_some());
    // kbake 0.1 and 0.2 wrote AWS's class by default, and their locks must give the same build.
    let cloud = published_to.or(follows_pin(pinning, id, "storage-class.yaml").then_some("aws"));
    let mut values = Values::default();
    if let Some(cloud) = cloud.filter(|_| keys.path.is_empty()) {
        values.add_file(&TextFile::new("the release", format!("grains: {{cloud: {cloud}}}")))?;
    }
    Ok(values)
}

/// The `grains.cloud` of the one cloud whose table the file has. No single storage class suits several.
fn only_cloud(has_table: impl Fn(&str) -> bool) -> Option<&'static str> {
    let mut clouds =
        CLOUDS.into_iter().filter(|(table, _)| has_table(table)).map(|(_, cloud)| cloud);
    clouds.next().filter(|_| clouds.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_storage_class_is_that_of_the_only_cloud() {
        let cloud = |tables: &[&str]| only_cloud(|table| tables.contains(&table));
        assert_eq!([cloud(&["ami", "upload"]), cloud(&["gce"])], [Some("aws"), Some("gce")]);
        assert_eq!([cloud(&["upload"]), cloud(&["ami", "gce"])], [None, None]);
    }
}
