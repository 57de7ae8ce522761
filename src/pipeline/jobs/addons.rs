//! One region's addons: renders them, mirrors their images, and uploads the manifests.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use kbake_common::digest::Digest;
use kbake_common::reference::Reference;
use kbake_common::reject;
use kbake_common::scratch::Scratch;
use kbake_manifests::{TextFile, Values};
use kbake_release::{MirrorOptions, Route};

use super::files::FileSet;
use super::pinning::Pinning;
use crate::operations::addons::{self, OutputFile};
use crate::operations::mirror::MirrorList;
use crate::pipeline::build::Build;
use crate::pipeline::config::{AddonKeys, Addons};
use crate::pipeline::lock::{self, UPDATE_HINT};
use crate::pipeline::receipt::{Container, Outputs};

/// The tables of `kbake.toml` that publish to a cloud, and that cloud's value of `grains.cloud`.
const CLOUDS: [(&str, &str); 4] =
    [("ami", "aws"), ("azure", "azure"), ("gce", "gce"), ("openstack", "openstack")];

pub(super) struct AddonsJob {
    region: Option<String>,
    keys: AddonKeys,
    /// The releases whose kubeadm lists its images.
    releases: Vec<String>,
    /// Pinning renders the manifests into this folder, and finds the routes.
    rendered: Scratch,
    pub(super) routes: Vec<Route>,
    /// The images that the manifests already name in the new registry, which are only looked for.
    already_moved: Vec<Route>,
}

impl AddonsJob {
    pub(super) fn new(Addons { region, keys, .. }: Addons, releases: Vec<String>) -> Result<Self> {
        Ok(Self {
            region,
            keys,
            releases,
            rendered: Scratch::new()?,
            routes: Vec::new(),
            already_moved: Vec::new(),
        })
    }

    pub(super) fn id(&self) -> String {
        self.name('-')
    }

    fn name(&self, separator: char) -> String {
        self.region.as_ref().map_or("addons".into(), |region| format!("addons{separator}{region}"))
    }

    fn files(&self) -> FileSet {
        FileSet { paths: vec![self.rendered.path().to_owned()], folder: self.name('/') }
    }

    pub(super) async fn pin(&mut self, id: &str, pinning: &mut Pinning<'_>) -> Result<()> {
        let (context, keys) = (pinning.context, &self.keys);
        // With `path = "."`, what the last run wrote would be read as manifests.
        let own = context.config.upload.destination.iter().filter_map(|it| it.folder());
        let skip: Vec<&Path> = own.chain([&*context.config.top.output]).collect();
        let printer = &context.printer;
        let loaded = addons::load(
            &keys.edits,
            &keys.path,
            &skip,
            self.default_values(id, pinning)?,
            printer,
        )?;
        addons::refuse_same_output(&loaded.inputs, |input| input.output.clone())?;
        let edited = loaded.edit()?;
        let (findings, checks) = (&edited.findings, &keys.edits.checks);
        if loaded.mapping.moves_any() {
            checks.check_left_alone(findings, printer)?;
        }
        let results = loaded.inputs.iter().zip(&edited.manifests);
        let files = results
            .map(|(input, text)| OutputFile::new(self.rendered.path().join(&input.output), text));
        addons::write_all(files.collect()).await?;
        self.files().pin(id, pinning).await?;
        if !keys.mirror || !loaded.mapping.moves_any() {
            return Ok(());
        }

        let releases =
            Vec::from_iter(self.releases.iter().map(String::as_str).filter(|_| keys.kubeadm));
        let mut list =
            MirrorList::new(&keys.image, &releases, &loaded.mapping, &context.transfers, printer)
                .await?;
        checks.check_complete(
            findings.incomplete.iter().filter(|entry| !list.covers(entry)),
            printer,
        )?;
        list.add_found(findings, &BTreeMap::new());
        list.advise_kubeadm(printer);
        (self.already_moved, self.routes) = list.routes().into_iter().partition(Route::is_in_place);
        self.pin_tags(pinning).await
    }

    /// For the built-in addons, sets `grains.cloud` if the release publishes to exactly one cloud.
    fn default_values(&self, id: &str, pinning: &Pinning<'_>) -> Result<Values> {
        let published_to = only_cloud(|table| pinning.context.config.find(table).is_some());
        // kbake 0.1 and 0.2 wrote AWS's class by default, and their locks must give the same build.
        let is_pinned = pinning.update.is_none()
            && pinning
                .old
                .files
                .get(id)
                .is_some_and(|files| files.contains_key("storage-class.yaml"));
        let cloud = published_to.or(is_pinned.then_some("aws"));
        let mut values = Values::default();
        if let Some(cloud) = cloud.filter(|_| self.keys.path.is_empty()) {
            values
                .add_file(&TextFile::new("the release", format!("grains: {{cloud: {cloud}}}")))?;
        }
        Ok(values)
    }

    /// Pins the digest that each source's tag stands for.
    async fn pin_tags(&self, pinning: &mut Pinning<'_>) -> Result<()> {
        let context = pinning.context;
        // Another region's job may have pinned a tag already, and both must get the same image.
        let pin =
            |name: &Reference| pinning.new.tags.get(name).or(pinning.old.tags.get(name)).copied();
        if pinning.update.is_none()
            && let Some(Route { source, .. }) =
                self.routes.iter().find(|it| pin(&it.source).is_none())
        {
            reject!("{source} is not in {}", lock::FILE; "{UPDATE_HINT}");
        }
        // The lock does not pin referrers, and they take many requests to list.
        let options =
            MirrorOptions { dry_run: true, referrers: false, ..self.keys.parts.mirror_options() };
        let copies_all_platforms = options.platforms.is_empty();
        let looks = context.mirror(&self.pinned(pin), options).await?;
        for (route, look) in self.routes.iter().zip(looks) {
            // The lock pins the source, whose digest a copy of some platforms does not have.
            let digest = if copies_all_platforms {
                look.digest
            } else {
                context.registries.digest_of_source(&look.route.source).await?
            };
            pinning.new.tags.extend(digest.map(|digest| (route.source.clone(), digest)));
        }
        Ok(())
    }

    /// The routes, with each source pinned to the digest that `pin` gives for it, if any.
    fn pinned(&self, pin: impl Fn(&Reference) -> Option<Digest>) -> Vec<Route> {
        let pinned = |Route { source, destination }: Route| match pin(&source) {
            Some(digest) => Route { source: source.with_digest(digest), destination },
            None => Route { source, destination },
        };
        self.routes.iter().cloned().map(pinned).collect()
    }

    pub(super) async fn run(&self, id: &str, build: &Build) -> Result<Outputs> {
        // The images first, so that a manifest can be used as soon as it is there.
        let routes = self.pinned(|name| build.lock.pins.tags.get(name).copied());
        let copies = build.context.mirror(&routes, self.keys.parts.mirror_options()).await?;
        build.context.mirror(&self.already_moved, MirrorOptions::default()).await?;
        let copies = self.routes.iter().zip(copies);
        let containers = copies.filter_map(|(route, copy)| {
            let (name, source) = (route.destination.clone(), Some(route.source.clone()));
            Some(Container { name, digest: copy.digest?, source, pointer: None })
        });
        let containers = containers.collect();
        Ok(Outputs { containers, files: self.files().send(id, build).await?, ..Outputs::default() })
    }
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
