//! Reads `kbake.toml`, and reports every fault that can be found without reading any other input.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_bake::Verification;
use kbake_common::architecture::Architecture;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_manifests::TextFile;
use kbake_release::Marker;

use super::reader::Reader;
use super::types::{
    AddonKeys, HyperkubeKeys, ImageKeys, SECTIONS, TopKeys, UploadKeys, parse_name,
};
use super::{Position, Section, Table};
use crate::operations::addons::RenderContext;
use crate::operations::cluster;
use crate::options::architecture;
use crate::options::verify::VerifyOptions;

/// A stand-in for `{version}`, to check the file before the release's version is known.
pub(crate) const ANY_VERSION: &str = "v1.0.0";

pub(crate) struct Config {
    pub(crate) top: TopKeys,
    pub(crate) upload: UploadKeys,
    /// The top-level `kubernetes` as written. In `top`, its `{arch}` has been replaced by the
    /// host's.
    kubernetes: String,
    tables: Vec<Table>,
}

/// The addons of one region.
pub(crate) struct Addons {
    pub(crate) position: Position,
    pub(crate) region: Option<String>,
    pub(crate) keys: AddonKeys,
}

impl Config {
    /// Reads the file at `path`. `targets` are the clouds' tables, which it may have too.
    pub(crate) fn load(path: &Path, targets: &[Section]) -> Result<Self> {
        let file = Self::read(path, targets)?;
        file.check(targets)?;
        Ok(file)
    }

    /// Reads the file of a promotion, which says where a build goes and need not make anything.
    pub(crate) fn load_site(path: &Path, targets: &[Section]) -> Result<Self> {
        let file = Self::read(path, targets)?;
        file.addons(ANY_VERSION)?;
        file.markers_for(ANY_VERSION)?;
        Ok(file)
    }

    fn read(path: &Path, targets: &[Section]) -> Result<Self> {
        let source = TextFile::open(path);
        let source = if path.exists() { source } else { source.hint("`kbake init` writes one") }?;
        let sections = &[SECTIONS, targets].concat();
        let tables = Reader { name: source.name(), text: source.text(), sections }.tables()?;
        let Some(upload) = tables.iter().find(|table| table.section.name == "upload") else {
            let hint = "add [upload] with a `destination`: a folder, or s3://BUCKET/PREFIX";
            return Err(tables[0].error("", "the release has nowhere to go", hint));
        };
        let mut top: TopKeys = tables[0].parse()?;
        let kubernetes = top.kubernetes.clone();
        top.kubernetes = architecture::fill(&kubernetes, Architecture::HOST);
        let mut upload: UploadKeys = upload.parse()?;
        upload.encryption.apply(&mut upload.destination)?;
        Ok(Self { top, kubernetes, upload, tables })
    }

    fn check(&self, targets: &[Section]) -> Result<()> {
        let (images, addons) = (self.images()?, self.addons(ANY_VERSION)?);
        if self.wants_cluster()? && !images.iter().any(|(.., keys)| keys.verify) {
            let hint = "add an [[image]] without `verify = false`";
            return Err(self.table("verify").error(
                "cluster",
                "there is no image for the cluster",
                hint,
            ));
        }
        let is_unknown =
            |name: &&str| addons.iter().all(|other| other.region.as_deref() != Some(name));
        for Addons { position, keys, .. } in &addons {
            if let Some(name) = keys.edits.registry.named_regions().find(is_unknown) {
                let message = format!("`region-registry` names {name}, and `region` does not");
                return Err(position.error(message, "correct the name, or add it to `region`"));
            }
        }
        self.markers_for(ANY_VERSION)?;
        if images.is_empty()
            && let Some(table) = targets.iter().find_map(|target| self.find(target.name))
        {
            let message = format!("{} has no image to publish", table.section.title());
            return Err(table.error("", message, "add an [[image]]"));
        }
        let is_empty = images.is_empty() && addons.is_empty() && self.upload.path.is_empty();
        if self.hyperkube()?.is_none() && is_empty {
            let hint = "add [[image]], [[addons]], [hyperkube], or a `path` to [upload]";
            return Err(self.tables[0].error("", "there is nothing to release", hint));
        }
        Ok(())
    }

    fn tables(&self, name: &str) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(move |table| table.section.name == name)
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.section.name == name)
    }

    /// A digest of each part of the file that decides what is published.
    pub(crate) fn settings(&self) -> BTreeMap<String, Digest> {
        let mut parts = BTreeMap::<_, String>::new();
        parts.insert("`kubernetes`".to_owned(), without_secrets(&self.kubernetes));
        for table in &self.tables[1..] {
            let mut table = table.clone();
            // Leave out the keys that do not affect what is published. They may differ between
            // machines.
            for key in ["jobs", "timeout", "profile", "wait"] {
                table.take(key);
            }
            *parts.entry(table.section.title()).or_default() += &table.digest().hex();
        }
        parts.into_iter().map(|(title, text)| (title, Digest::of(text))).collect()
    }

    /// `release` for `architecture`. If it is the top-level `kubernetes`, its `{arch}` is filled in
    /// afresh.
    pub(crate) fn release_for(&self, release: &str, architecture: Architecture) -> String {
        architecture::fill(
            if release == self.top.kubernetes { &self.kubernetes } else { release },
            architecture,
        )
    }

    /// The images, one for each distro, version and architecture: its table's position, its name
    /// and its keys.
    pub(crate) fn images(&self) -> Result<Vec<(Position, String, ImageKeys)>> {
        let read = |table: Table| {
            let mut keys: ImageKeys = table.parse()?;
            let architecture = keys.contents.arch.unwrap_or(Architecture::Amd64);
            let written = keys.kubernetes.as_ref().unwrap_or(&self.kubernetes);
            if written.contains(architecture::PLACEHOLDER) {
                keys.kubernetes = Some(architecture::fill(written, architecture));
            }
            let stem = keys.distro.rsplit('/').next().unwrap_or_default();
            let name = keys.name.as_deref().unwrap_or(stem.trim_end_matches(".toml"));
            let name = parse_name(name).map_err(|error| {
                let message = format!("the image's name comes from `distro`, but {error}");
                table.error("distro", message, "add a `name`")
            })?;
            let is_told_apart =
                architecture == Architecture::Amd64 || name.contains(architecture.as_str());
            let name = if is_told_apart { name } else { format!("{name}-{architecture}") };
            Ok((table.position, name, keys))
        };
        self.tables("image").flat_map(Table::expand_matrix).map(read).collect()
    }

    /// How to verify an image by booting it, without a cluster.
    pub(crate) fn boot_verification(&self) -> Result<Verification> {
        Ok(self.verify_options()?.map(|options| options.boots()).unwrap_or_default())
    }

    /// How to verify an image in the cluster that `[verify]` asks for. It reads the addons' manifests.
    pub(crate) fn cluster_verification(&self, context: &RenderContext) -> Result<Verification> {
        cluster::read_verification(&self.table("verify").parse()?, context)
    }

    pub(crate) fn wants_cluster(&self) -> Result<bool> {
        Ok(self.verify_options()?.is_some_and(|options| options.cluster.cluster))
    }

    fn verify_options(&self) -> Result<Option<VerifyOptions>> {
        self.find("verify").map(Table::parse).transpose()
    }

    pub(crate) fn addons(&self, version: &str) -> Result<Vec<Addons>> {
        let read = |mut table: Table| {
            let region = table.take("region").as_deref().map(parse_name).transpose();
            let region = region.map_err(|error| {
                let message = format!("`region` is wrong: {error}");
                table.error("", message, "list several as [\"a\", \"b\"]")
            })?;
            let mut placeholders = Vec::from(version_placeholders(version));
            placeholders.extend(region.as_deref().map(|region| ("region", region)));
            let mut keys: AddonKeys = table.fill(&placeholders).parse()?;
            keys.edits.registry.choose_region(region.as_deref());
            let mapping = keys.edits.registry.mapping();
            let mapping =
                mapping.with_context(|| format!("cannot read {}", table.position)).invalid()?;
            if (keys.kubeadm || !keys.image.is_empty()) && !(keys.mirror && mapping.moves_any()) {
                let message =
                    "`image` and `kubeadm` name images to copy, but this table copies no images";
                return Err(table.error("", message, "add a `registry`, and no `mirror = false`"));
            }
            Ok(Addons { position: table.position, region, keys })
        };
        self.tables("addons").flat_map(Table::expand_matrix).map(read).collect()
    }

    pub(crate) fn hyperkube(&self) -> Result<Option<(Position, HyperkubeKeys)>> {
        let read = |table: &Table| Ok((table.position.clone(), table.parse()?));
        self.find("hyperkube").map(read).transpose()
    }

    pub(crate) fn position_of(&self, table: &str) -> Position {
        self.table(table).position.clone()
    }

    fn table(&self, name: &str) -> &Table {
        self.find(name).expect("it is asked for only once it is known to be there")
    }

    /// The key, version and content of each marker. If several of `versions` fill in the same key,
    /// as with `stable.txt`, the first of them gets it.
    pub(crate) fn markers<'v>(
        &self,
        versions: impl IntoIterator<Item = &'v str>,
    ) -> Result<Vec<(String, &'v str, Marker)>> {
        let mut all = Vec::<(String, &str, Marker)>::new();
        for version in versions {
            for (key, marker) in self.markers_for(version)? {
                if all.iter().all(|(taken, ..)| *taken != key) {
                    all.push((key, version, marker));
                }
            }
        }
        Ok(all)
    }

    /// The markers that `[upload]` asks for, with their keys, filled in for `version`.
    fn markers_for(&self, version: &str) -> Result<Vec<(String, Marker)>> {
        let table = self.table("upload").fill(&version_placeholders(version));
        let read = |key: String| {
            let wrong = |cause: &str| {
                let hint = "name a file, such as stable.txt or stable-{minor}.txt";
                table.error("marker", format!("`marker` is wrong: {cause}"), hint)
            };
            if key.contains(['{', '}', '=']) {
                return Err(wrong(
                    "it takes no value, and no placeholder but {version} and {minor}",
                ));
            }
            let marker = format!("{key}={version}").parse::<Marker>();
            Ok((key, marker.map_err(|error| wrong(&error.to_string()))?))
        };
        table.parse::<UploadKeys>()?.marker.into_iter().map(read).collect()
    }
}

/// Changes into the folder of the file at `path`, to which the paths in it are relative. Rewriting
/// each path would not do: keys such as `distro` can hold either a name or a path.
pub(crate) fn enter_folder_of(path: &Path) -> Result<&Path> {
    let home = path.parent().unwrap_or(Path::new(""));
    std::env::set_current_dir(Path::new(".").join(home))
        .with_context(|| format!("cannot enter {}", home.display()))
        .invalid()?;
    Ok(home)
}

/// The placeholders `{version}`, such as v1.32.3, and `{minor}`, such as 1.32.
pub(crate) fn version_placeholders(version: &str) -> [(&'static str, &str); 2] {
    let end = version.match_indices('.').nth(1).map_or(version.len(), |(at, _)| at);
    [("version", version), ("minor", version[..end].trim_start_matches('v'))]
}

/// A value of `kubernetes` without a URL's login and query, which must not be written to a lock.
pub(crate) fn without_secrets(spec: &str) -> String {
    if !spec.contains("://") {
        return spec.to_owned();
    }
    spec.parse().map(|url| kbake_common::http::redact(&url)).unwrap_or_default()
}
