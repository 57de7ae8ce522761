//! Reads `kbake.toml`, and finds every fault that the file alone can show.

mod keys;
mod shape;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kbake_bake::Trial;
use kbake_common::digest::Digest;
use kbake_common::error::Advise;
use kbake_manifests::Source;
use kbake_release::Marker;

use self::keys::plain_name;
pub(super) use self::keys::{AddonKeys, HyperkubeKeys, ImageKeys, TopKeys, UploadKeys};
pub(super) use self::shape::schema;
pub(super) use self::table::Place;
use self::table::{Reader, Table};
use crate::commands::verify::TrialOptions;
use crate::printer::Printer;

/// What stands for the release's version until that is known.
pub(super) const ANY_VERSION: &str = "v1.0.0";

pub(super) struct File {
    pub(super) top: TopKeys,
    pub(super) upload: UploadKeys,
    tables: Vec<Table>,
}

/// The addons of one region.
pub(super) struct Addons {
    pub(super) place: Place,
    pub(super) region: Option<String>,
    pub(super) keys: AddonKeys,
}

impl File {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let source = Source::open(path);
        let source = if path.exists() { source } else { source.hint("`kbake init` writes one") }?;
        let tables = Reader { name: source.name(), text: source.text() }.tables()?;
        let Some(upload) = tables.iter().find(|table| table.shape.name == "upload") else {
            let hint = "add [upload] with a `destination`: a folder, or s3://BUCKET/PREFIX";
            return Err(tables[0].blame("", "the release has nowhere to go", hint));
        };
        let file = Self { top: tables[0].parse()?, upload: upload.parse()?, tables };
        file.check()?;
        Ok(file)
    }

    fn check(&self) -> Result<()> {
        let (images, addons) = (self.images()?, self.addons(ANY_VERSION)?);
        if self.wants_cluster()? && !images.iter().any(|(.., keys)| keys.verify) {
            let hint = "add an [[image]] without `verify = false`";
            return Err(self.table("verify").blame(
                "cluster",
                "there is no image for the cluster",
                hint,
            ));
        }
        self.markers(ANY_VERSION)?;
        if let (Some(table), true) = (self.tables("ami").next(), images.is_empty()) {
            return Err(table.blame("", "[ami] has no image to publish", "add an [[image]]"));
        }
        let is_empty = images.is_empty() && addons.is_empty() && self.upload.path.is_empty();
        if self.hyperkube()?.is_none() && is_empty {
            let hint = "add [[image]], [[addons]], [hyperkube], or a `path` to [upload]";
            return Err(self.tables[0].blame("", "there is nothing to release", hint));
        }
        Ok(())
    }

    fn tables(&self, name: &str) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(move |table| table.shape.name == name)
    }

    pub(super) fn has(&self, table: &str) -> bool {
        self.tables(table).next().is_some()
    }

    /// A digest of each part of the file that decides what is published.
    pub(super) fn settings(&self) -> BTreeMap<String, Digest> {
        let mut parts = BTreeMap::<_, String>::new();
        parts.insert("`kubernetes`".to_owned(), without_secrets(&self.top.kubernetes));
        for table in &self.tables[1..] {
            let mut table = table.clone();
            // They say how to get there, and may differ between runners.
            for key in ["jobs", "timeout", "profile", "wait"] {
                table.take(key);
            }
            *parts.entry(table.shape.title()).or_default() += &table.digest().hex();
        }
        parts.into_iter().map(|(title, text)| (title, Digest::of(text))).collect()
    }

    /// One for each distro and version, with its name.
    pub(super) fn images(&self) -> Result<Vec<(Place, String, ImageKeys)>> {
        let read = |table: Table| {
            let keys: ImageKeys = table.parse()?;
            let stem = keys.distro.rsplit('/').next().unwrap_or_default();
            let name = keys.name.as_deref().unwrap_or(stem.trim_end_matches(".toml"));
            let name = plain_name(name).map_err(|error| {
                table.blame(
                    "distro",
                    format!("the image is named after it, but {error}"),
                    "add a `name`",
                )
            })?;
            Ok((table.place, name, keys))
        };
        self.tables("image").flat_map(Table::spread).map(read).collect()
    }

    /// How to verify an image, short of a cluster.
    pub(super) fn trial(&self) -> Result<Trial> {
        Ok(self.trial_options()?.map(|options| options.boots()).unwrap_or_default())
    }

    /// The same with the cluster, whose addons are read.
    pub(super) fn whole_trial(&self, printer: &Printer) -> Result<Trial> {
        self.trial_options()?.map_or(Ok(Trial::default()), |options| options.read(printer))
    }

    pub(super) fn wants_cluster(&self) -> Result<bool> {
        Ok(self.trial_options()?.is_some_and(|options| options.cluster.cluster))
    }

    fn trial_options(&self) -> Result<Option<TrialOptions>> {
        self.tables("verify").next().map(Table::parse).transpose()
    }

    pub(super) fn addons(&self, version: &str) -> Result<Vec<Addons>> {
        let read = |mut table: Table| {
            let region = table.take("region").map(|region| plain_name(&region)).transpose();
            let region = region.map_err(|error| {
                table.blame(
                    "",
                    format!("`region` is wrong: {error}"),
                    "list several as [\"a\", \"b\"]",
                )
            })?;
            let mut blanks = Vec::from(version_blanks(version));
            blanks.extend(region.as_deref().map(|region| ("region", region)));
            let keys: AddonKeys = table.fill(&blanks).parse()?;
            let mapping = keys.edits.registry.mapping();
            let mapping =
                mapping.with_context(|| format!("cannot read {}", table.place)).invalid()?;
            if (keys.kubeadm || !keys.image.is_empty()) && !(keys.mirror && mapping.moves_any()) {
                let message = "`image` and `kubeadm` name images to copy, and nothing is copied";
                return Err(table.blame("", message, "add a `registry`, and no `mirror = false`"));
            }
            Ok(Addons { place: table.place, region, keys })
        };
        self.tables("addons").flat_map(Table::spread).map(read).collect()
    }

    pub(super) fn hyperkube(&self) -> Result<Option<(Place, HyperkubeKeys)>> {
        let read = |table: &Table| Ok((table.place.clone(), table.parse()?));
        self.tables("hyperkube").next().map(read).transpose()
    }

    pub(super) fn place_of(&self, table: &str) -> Place {
        self.table(table).place.clone()
    }

    fn table(&self, name: &str) -> &Table {
        self.tables(name).next().expect("it is asked for only once it is known to be there")
    }

    /// Each marker's key, and the marker.
    pub(super) fn markers(&self, version: &str) -> Result<Vec<(String, Marker)>> {
        let table = self.table("upload").fill(&version_blanks(version));
        let read = |key: String| {
            let wrong = |cause: &str| {
                let hint = "name a file, such as stable.txt or stable-{minor}.txt";
                table.blame("marker", format!("`marker` is wrong: {cause}"), hint)
            };
            if key.contains(['{', '}', '=']) {
                return Err(wrong("it takes no value, and no blank but {version} and {minor}"));
            }
            let marker = format!("{key}={version}").parse::<Marker>();
            Ok((key, marker.map_err(|error| wrong(&error.to_string()))?))
        };
        table.parse::<UploadKeys>()?.marker.into_iter().map(read).collect()
    }

    /// How to publish the image called `name`.
    #[cfg(feature = "aws")]
    pub(super) fn ami(
        &self,
        version: &str,
        name: &str,
        build: &str,
    ) -> Result<Option<keys::AmiKeys>> {
        let Some(table) = self.tables("ami").next() else { return Ok(None) };
        // EC2 and SSM take no plus in a name.
        let version = version.replace('+', "_");
        let blanks = [&version_blanks(&version)[..], &[("name", name), ("build", build)]].concat();
        let keys: keys::AmiKeys = table.fill(&blanks).parse()?;
        let checked = keys.options.publish(Path::new("")).validate();
        checked.with_context(|| format!("cannot read {}", table.place)).invalid()?;
        Ok(Some(keys))
    }
}

/// `{version}` is v1.32.3, and `{minor}` 1.32, as in Kubernetes' own markers.
fn version_blanks(version: &str) -> [(&'static str, &str); 2] {
    let end = version.match_indices('.').nth(1).map_or(version.len(), |(at, _)| at);
    [("version", version), ("minor", version[..end].trim_start_matches('v'))]
}

/// A value of `kubernetes` without a URL's login and signature, which no lock may hold.
pub(super) fn without_secrets(spec: &str) -> String {
    match spec.contains("://") {
        true => spec.parse().map(|url| kbake_common::http::redact(&url)).unwrap_or_default(),
        false => spec.to_owned(),
    }
}
